package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
)

// runbook returns a way to run the blocks under one heading as they are written, one after the other.
func runbook(t *testing.T, n *lab.Namespace, heading string, env ...string) (next func(words ...string)) {
	blocks := manualSteps(t, "runbook.md", heading)
	t.Cleanup(func() { equal(t, "blocks that were not run, under "+heading, len(blocks), 0) })
	return func(words ...string) {
		t.Helper()
		command := append(append([]string{"env"}, env...), "PATH="+filepath.Dir(fwctl)+":"+os.Getenv("PATH"), "sh", "-ec", blocks[0])
		contains(t, n.Feed("", command...), words...)
		blocks = blocks[1:]
	}
}

func TestTheRunbookLeadsThroughThreeIncidents(t *testing.T) {
	w := newWorld(t)
	named := func(s spec) string {
		return strings.NewReplacer("name: a, interface", "name: web1, interface", "name: b, interface", "name: db1, interface").Replace(s.String())
	}
	good := spec{a: in("tcp", 22) + anyOut, b: "{direction: ingress, protocol: tcp, ports: 5432, remote_group: a},"}
	path := w.WriteFile("policy.yaml", named(good))
	w.daemon("-f %s", path)
	w.converge(path)

	step := runbook(t, w.Namespace, "A VM is compromised", "-C", w.Dir)
	ssh := w.open(w.out, w.a, from("192.0.2.7", tcp(w.out, w.a, 22)))
	attacker := w.open(w.out, w.a, from("203.0.113.66", tcp(w.out, w.a, 22)))
	step("web1 is in quarantine")
	w.awaitSettled()
	w.passes(w.a, w.out, ssh.Reply())
	w.drops(w.a, w.out, attacker.Reply())
	step("203.0.113.66", "the port is in quarantine")
	contains(t, w.Run("cat %s/web1-connections.json", w.Dir), "tcp 203.0.113.66:40000 > 10.0.0.1:22")
	step("web1  db1", "tcp 5432", "tcp 22")
	step("web1 is released")
	w.awaitSettled()
	w.drops(w.out, w.a, attacker)

	step = runbook(t, w.Namespace, "A cannot reach B", "-C", w.Dir)
	step("healthy")
	step("allow: tcp")
	client := w.a.Stream(w.b, tcp(w.a, w.b, 5433))
	step("tcp 5433", "no ingress rule allows it", "NO RULE")
	client.Halt()
	step("tcp 5432")

	step = runbook(t, w.Namespace, "A change went wrong", "-C", w.Dir)
	w.WriteFile("policy.yaml", named(spec{a: good.a}))
	w.converge(path)
	step("remove rule b", "back at policy 1")
	w.awaitSettled()
	w.open(w.a, w.b, tcp(w.a, w.b, 5432))
	w.WriteFile("new.yaml", named(spec{a: good.a, b: good.b + in("tcp", 5433)}))
	step("+ rule   b: ingress IPv4+IPv6 tcp 5433", "2 ports filtered")
	step("the policy stays")
	w.awaitWarnings("the policy", false)
	w.converge(path)
	w.open(w.a, w.b, tcp(w.a, w.b, 5433))
}

func TestFleetFollowsTheRunbook(t *testing.T) {
	f := newFarm(t)
	f.push(fleetPolicy{open: 99}, "--wait -m oops")
	lab.Must(t, os.Rename(f.file(fleetPolicy{open: 100}), f.Dir+"/new.yaml"))
	step := runbook(t, f.Namespace, "In a fleet", "-C", f.Dir, "ETCDCTL_ENDPOINTS="+f.URLs())
	step("oops", "- rule   all: ingress IPv4+IPv6 udp 53,99", "enforced on 3 hosts")
	f.opens(99, false)
	step("would publish policy", "it goes back at")
	step("stays")
	f.opens(100, true)
}
