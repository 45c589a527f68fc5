package e2e

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/report"
)

func TestConntrackHelpersServeRealClients(t *testing.T) {
	h := newHost(t)
	a, out := h.PlugGuest("a", 1, "tag=5"), h.PlugGuest("out", 100, "tag=5")
	files := lab.TempDir(t)
	lab.Must(t, os.Chmod(files, 0o755))
	lab.Must(t, os.WriteFile(files+"/small", []byte("hello"), 0o644))
	lab.Must(t, os.WriteFile(files+"/large", nil, 0o644))
	lab.Must(t, os.Truncate(files+"/large", 1<<40))
	// The userspace datapath heeds only the first announcement of an address and port. The guests swap
	// roles below, so a server's data ports must differ from a client's, and no client may use one twice.
	config := h.WriteFile("vsftpd.conf", "pasv_min_port=5000\npasv_max_port=5999\nlisten=YES\nanonymous_enable=YES\nftp_username=daemon\nseccomp_sandbox=NO\nisolate=NO\nisolate_network=NO\n"+
		"connect_from_port_20=YES\nanon_max_rate=100000\nanon_root="+files+"\nsecure_chroot_dir="+files+"\n")
	for _, guest := range []*lab.Guest{a, out} {
		guest.Start("vsftpd", config)
		guest.Start("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--port=0", "--enable-tftp", "--tftp-root="+files)
		lab.Until(t, "both servers listen", func() bool {
			return guest.Run("ss -Htln sport :21") != "" && guest.Run("ss -Huln sport :69") != ""
		})
	}
	rules := func(direction, ftp, tftp string) spec {
		return spec{a: fmt.Sprintf("{direction: %s, protocol: tcp, ports: 21, %s}, {direction: %[1]s, protocol: udp, ports: 69, %[3]s},", direction, ftp, tftp)}
	}
	helped := func(direction string) spec { return rules(direction, "helper: ftp", "helper: tftp") }
	h.loadHelpers()

	curl := []string{"curl", "--silent", "--no-buffer", "--noproxy", "*"}
	if !lab.OnKernel { // Over IPv4, the userspace datapath reads only the older commands.
		curl = append(curl, "--disable-epsv", "--disable-eprt")
	}
	clientPort := 6000
	active := func(client *lab.Guest) []string {
		clientPort++
		return []string{"--ftp-port", fmt.Sprintf("%s:%d-%[2]d", client.IP, clientPort)} // Debian 13's curl heeds only a range.
	}
	fetch := func(client, server *lab.Guest, seconds int) (got []string) {
		for _, way := range [][]string{{"ftp", "--ftp-pasv"}, append([]string{"ftp"}, active(client)...), {"tftp"}} {
			command := slices.Concat(curl, []string{"--max-time", fmt.Sprint(seconds), way[0] + "://" + server.IP.String() + "/small"}, way[1:])
			text, trace, _ := client.Try("", append(command, "--verbose", "--trace-time")...)
			if text == "" && seconds > 1 {
				t.Logf("%v got nothing:\n%s\n%s%s", way, trace, h.Conntrack(), h.fwctl("counters"))
			}
			got = append(got, text)
		}
		return got
	}
	h.apply(rules("ingress", "", ""))
	equal(t, "without helpers", fmt.Sprint(fetch(out, a, 1)), "[  ]")
	h.apply(helped("egress"))
	equal(t, "as a client", fmt.Sprint(fetch(a, out, 20)), "[hello hello hello]")
	h.apply(helped("ingress"))
	equal(t, "as a server", fmt.Sprint(fetch(out, a, 20)), "[hello hello hello]")

	// The VM opens this data connection itself, so without the helper it needs an egress rule.
	download := out.Start(slices.Concat(curl, active(out), []string{"ftp://" + a.IP.String() + "/large"})...)
	lab.Until(t, "the download runs", func() bool { return download.Stdout.String() != "" })
	ofDownload := func(connections []report.Connection) (found []string) {
		for _, c := range connections {
			if int(c.DestinationPort) == clientPort {
				found = append(found, c.Verdict+": "+c.Reason)
			}
		}
		return found
	}
	listed := func() []string {
		return ofDownload(jsonOf[map[string][]report.Connection](h, "connections")["connections"])
	}
	cutBy := func(next spec) []string { return ofDownload(jsonOf[report.Plan](h, "plan -f %s", h.file(next)).Cut) }
	const orphaned = "[drop: a data connection; no rule with a helper allows its control connection, and no egress rule allows it]"
	equal(t, "its verdict", fmt.Sprint(listed()), "[allow: a data connection; group a allows ingress IPv4 tcp 21 with helper ftp]")
	contains(t, h.fwctl("explain --from a --to %s --source-port 20 --port %d", out.IP, clientPort), "sender a: drop", "of a; allow: a data connection")
	equal(t, "what a plain rule would cut", fmt.Sprint(cutBy(spec{a: anyOut + in("tcp", 21)})), "[]")
	equal(t, "what the loss of the helper would cut", fmt.Sprint(cutBy(spec{a: in("tcp", 21)})), orphaned)

	revoked := func() uint64 { return jsonOf[report.Counters](h, "counters").Ports[0].Drops["revoked"] }
	h.apply(spec{a: anyOut + in("tcp", 21)})
	before := len(download.Stdout.String())
	lab.Until(t, "it goes on under a plain rule", func() bool { return len(download.Stdout.String()) > before+200_000 })
	earlier := revoked()
	h.apply(spec{a: in("tcp", 21)})
	lab.Until(t, "its packets are dropped", func() bool { return revoked() > earlier })
	lab.Drain()
	size := len(download.Stdout.String())
	for range 20 {
		lab.Drain()
	}
	equal(t, "bytes since its last rule went", len(download.Stdout.String())-size, 0)
	equal(t, "its verdict then", fmt.Sprint(listed()), orphaned)
}

// loadHelpers is for the lab's kernel, which cannot load a module by itself.
func (h *host) loadHelpers() {
	if lab.OnKernel {
		h.Run("modprobe -d %s -a nf_conntrack_ftp nf_conntrack_tftp", os.Getenv("LAB_CACHE"))
	}
}
