package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
)

// opensOnly wants one of the UDP ports 53 to 55 open at a, once the daemon has settled.
func (w *world) opensOnly(open uint16) {
	w.t.Helper()
	w.awaitSettled()
	for port := uint16(53); port <= 55; port++ {
		if port == open {
			w.passes(w.out, w.a, udp(w.out, w.a, port))
		} else {
			w.drops(w.out, w.a, udp(w.out, w.a, port))
		}
	}
}

func (h *host) awaitWarnings(words string, wanted bool) {
	h.t.Helper()
	lab.Eventually(h.t, fmt.Sprintf("it is %v that status warns of %q", wanted, words), func() error {
		if warnings := fmt.Sprint(h.status().Warnings); strings.Contains(warnings, words) != wanted {
			return fmt.Errorf("%s", warnings)
		}
		return nil
	})
}

func TestADraftIsTriedUnderTheDaemon(t *testing.T) {
	w, daemon, path := running(t, spec{a: in("udp", 53)}, "")
	draft := w.WriteFile("draft.yaml", spec{a: in("udp", 54)}.String())
	short := w.WriteFile("short.yaml", strings.Split(spec{}.String(), "  - {name: b")[0])
	w.fails(2, `leaves out port "b"`, w.command("apply --confirm-within 1h -f %s", short))
	w.fwctl("apply --confirm-within 300ms -f %s", draft)
	w.awaitWarnings("the policy", false)
	w.opensOnly(53)
	w.fails(1, "no policy awaits", w.command("confirm"))

	w.fails(0, `would come back is policy 1`, w.command("apply --confirm-within 1h -f %s", draft))
	w.opensOnly(54)
	daemon.Stop(syscall.SIGKILL)
	w.daemon("-f %s", path)
	w.awaitSettled()
	w.fwctl("reload")
	w.awaitHealth(true, `unless "fwctl confirm"`)
	w.fwctl("confirm")
	w.fwctl("reload")
	w.awaitHealth(true, "not the one in the daemon's file")
	w.opensOnly(54)

	w.file(spec{a: in("udp", 54)})
	w.awaitWarnings("the policy", false)
	contains(t, w.fwctl("rollback"), "back at policy 1")
	w.opensOnly(53)
}

func TestAnEditOfTheDaemonsFileIsTriedAfterwards(t *testing.T) {
	w, _, path := running(t, spec{a: in("udp", 53)}, "")
	w.file(spec{a: in("udp", 54)})
	w.fwctl("reload")
	w.fwctl("apply --confirm-within 1h -f %s", path)
	w.opensOnly(54)
	w.file(spec{a: in("udp", 54), b: anyOut})
	w.fwctl("reload")
	w.awaitHealth(true, `unless "fwctl confirm"`)
	w.fwctl("apply --confirm-within 300ms -f %s", path)
	w.awaitWarnings("rolled back", true)
	contains(t, w.fwctl("reload"), "the rollback holds")
	w.opensOnly(53)

	// A draft that is copied into place too early is still on trial.
	w.fwctl("apply --confirm-within 1h -f %s", w.WriteFile("draft.yaml", spec{a: in("udp", 55)}.String()))
	w.file(spec{a: in("udp", 55)})
	w.fwctl("reload")
	w.awaitHealth(true, `unless "fwctl confirm"`)
	w.opensOnly(55)
	contains(t, w.fwctl("rollback"), "back at policy 1")
	w.opensOnly(53)
}

func TestFleetGoesBackFromATrialWithoutEtcd(t *testing.T) {
	f := newFarm(t)
	traffic := f.traffic(f.ring()...)
	d := f.hv[0].Plug("d", 4, "tag=5")
	contains(t, f.push(fleetPolicy{open: 100, ports: fleetPort("d", 4)}, "--confirm-within 1h --wait"), "it goes back at")
	f.opens(100, true)
	f.says(1, f.admin("fleet push -f %s", f.file(fleetPolicy{open: 100})), "is on trial")
	f.hv[0].fails(1, "fwctl fleet confirm", f.hv[0].command("confirm"))

	f.push(fleetPolicy{open: 101, ports: fleetPort("d", 4)}, "--confirm-within 15s --wait")
	f.StopEtcd()
	f.daemons[1].Stop(syscall.SIGKILL)
	f.startDaemon(1)
	for _, pair := range f.ring() {
		f.await(false, pair[0], pair[1], udp(pair[0], pair[1], 101))
	}
	f.opens(100, false)
	f.hv[0].drops(f.a, d, udp(f.a, d, 23)) // The older policy lacks it, and it keeps its filter.
	f.StartEtcd()
	f.awaitStates(allOK)
	f.awaitWarning("was not confirmed")
	f.says(1, f.admin("fleet confirm"), "push it again")
	f.opens(101, false)

	f.push(fleetPolicy{open: 102, ports: fleetPort("d", 4)}, "--confirm-within 1h")
	f.says(0, f.admin("fleet confirm --wait"), "stays, enforced on 3 hosts")
	f.opens(102, true)
	f.hv[0].awaitWarnings("goes back", false)
	traffic.kept()
}

func TestADraftsOwnListGoesWithItAndItsRollbackSkipsABadPolicy(t *testing.T) {
	w := newWorld(t)
	listed := func(ports any) string {
		rule := fmt.Sprintf("{direction: ingress, protocol: udp, ports: %v, remote_address_group: admins},", ports)
		return spec{a: rule, top: "address_groups: [{name: admins, file: admins.txt}]"}.String()
	}
	w.WriteFile("admins.txt", w.out.IP.String())
	w.daemon("-f %s", w.file(listed(53)))
	w.opensOnly(53)
	w.Run("mkdir %s/copy", w.Dir)
	w.WriteFile("copy/admins.txt", "192.0.2.1")
	w.fwctl("apply --confirm-within 1h -f %s", w.WriteFile("copy/policy.yaml", listed(53)))
	w.fwctl("reload")
	w.opensOnly(0)
	w.fwctl("rollback")
	w.opensOnly(53)

	w.file(listed(54))
	w.fwctl("reload")
	w.fwctl("rollback")
	w.fwctl("apply --confirm-within 1h -f %s", w.WriteFile("draft.yaml", listed(55)))
	w.fwctl("confirm")
	w.opensOnly(55)
	contains(t, w.fwctl("rollback"), "back at policy 1")
	w.opensOnly(53)
}

func TestAFullDiskStartsNoTrialUnderTheDaemon(t *testing.T) {
	w := newWorld(t)
	w.mountSmallDisk()
	w.daemon("-f %s", w.file(spec{a: in("udp", 53)}))
	w.opensOnly(53)
	equal(t, "the disk is full", os.WriteFile(w.StateDir()+"/filler", make([]byte, 2<<20), 0o600) != nil, true)

	draft := w.WriteFile("draft.yaml", spec{a: in("udp", 54)}.String())
	w.fails(1, "nothing was changed", w.command("apply --confirm-within 1h -f %s", draft))
	w.passes(w.out, w.a, udp(w.out, w.a, 53))
	w.drops(w.out, w.a, udp(w.out, w.a, 54))
}
