package e2e

import (
	"net/netip"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/frametest"
)

// buildRelease builds fwctl as it was at a commit, which must be in the checkout's history.
func buildRelease(t *testing.T, commit string) string {
	dir := lab.TempDir(t)
	for _, command := range [][]string{
		{"git", "-c", "safe.directory=*", "-C", lab.Source(t, "."), "archive", "--output", dir + "/source.tar", commit},
		{"tar", "-C", dir, "-xf", dir + "/source.tar"},
		{"env", "CGO_ENABLED=0", "go", "-C", dir, "build", "-buildvcs=false", "-o", "fwctl", "./cmd/fwctl"},
	} {
		if output, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("cannot build release %s (a shallow clone lacks it): %v\n%s", commit, err, output)
		}
	}
	return dir + "/fwctl"
}

func TestUpgradeLosesNoPacketAndNoConnection(t *testing.T) {
	w := newWorld(t)
	releases, _ := filepath.Glob(lab.Source(t, "fixtures/release/*"))
	equal(t, "there is a release", len(releases) > 0, true)
	for n, release := range releases {
		released := buildRelease(t, filepath.Base(release))
		path := w.file(spec{a: ipipIn + in("tcp", 22) + in("udp", 69), b: anyOut})
		daemon := w.Start(released, "daemon", "-f", path)
		w.awaitCommit(daemon, 1)
		w.awaitHealthOf(released)

		source := uint16(40000 + n)
		tunnel, idle := w.open(w.b, w.a, ipip(w.b, w.a)), w.open(w.b, w.a, packet(w.b, w.a, policy.TCP, source, 22))
		revoked := w.open(w.out, w.a, packet(w.out, w.a, policy.UDP, source, 69))
		w.file(spec{a: ipipIn + in("tcp", 22), b: anyOut})
		w.awaitCommit(daemon, 2)
		w.awaitHealthOf(released)
		allowed := []*lab.Stream{w.b.Stream(w.a, tunnel), w.a.Stream(w.b, tunnel.Reply())}
		denied := []*lab.Stream{w.out.Stream(w.a, revoked), w.out.Stream(w.a, flooded(udp(w.out, w.a, 23)))}

		// The way down must be as smooth as the way up.
		for _, binary := range []string{fwctl, released, fwctl} {
			daemon.Stop(syscall.SIGTERM)
			daemon = w.Start(binary, "daemon", "-f", path)
			w.awaitHealthOf(binary)
			w.passes(w.a, w.b, idle.Reply()) // Only the old entry lets this out: a has no egress rule.
		}
		for _, stream := range allowed {
			sent, arrived := stream.Stop()
			equal(t, "packets that arrived", arrived, sent)
		}
		for _, stream := range denied {
			_, leaked := stream.Stop()
			equal(t, "leaked packets", leaked, 0)
		}
		daemon.Stop(syscall.SIGTERM)
		w.fwctl("remove")
	}
}

func (h *host) awaitCommit(daemon *lab.Process, count int) {
	lab.Until(h.t, "the daemon has committed", func() bool { return daemon.Commits() >= count })
}

// awaitHealthOf asks a given build, since each compares the bridge with its own compile.
func (h *host) awaitHealthOf(binary string) {
	lab.Until(h.t, "the daemon is healthy", func() bool {
		stdout, _, status := h.Try("", binary, "status")
		return status == 0 && strings.Contains(stdout, "daemon:  pid")
	})
}

func TestUpgradeKeepsLearnedAddresses(t *testing.T) {
	w, released := newWorld(t), buildRelease(t, "d5e00b1")
	path := w.file(spec{a: anyOut, portA: "learn: [dhcp, ipv6]"})
	daemon := w.Start(released, "daemon", "-f", path)
	w.awaitCommit(daemon, 1)
	w.awaitHealthOf(released)
	addresses := []netip.Addr{netip.MustParseAddr("10.0.0.50"), netip.MustParseAddr("2001:db8::50")} // Nobody would vouch for them now.
	var streams []*lab.Stream
	for _, ip := range addresses {
		lab.Until(t, "the release has learned "+ip.String(), func() bool {
			w.a.LeaseFrom(w.out, addresses[0], time.Hour)
			w.a.SendFrame(frametest.Claim(w.a.MAC, addresses[1]))
			token := w.a.Send(as(ip, w.a, w.out))
			time.Sleep(time.Second)
			return w.out.Copies(token) > 0
		})
		streams = append(streams, w.a.Stream(w.out, as(ip, w.a, w.out)))
	}
	w.awaitHealthOf(released)
	for range 2 {
		daemon.Stop(syscall.SIGTERM)
		daemon = w.daemon("-f %s", path)
		w.converge(path)
		equal(t, "the addresses", w.learned(), "a 10.0.0.50 dhcp, a 2001:db8::50 dad")
	}
	for _, stream := range streams {
		sent, arrived := stream.Stop()
		equal(t, "packets that arrived", arrived, sent)
	}
}
