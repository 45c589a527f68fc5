package e2e

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
)

// recipe returns the manual's block that has the words, with the lab's addresses in it.
func recipe(t *testing.T, words string) string {
	page, err := os.ReadFile("../docs/fleet.md")
	lab.Must(t, err)
	for _, block := range regexp.MustCompile("(?s)```[a-z]+\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		if strings.Contains(block[1], words) {
			return strings.NewReplacer("192.0.2.1", lab.MemberIPs[0], "192.0.2.2", lab.MemberIPs[1], "192.0.2.3", lab.MemberIPs[2]).Replace(block[1])
		}
	}
	t.Fatalf("docs/fleet.md has no recipe with %q", words)
	return ""
}

// memberSettings is the manual's /etc/default/etcd, with the member's own name and address.
func memberSettings(t *testing.T, dir string, m *lab.Member) []string {
	own := strings.NewReplacer("=etcd1\n", "="+m.Name+"\n", "URLS=https://"+lab.MemberIPs[0], "URLS=https://"+m.IP,
		"/etc/etcd", dir, "/var/lib/etcd/ovsfw", dir+"/"+m.Name)
	return regexp.MustCompile(`(?m)^ETCD_.*`).FindAllString(own.Replace(recipe(t, "ETCD_NAME")), -1)
}

func TestFleetHostsWriteOnlyTheirOwnRecords(t *testing.T) {
	t.Parallel()
	dir := lab.TempDir(t)
	lab.NewNamespace(t).Feed("cd "+dir+"\n"+recipe(t, "openssl req"), "bash", "-e")
	as := func(name string) []string {
		return []string{"ETCDCTL_CACERT=" + dir + "/ca.crt", "ETCDCTL_CERT=" + dir + "/" + name + ".crt", "ETCDCTL_KEY=" + dir + "/" + name + ".key"}
	}
	f := farmOn(t, lab.NewSecureFleet(t, func(m *lab.Member) []string { return memberSettings(t, dir, m) }))
	f.Env = append(as("root"), "ETCDCTL_ENDPOINTS="+f.URLs())
	f.Feed(recipe(t, "auth enable"), "bash", "-e")
	f.Env = as("root")
	f.Etcdctl("user", "add", "hv3-login:open-sesame")
	f.Etcdctl("user", "grant-role", "hv3-login", "hv3")

	f.Env = as("deploy")
	f.push(fleetPolicy{}, "")
	for n, h := range f.hv {
		h.Env = append(h.Env, as(fmt.Sprint("hv", n+1))...)
		if n == 2 { // A login goes before the certificate's name, which here has the wrong rights.
			h.Env = slices.Concat(h.Env, as("hv1"), []string{"ETCDCTL_USER=hv3-login:open-sesame"})
		}
		f.startDaemon(n)
	}
	f.awaitStates(allOK)
	traffic := f.traffic(f.ring()...)

	f.Env = as("hv1")
	put := func(key, value string) []string {
		return []string{"etcdctl", "--endpoints", f.URLs(), "put", "/ovsfw/" + key, value}
	}
	for _, key := range []string{"shared/manifest", "shared/blocks", "policies/x", "hosts/hv2/report", "hosts/hv10/report", "shared/learned/hv2/10.0.0.9"} {
		f.says(1, put(key, "{}"), "permission denied")
	}
	f.says(1, f.admin("fleet push -f %s", f.file(fleetPolicy{open: 23})), "permission denied")
	for _, key := range []string{"hosts/hv1/report", "shared/learned/hv1/10.0.0.9", "shared/learned/hv1/no/address"} {
		f.says(0, put(key, "\x01{damaged"))
	}
	f.Env = as("hv1")[:1]
	f.says(1, f.admin("fleet status"), "no member of etcd")
	f.Env = append(as("hv1"), "ETCDCTL_USER=hv3-login", "ETCDCTL_PASSWORD=wrong")
	f.says(1, f.admin("fleet status"), "authentication failed")

	f.Env = as("deploy")
	f.awaitWarning("host hv1 has damaged records")
	f.hv[1].awaitHealth(true, "")
	contains(t, f.push(fleetPolicy{open: 100}, "--wait"), "enforced on 3 hosts")
	f.opens(100, true)
	traffic.kept()
	equal(t, "passwords in the log", f.daemons[2].Stderr.Count("open-sesame"), 0)
}
