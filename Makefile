PREFIX  ?= /usr/local
VERSION ?= $(shell sed -n 's/^version = "\(.*\)"/\1/p' openstack/driver/pyproject.toml)
ARCHS   ?= amd64 arm64
DIST    ?= dist

export PATH := $(PATH):/usr/sbin:/sbin:/usr/local/go/bin
# The release's settings hold for lint and tests too, so that each package is compiled once.
export CGO_ENABLED := 0
export GOFLAGS += -trimpath
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env --set-home) env 'PATH=$(PATH)'
BUILD   := go build -buildvcs=false -ldflags '-s -w -X main.version=$(VERSION)'
NEED    := e2e/scripts/need.sh
STAGE   := e2e/scripts/stage.sh
NFPM    := go run github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0

SWITCH  := openvswitch-switch iproute2 ethtool
SERVERS := openvswitch-switch etcd-server
KERNEL  := qemu-system-x86 busybox-static cpio kmod conntrack iputils-ping
NEUTRON := python3-neutron python3-openstackclient iptables ipset
CLOUD   := $(NEUTRON) python3-keystone rabbitmq-server mariadb-server-core python3-pymysql curl jq iputils-ping
ROUTERS := dnsmasq-base dnsmasq-utils haproxy radvd keepalived iputils-arping conntrack busybox-static procps
SUITE   := python3-oslotest python3-ddt python3-testscenarios python3-testresources python3-webtest \
           ncat iputils-arping tcpdump
HELPED  := vsftpd dnsmasq-base curl procps keepalived fail2ban
VIEWERS := prometheus graphviz
DHCP    := isc-dhcp-client dhcpcd-base systemd kea-dhcp4-server kea-dhcp6-server radvd
ETCD    := etcd-server etcd-client openssl
LIBVIRT := systemd-container dnsmasq-base
WHEEL   := python3-build python3-setuptools python3-wheel
# Debian names each of DPDK's drivers after its release of DPDK.
DPDK_IN_bookworm := 23
DPDK_IN_trixie   := 25
DEBIAN  := $(shell sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
DPDK    := openvswitch-switch-dpdk $(addsuffix $(DPDK_IN_$(DEBIAN)),librte-mempool-ring librte-net-virtio librte-net-pcap)
DEPLOY  := ansible-core buildah rpm

# The tests that take minutes each. "make test" leaves them to "make test-labs".
CLOUD_LABS := ^Test(OpenStack|NeutronsFunctionalSuite)
HOST_LABS  := ^Test(Libvirt|Fleet|TheDeb|KernelTakesOver|ResourcesStayFlatOverManyEdits|EditsOfDropRules)
ROLLOUT := ^TestRollout
ON_DPDK := ^TestDPDK
LABS    := $(CLOUD_LABS)|$(HOST_LABS)|$(ROLLOUT)|$(ON_DPDK)
# These have the same result on every release of Open vSwitch and Neutron, or bring their own kernel.
ANY_RELEASE := ^Test(Kernel|Fail2ban|TheAuditPage|TheRunbook|Prometheus|Graphviz|ManyBlocks|TheFirstRelease|Upgrade)
E2E     := go test -count=1 -timeout=35m -parallel=4
UNITS   := $$(go list ./... | grep -v /e2e)
# Coverage counts the product, and not the packages that exist to test it.
TESTING := /(e2e|fixtures)(/|$$)
MIN_COVERAGE := 75
# The labs run on Debian 12 and 13: on this machine, and in a root of the release that it is not.
OTHER_DEBIAN ?= $(if $(filter trixie,$(DEBIAN)),bookworm,trixie)

.PHONY: build demo demo-fleet check check-race test test-labs test-release bench lint fuzz install package clean

build:
	$(BUILD) -o bin/fwctl ./cmd/fwctl

demo: build
	@$(NEED) $(SWITCH)
	go build -o bin/demo ./e2e/demo
	@$(AS_ROOT) bin/demo bin/fwctl

demo-fleet: build
	@$(NEED) $(SWITCH) $(ETCD)
	go build -o bin/demo-fleet ./e2e/demo/fleet
	@$(AS_ROOT) bin/demo-fleet bin/fwctl

check:
	@$(NEED) $(SERVERS)
	@mkdir -p bin
	go test -coverprofile=bin/coverage.out -coverpkg=$$(go list ./... | grep -Ev '$(TESTING)' | paste -sd,) \
		$(UNITS) >bin/check.log; \
		status=$$?; sed -E 's/[[:space:]]coverage: .*//' bin/check.log; exit $$status
	@go tool cover -func=bin/coverage.out | awk '/^total:/ { total = $$3 + 0 } END { \
		printf "coverage: %.1f%% of statements, and the least allowed is $(MIN_COVERAGE)%%\n", total; exit total < $(MIN_COVERAGE) }'

# Apart from the coverage, whose counters make the race detector several times slower.
check-race:
	@$(NEED) gcc libc6-dev $(SERVERS)
	CGO_ENABLED=1 go test -race $(UNITS)

test: build
	@$(STAGE) "unit tests" $(MAKE) --no-print-directory check
	@$(NEED) $(SWITCH) $(KERNEL) $(NEUTRON) $(HELPED) $(DHCP) $(VIEWERS) etcd-server
	@$(AS_ROOT) $(STAGE) "switches, the kernel and a host's life" $(E2E) -skip '$(LABS)' $(TESTFLAGS) ./e2e/...

# The labs mostly wait, so they start in batches. In one, Neutron's agents would starve.
test-labs:
	@$(NEED) $(SWITCH) $(CLOUD) $(ROUTERS) $(SUITE) $(WHEEL) $(KERNEL) $(LIBVIRT) $(ETCD) $(DEPLOY) $(DPDK) mmdebstrap debian-archive-keyring
	@$(AS_ROOT) $(STAGE) "libvirt and fleets" $(E2E) -run '$(HOST_LABS)' $(TESTFLAGS) ./e2e/...
	@$(AS_ROOT) $(STAGE) OpenStack $(E2E) -run '$(CLOUD_LABS)' $(TESTFLAGS) ./e2e/...
	@$(AS_ROOT) $(STAGE) "a rollout by Ansible" $(E2E) -run '$(ROLLOUT)' $(TESTFLAGS) ./e2e/...
	@$(AS_ROOT) $(STAGE) DPDK $(E2E) -run '$(ON_DPDK)' $(TESTFLAGS) ./e2e
	@$(AS_ROOT) $(STAGE) "all on $(OTHER_DEBIAN)" e2e/scripts/in-debian.sh $(OTHER_DEBIAN) make test-release

# Every test whose result depends on the release of Neutron or Open vSwitch, but for the kernel lab.
test-release:
	@$(NEED) $(SWITCH) $(CLOUD) $(ROUTERS) $(SUITE) $(WHEEL) $(HELPED) $(DHCP) $(DPDK) etcd-server
	@$(AS_ROOT) $(STAGE) "switches and a host's life" $(E2E) -skip '$(LABS)|$(ANY_RELEASE)' $(TESTFLAGS) ./e2e/...
	@$(AS_ROOT) $(STAGE) OpenStack $(E2E) -run '$(CLOUD_LABS)' $(TESTFLAGS) ./e2e/...
	@$(AS_ROOT) $(STAGE) DPDK $(E2E) -run '$(ON_DPDK)' $(TESTFLAGS) ./e2e

bench: build
	@$(NEED) $(SWITCH) $(KERNEL) $(CLOUD) $(WHEEL) $(ETCD) $(DPDK) ovn-central ovn-host time
	go build -o bin/bench ./e2e/bench
	@$(AS_ROOT) bin/bench -fwctl $(CURDIR)/bin/fwctl $(BENCH)

# golangci-lint, ruff and mypy must be on PATH; .ci/run shows one way to get them.
# Each checkout has its own cache: a shared one holds findings under the paths of other checkouts,
# and once those are gone, no exclusion or nolint matches them.
lint:
	@$(NEED) shellcheck
	go build ./...
	go vet -tags=kernel ./...
	GOLANGCI_LINT_CACHE="$(CURDIR)/bin/lint-cache" golangci-lint run
	ruff check .
	ruff format --check .
	mypy openstack/driver/ovsfw_neutron e2e/scripts
	shellcheck -x .ci/run e2e/scripts/*.sh packaging/*.sh packaging/examples/*.sh

FUZZTIME ?= 20s
fuzz:
	@set -e; grep -rHo --include='*_test.go' '^func Fuzz[A-Za-z]*' . | while IFS=': ' read -r file _ name; do \
		go test -run='^$$' -fuzz="^$$name$$" -fuzztime=$(FUZZTIME) "$$(dirname "$$file")"; done

install: build
	install -D -m 0755 bin/fwctl "$(DESTDIR)$(PREFIX)/bin/fwctl"

package:
	@$(NEED) $(WHEEL)
	rm -rf "$(DIST)/stage" && mkdir -p "$(DIST)/stage/man"
	$(BUILD) -o "$(DIST)/stage/native" ./cmd/fwctl
	"$(DIST)/stage/native" man "$(DIST)/stage/man" && gzip -9n "$(DIST)"/stage/man/*
	for shell in bash zsh fish; do "$(DIST)/stage/native" completion $$shell >"$(DIST)/stage/fwctl.$$shell"; done
	"$(DIST)/stage/native" schema >"$(DIST)/stage/policy.schema.json"
	set -e; for arch in $(ARCHS); do \
		GOARCH=$$arch $(BUILD) -o "$(DIST)/fwctl-linux-$$arch" ./cmd/fwctl; \
		cp "$(DIST)/fwctl-linux-$$arch" "$(DIST)/stage/fwctl"; \
		for format in deb rpm; do \
			STAGE="$(DIST)/stage" ARCH=$$arch VERSION=$(VERSION) $(NFPM) package -f packaging/nfpm.yaml -p $$format -t "$(DIST)"; \
		done; \
	done
	cp -r openstack/driver "$(DIST)/stage/driver"
	/usr/bin/python3 -m build --wheel --no-isolation --outdir "$(DIST)" "$(DIST)/stage/driver" >/dev/null
	/usr/bin/python3 -m zipfile -e "$(DIST)/ovsfw_neutron-$(VERSION)-py3-none-any.whl" "$(DIST)/stage/python"
	chmod -R a+rX "$(DIST)/stage/python"
	set -e; for format in deb rpm; do \
		STAGE="$(DIST)/stage" VERSION=$(VERSION) $(NFPM) package -f packaging/nfpm-driver.yaml -p $$format -t "$(DIST)"; \
	done
	rm -r "$(DIST)/stage"

clean:
	rm -rf bin dist
