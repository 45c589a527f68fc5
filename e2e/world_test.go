package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policyfile"
	"github.com/ovsfw/ovsfw/firewall/report"
)

// A host is a private switch under test.
type host struct {
	*lab.Switch
	t *testing.T
}

func newHost(t *testing.T) *host {
	t.Parallel()
	return &host{lab.NewSwitch(t), t}
}

// A world is a host with the usual VMs on VLAN 5. Policies name a and b, and not out.
type world struct {
	*host
	a, b, out *lab.VM
}

func newWorld(t *testing.T) *world {
	h := newHost(t)
	return &world{h, h.Plug("a", 1, "tag=5"), h.Plug("b", 2, "tag=5"), h.Plug("out", 100, "tag=5")}
}

// newDestination is a second bridge, on which the VM a is plugged and has sent nothing.
func newDestination(source *world) *world {
	there := &host{source.AddBridge("br-two"), source.t}
	return &world{host: there, a: there.Plug("a2", 1, "tag=5"), out: there.Plug("out2", 100, "tag=5")}
}

// A spec is a policy for a world, in which ports a and b each have a group of their own name.
type spec struct {
	// a and b are rules, and portA, portB and groupA further keys, in YAML's flow style.
	a, b, portA, portB, groupA string
	// groups are more security groups, and top more top-level lines.
	groups, top string
}

const (
	anyOut  = "{direction: egress, ethertype: both},"
	anyIn   = "{direction: ingress, ethertype: both},"
	noPorts = "version: 1\nunknown_ports: open\nports: []"
	ipipIn  = "{direction: ingress, protocol: ipip},"
)

func in(protocol string, ports any) string {
	return fmt.Sprintf("{direction: ingress, ethertype: both, protocol: %s, ports: %v},", protocol, ports)
}

func portLine(name string, n byte, keys string) string {
	address := lab.Numbered(n)
	return fmt.Sprintf("  - {name: %s, interface: %[1]s, mac_address: %q, fixed_ips: [%s, %q], %s}\n", name, address.MAC, address.IP, address.IPv6, keys)
}

func (s spec) String() string {
	return fmt.Sprintf("version: 1\n%s\nsecurity_groups: [{name: a, rules: [%s], %s}, {name: b, rules: [%s]}, %s]\nports:\n", s.top, s.a, s.groupA, s.b, s.groups) +
		portLine("a", 1, "security_groups: [a], "+s.portA) + portLine("b", 2, "security_groups: [b], "+s.portB)
}

func (s spec) policy(t *testing.T) *policy.Policy {
	p, err := policyfile.Parse("spec", []byte(s.String()))
	lab.Must(t, err)
	return p
}

func loadPolicy(t *testing.T, path string) *policy.Policy {
	p, err := policyfile.Load(path)
	lab.Must(t, err)
	return p
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// file writes a spec, YAML or a policy, and returns the path.
func (h *host) file(content any) string {
	if p, ok := content.(*policy.Policy); ok {
		data, err := policyfile.Marshal(p)
		lab.Must(h.t, err)
		content = string(data)
	}
	return h.WriteFile(h.Bridge+".yaml", fmt.Sprint(content))
}

func (h *host) command(words string, args ...any) []string {
	return append([]string{fwctl, "--bridge", h.Bridge}, strings.Fields(fmt.Sprintf(words, args...))...)
}

func (h *host) fwctl(words string, args ...any) string {
	h.t.Helper()
	return h.Feed("", h.command(words, args...)...)
}

// fails runs fwctl, and wants the exit status and the words in what it says.
func (h *host) fails(status int, words string, command []string) (stderr string) {
	h.t.Helper()
	stdout, stderr, got := h.Try("", command...)
	if got != status || !strings.Contains(stdout+stderr, words) {
		h.t.Errorf("%v: got status %d, want %d and %q:\n%s%s", command[1:], got, status, words, stdout, stderr)
	}
	return stderr
}

func jsonOf[T any](h *host, words string, args ...any) (result T) {
	h.t.Helper()
	stdout, stderr, _ := h.Try("", h.command(words+" --output json", args...)...)
	if err := json.Unmarshal([]byte(stdout), &result); err != nil {
		h.t.Fatalf("fwctl %s: %v\n%s%s", words, err, stdout, stderr)
	}
	return result
}

func (h *host) apply(content any) report.Applied {
	h.t.Helper()
	return jsonOf[report.Applied](h, "apply -f %s", h.file(content))
}

func (h *host) status() report.Status { return jsonOf[report.Status](h, "status") }

func (h *host) port(name string) report.PortStatus {
	ports := h.status().Ports
	if i := slices.IndexFunc(ports, func(p report.PortStatus) bool { return p.Name == name }); i >= 0 {
		return ports[i]
	}
	return report.PortStatus{}
}

// zone is how a port's entries begin their zone in a conntrack listing.
func (h *host) zone(name string) string { return fmt.Sprint("zone=", h.port(name).Zone) }

func (h *host) daemon(words string, args ...any) *lab.Process {
	d := h.Start(h.command("daemon "+words, args...)...)
	h.t.Cleanup(func() {
		if log := d.Stderr.String(); h.t.Failed() {
			h.t.Logf("the daemon's log ends:\n%s", log[max(0, len(log)-3000):])
		}
	})
	return d
}

// converge waits until the bridge has the flows of a fresh compile, and the daemon says that the
// datapath obeys them. It settles nothing itself.
func (h *host) converge(path string) {
	h.t.Helper()
	lab.Eventually(h.t, "the flows are those of a fresh compile", func() error {
		stdout, stderr, _ := h.Try("", h.command("plan -f %s", path)...)
		if !strings.Contains(stdout, "flows, unchanged") {
			return fmt.Errorf("%.500s%s", stdout, stderr)
		}
		if daemon := h.status().Daemon; daemon == nil || !daemon.Settled {
			return fmt.Errorf("the daemon has not settled them: %+v", daemon)
		}
		return nil
	})
}

func (h *host) awaitHealth(healthy bool, words string) (status report.Status) {
	h.t.Helper()
	lab.Eventually(h.t, fmt.Sprintf("the daemon has healthy=%v and says %q", healthy, words), func() error {
		if status = h.status(); status.Daemon == nil || status.Healthy != healthy || !strings.Contains(fmt.Sprint(status.Problems, status.Warnings), words) {
			return fmt.Errorf("%+v", status)
		}
		return nil
	})
	return status
}

// passes sends a packet, which must arrive once.
func (h *host) passes(from, to *lab.VM, p lab.Packet) lab.Token {
	h.t.Helper()
	token := from.Send(p)
	if !to.Await(token) {
		h.t.Errorf("%s > %s was dropped: %s", from.Name, to.Name, describe(p))
	}
	h.atMost(1, to, token, p)
	return token
}

// drops sends a packet, which must not arrive, now or later.
func (h *host) drops(from, to *lab.VM, p lab.Packet) {
	h.t.Helper()
	h.atMost(0, to, from.Send(p), p)
	lab.Drain()
}

func (h *host) atMost(copies int, to *lab.VM, token lab.Token, p lab.Packet) {
	h.t.Helper()
	h.t.Cleanup(func() {
		h.t.Helper()
		if got := to.Copies(token); got > copies {
			h.t.Errorf("%s got %d copies, want %d: %s", to.Name, got, copies, describe(p))
		}
	})
}

func describe(p lab.Packet) string {
	return fmt.Sprintf("%s [%s > %s, ethertype %#x, VLANs %v, flags %#x, padding %d]", p.Packet, p.From, p.To, p.Ethertype, p.VLANs, p.Flags, p.Padding)
}

// open makes a connection that both sides have used, and returns the opener's next packet.
func (h *host) open(from, to *lab.VM, first lab.Packet) lab.Packet {
	h.t.Helper()
	h.passes(from, to, first)
	h.passes(to, from, first.Reply())
	next := first
	if first.Protocol == policy.TCP {
		next = first.Reply().Reply()
	}
	h.passes(from, to, next)
	return next
}

func packet(from, to *lab.VM, protocol uint8, sourcePort, port uint16) lab.Packet {
	return lab.Between(from.Address, to.Address, protocol, sourcePort, port)
}

func tcp(from, to *lab.VM, port uint16) lab.Packet { return packet(from, to, policy.TCP, 40000, port) }
func udp(from, to *lab.VM, port uint16) lab.Packet { return packet(from, to, policy.UDP, 40000, port) }
func ipip(from, to *lab.VM) lab.Packet             { return packet(from, to, lab.IPIP, 0, 0) }

func udp6(from, to *lab.VM, port uint16) lab.Packet {
	return lab.Between(from.V6(), to.V6(), policy.UDP, 40000, port)
}

func tagged(p lab.Packet, vlans ...uint16) lab.Packet {
	p.VLANs = vlans
	return p
}

var broadcast = policy.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

func flooded(p lab.Packet) lab.Packet {
	p.To = broadcast
	return p
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func contains(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("want %q in:\n%s", word, text)
		}
	}
}

func (h *host) sameFlows(want []string) {
	h.t.Helper()
	if got := h.Flows(); !slices.Equal(got, want) {
		h.t.Errorf("the flows changed: there are %d, and were %d", len(got), len(want))
	}
}
