package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/fleet"
	"github.com/ovsfw/ovsfw/fixtures/ovstest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

// newAdmin has a directory and an etcd, and no switch.
func newAdmin(t *testing.T) (h *host, etcd string) {
	t.Setenv("OVS_RUNDIR", t.TempDir())
	t.Setenv("FWCTL_STATE_DIR", t.TempDir())
	t.Setenv("SUDO_USER", "ann")
	return &host{Switch: &ovstest.Switch{Dir: t.TempDir()}, t: t}, " --etcd " + ovstest.StartEtcd(t)
}

func decoded[T any](t *testing.T, text string) (value T) {
	t.Helper()
	want.NoError(t, json.Unmarshal([]byte(text), &value))
	return value
}

func TestAPushSaysWhatChangesAndKeepsAHistory(t *testing.T) {
	h, etcd := newAdmin(t)
	push := "fleet push" + etcd + " -f "
	h.expect(push+h.write("p.yaml", whole)+" --dry-run", 0, "+ port   a:", "would publish policy")
	h.expect("fleet history"+etcd, 0, "no history")
	h.expect(push+h.write("p.yaml", whole)+" --confirm-within 1h", 2, "no policy to go back to")
	first := decoded[fleet.Published](t, h.expect(push+h.write("p.yaml", whole)+" -m first -o json", 0)).Policy
	h.expect(push+h.write("p.yaml", whole), 0, "nothing has changed\npublished policy "+first+"\n")

	stale := h.write("stale.yaml", groups+"ports:\n"+portA)
	h.expect(push+stale+" -n", 0, "- port   b:", "in place of "+first)
	h.expect(push+stale+" --expect=", 2, "at least 6 digits")
	second := decoded[fleet.Published](t, h.expect(push+h.write("p.yaml", strings.Replace(whole, "53", "54", 1))+" -o json --expect "+first, 0))
	want.Equal(t, "the second push", fmt.Sprint(second.Replaces, second.Changes), first+"[{remove rule dns ingress IPv4 udp 53} {add rule dns ingress IPv4 udp 54}]")
	h.expect(push+stale+" --expect "+first, 1, "the fleet has policy "+second.Policy+", and not "+first)
	h.expect("fleet rollback -m \x1b[2Jback"+etcd, 0, "+ rule   dns: ingress IPv4 udp 53", "published policy "+first)

	var lines []string
	for _, e := range decoded[[]fleet.Event](t, h.expect("fleet history -o json"+etcd, 0)) {
		lines = append(lines, fmt.Sprintf("%s %s %d %q %v", e.Action, e.Policy, e.Changes, e.Note, strings.HasPrefix(e.User, "ann@") && e.Time.Year() > 2025))
	}
	want.Equal(t, "the history", lines, []string{"rollback " + first + ` 2 "\x1b[2Jback" true`, "push " + second.Policy + ` 2 "" true`, "push " + first + ` 8 "first" true`})
	want.Equal(t, "the note is a command to the terminal", strings.Contains(h.expect("fleet history"+etcd, 0, "back"), "\x1b"), false)
}

func TestAFleetsListsUseUpNoRollbackAndAreExportedAsWritten(t *testing.T) {
	h, etcd := newAdmin(t)
	const tests = "tests:\n  - {from: b, to: a, protocol: udp, port: 53, expect: allow}\n"
	listed := whole + "address_groups: [{name: abusers, file: drop.txt}]\n" + tests
	push := "fleet push" + etcd + " -f " + h.write("p.yaml", listed)
	h.write("drop.txt", "192.0.2.1\n")
	h.expect(push, 0)
	h.write("p.yaml", strings.Replace(listed, "ports: 53", "ports: [53, 54]", 1))
	h.expect(push, 0)
	for n := range 7 {
		h.write("drop.txt", fmt.Sprintf("192.0.2.%d\n", 10+n))
		h.expect(push, 0, "member abusers")
	}
	h.expect("fleet rollback"+etcd, 0, "- rule   dns: ingress IPv4 udp 53,54")
	h.expect("export --inline-lists"+etcd, 0, "addresses: [192.0.2.16/32]")
	h.expect("fleet rollback"+etcd, 1, "no earlier policy")

	h.write("drop.txt", "192.0.2.99\n")
	h.expect(push+" --lists-only", 0)
	h.expect("export --inline-lists"+etcd, 0, "addresses: [192.0.2.99/32]", "ports: 53}")
	exported := h.expect("export"+etcd, 0, "file: drop.txt", tests)
	want.Equal(t, "the export of a file", h.expect("export -f "+h.write("p.yaml", listed), 0), exported)
	h.expect("fleet push --lists-only"+etcd+" -f "+h.write("p.yaml", whole), 2, "does not name the same lists")

	h.write("drop.txt", "192.0.2.200\n")
	h.write("p.yaml", listed)
	h.expect(push+" --confirm-within 1h", 0, "it goes back at")
	h.expect("fleet rollback"+etcd, 0, "member abusers")
	h.expect("export --inline-lists"+etcd, 0, "addresses: [192.0.2.99/32]")
	h.expect(push+" --confirm-within 1h", 0)
	h.expect("fleet confirm"+etcd, 0, "stays")
	h.expect("fleet rollback"+etcd, 1, "no earlier policy")

	// The checkout has no rule that uses the list, so only the fleet's own tests can object.
	h.write("p.yaml", strings.Replace(listed, "ports: 53}", "ports: 53}, {direction: ingress, action: drop, remote_address_group: abusers}", 1))
	h.expect(push, 0)
	h.write("p.yaml", listed)
	h.write("drop.txt", "10.0.0.2\n")
	h.expect(push+" --lists-only", 2, "its test 1 fails")
	h.expect("reach --to a"+etcd, 0, "udp 53")
}
