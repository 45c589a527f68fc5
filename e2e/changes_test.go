package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
)

func TestReloadAndRollbackSayWhatTheDaemonDid(t *testing.T) {
	w, daemon, path := running(t, spec{a: in("udp", 53)}, "")
	w.file(spec{a: in("udq", 54)})
	w.fails(2, "unknown protocol", w.command("reload"))
	w.file(spec{a: in("udp", 54)})
	contains(t, w.fwctl("reload"), "is enforced")
	w.passes(w.out, w.a, udp(w.out, w.a, 54))
	contains(t, w.fwctl("history"), "in force", "rule a: ")

	contains(t, w.fwctl("rollback"), "back at policy 1")
	daemon.Stop(syscall.SIGKILL)
	daemon = w.daemon("-f %s", path)
	w.awaitHealth(true, "rolled back")
	contains(t, w.fwctl("reload"), "the rollback holds")
	w.passes(w.out, w.a, udp(w.out, w.a, 53))
	w.drops(w.out, w.a, udp(w.out, w.a, 54))
	w.fails(1, "no policy 7", w.command("rollback 7"))
	w.fails(2, "not a policy's number", w.command("rollback one"))

	daemon.Stop(syscall.SIGTERM)
	w.fails(1, "no daemon", w.command("reload"))
	w.fwctl("rollback 2")
	w.passes(w.out, w.a, udp(w.out, w.a, 54))
	history := jsonOf[[]report.Revision](w.host, "history")
	equal(t, "the history", fmt.Sprint(len(history), history[0].Number, history[0].InForce, len(history[0].Changes)), "2 2 true 2")
}

func TestBlocksHoldWithAndWithoutADaemon(t *testing.T) {
	w := newWorld(t)
	w.fails(1, "no policy has been applied", w.command("block %s", w.out.IP))
	open := spec{a: anyIn + anyOut}
	w.apply(open)
	running := w.open(w.out, w.a, tcp(w.out, w.a, 22))
	for _, bad := range []string{"198.51.100.7/2", "example.org", "10.0.0.1 --for -1s", "--for 1h"} {
		w.fails(2, "fwctl: ", w.command("block %s", bad))
	}
	w.fwctl("block %s", w.out.IP)
	w.apply(open)
	w.drops(w.out, w.a, running)
	w.drops(w.a, w.out, udp(w.a, w.out, 53))
	w.passes(w.out, w.a, udp6(w.out, w.a, 53))

	w.daemon("-f %s", w.file(open))
	w.awaitSettled()
	w.fwctl("block fd00::64/126 --for 1h")
	contains(t, w.fwctl("block"), "10.0.0.100", "fd00::64/126")
	w.fwctl("unblock %s", w.out.IP)
	w.fails(1, "is not blocked", w.command("unblock %s", w.out.IP))
	w.awaitSettled()
	w.passes(w.a, w.out, udp(w.a, w.out, 54))
	w.drops(w.out, w.a, udp6(w.out, w.a, 53))
	w.fwctl("block fd00::64/126 --for 100ms")
	lab.Until(t, "the block has ended", func() bool { return len(jsonOf[[]policy.Block](w.host, "block")) == 0 })
	w.awaitSettled()
	w.passes(w.out, w.a, udp6(w.out, w.a, 54))
}

func TestApplyGoesBackUnlessItIsConfirmed(t *testing.T) {
	w := newWorld(t)
	rolledBack := func() bool { return strings.Contains(fmt.Sprint(w.status().Warnings), "rolled back") }
	// The shell kills its whole process group once apply is done, as a terminal that dies would.
	tryBriefly := func(s spec) {
		terminal := []string{"setsid", "--wait", "sh", "-c", `"$@"; kill -KILL 0`, "sh"}
		w.Try("", append(terminal, w.command("apply --confirm-within 300ms -f %s", w.file(s))...)...)
		lab.Until(t, "the policy has gone back", func() bool { return rolledBack() && w.status().Healthy })
	}
	tryBriefly(spec{})
	w.Settle()
	w.passes(w.out, w.a, udp(w.out, w.a, 22)) // There was no policy before.

	expired := fmt.Sprintf("{direction: ingress, protocol: udp, ports: 23, expires: %s},", time.Now().Add(-time.Minute).UTC().Format(time.RFC3339))
	w.fwctl("apply --confirm-within 1h -f %s", w.file(spec{a: in("udp", 22) + expired}))
	contains(t, w.fwctl("status"), "fwctl confirm")
	w.drops(w.out, w.a, udp(w.out, w.a, 23))
	w.fwctl("confirm")
	w.fails(1, "no policy awaits", w.command("confirm"))

	tryBriefly(spec{a: in("udp", 23)})
	w.Settle()
	w.passes(w.out, w.a, udp(w.out, w.a, 22))
	w.drops(w.out, w.a, udp(w.out, w.a, 23))
	w.fails(1, "gone back already", w.command("confirm"))
}
