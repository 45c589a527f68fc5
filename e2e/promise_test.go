package e2e

import (
	"syscall"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
)

// edit replaces the daemon's file, and waits for the commit.
func (h *host) edit(daemon *lab.Process, write func()) {
	h.t.Helper()
	before := daemon.Commits()
	write()
	lab.Until(h.t, "the edit is committed", func() bool { return daemon.Commits() > before })
}

func TestThousandEditsLoseNothing(t *testing.T) {
	h := newHost(t)
	tunnel := lab.NewTunnel(h.Switch)
	path := tunnel.Policy(0)
	h.fwctl("apply -f %s", path)
	traffic := tunnel.Start()
	n := 1
	for ; n <= 200; n++ { // Each in a new process.
		h.fwctl("apply -f %s", tunnel.Policy(n))
	}
	for restart := range 16 {
		daemon := h.daemon("-f %s", path)
		for range 50 {
			h.edit(daemon, func() { tunnel.Policy(n) })
			n++
		}
		daemon.Stop([]syscall.Signal{syscall.SIGTERM, syscall.SIGKILL}[restart%2])
	}
	tally := traffic.Stop()
	t.Logf("%d edits: %+v", n-1, tally)
	if tally.Sent < 1000 || tally.Denied < 100 || tally.LostIn+tally.LostOut+tally.Leaked != 0 {
		t.Errorf("%+v", tally)
	}
	equal(t, "marked entries", len(h.Conntrack("mark=")), 0)
}

// The same harness must be able to fail.
func TestDeleteThenAddPoisonsTheTunnel(t *testing.T) {
	h := newHost(t)
	tunnel := lab.NewTunnel(h.Switch)
	flows := h.NeutronStyle(tunnel.Node.Name, tunnel.Node.Address, 49)
	traffic := tunnel.Start()
	lab.Until(t, "the tunnel is poisoned", func() bool {
		flows.DeleteThenAdd()
		return len(h.Conntrack("zone=49", "mark=1")) == 1
	})
	if tally := traffic.Stop(); tally.LostOut == 0 {
		t.Errorf("no loss was seen: %+v", tally)
	}
	h.passes(tunnel.Peer, tunnel.Node, tunnel.In)
	h.drops(tunnel.Node, tunnel.Peer, tunnel.Out)

	contains(t, h.fwctl("sweep -f %s", tunnel.Policy(0)), "1 cleared")
	h.passes(tunnel.Node, tunnel.Peer, tunnel.Out)
}
