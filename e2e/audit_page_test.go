package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// TestTheAuditPageLeadsToAnEnforcedPolicy runs the blocks of docs/audit.md as they are written.
func TestTheAuditPageLeadsToAnEnforcedPolicy(t *testing.T) {
	w, dir := newWorld(t), lab.TempDir(t)
	page, err := os.ReadFile(lab.Source(t, "docs/audit.md"))
	lab.Must(t, err)
	var blocks []string
	for _, block := range regexp.MustCompile("(?s)```(?:sh|yaml)\n(.*?)```").FindAllSubmatch(page, -1) {
		blocks = append(blocks, string(block[1]))
	}
	if len(blocks) != 5 {
		t.Fatalf("the page has %d blocks, and this test knows of 5", len(blocks))
	}
	first, startDaemon, suggest, suggested, enforce := blocks[0], blocks[1], blocks[2], blocks[3], blocks[4]
	shell := func(script string) []string {
		return []string{"env", "-C", dir, "PATH=" + filepath.Dir(fwctl) + ":" + os.Getenv("PATH"), "FWCTL_BRIDGE=" + w.Bridge, "sh", "-ec", script}
	}
	read := func(name string) string {
		data, _ := os.ReadFile(filepath.Join(dir, name))
		return string(data)
	}
	lab.Must(t, os.WriteFile(dir+"/policy.yaml", []byte(first), 0o600))
	w.Start(shell("exec " + startDaemon)...)
	w.converge(dir + "/policy.yaml")

	for i, port := range []uint16{80, 80, 443} {
		w.open(w.out, w.a, packet(w.out, w.a, policy.TCP, uint16(41000+i), port))
	}
	w.open(w.a, w.b, udp(w.a, w.b, 53))
	for port := uint16(20); port < 26; port++ { // A scan, which finds the ports closed.
		probe := tcp(w.b, w.a, port)
		w.passes(w.b, w.a, probe)
		w.passes(w.a, w.b, probe.Reply().With(func(p *lab.Packet) { p.Flags = lab.RST | lab.ACK }))
	}
	lab.Eventually(t, "the answers and the scan are logged", func() error {
		if log := read("packets.log"); strings.Count(log, `"answered":true`) < 4 || !strings.Contains(log, `"destination_port":25`) {
			return fmt.Errorf("the log has:\n%s", log)
		}
		return nil
	})

	stdout, stderr, status := w.Try("", shell(suggest)...)
	equal(t, "the status of suggest and diff", status, 0)
	contains(t, stdout+stderr, "and 5 more: nobody answered", "web1: audit -> drop", "web1: audit -> allow")
	contains(t, read("new.yaml"), suggested+"ports:")

	w.Feed("", shell(enforce)...)
	w.converge(dir + "/policy.yaml")
	w.open(w.out, w.a, packet(w.out, w.a, policy.TCP, 42000, 443))
	w.open(w.a, w.b, packet(w.a, w.b, policy.UDP, 42000, 53))
	w.drops(w.out, w.a, tcp(w.out, w.a, 23))
	w.drops(w.b, w.a, packet(w.b, w.a, policy.TCP, 42000, 22))
}
