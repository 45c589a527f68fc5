package life

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
)

// An event is a kind of thing that happens to a host. It first tells the world what the admin means, with
// [world.expect], and then acts. Its choice is a random number.
type event struct {
	name   string
	weight int
	// can is nil for an event that is always possible.
	can func(*world) bool
	do  func(w *world, choice int)
}

var events = []event{
	{"edit", 10, canEdit, edit},
	{"slip: broken file", 2, canEdit, func(w *world, _ int) { w.slip("version: 1\nports: [{name") }},
	{"slip: file cut short", 2, canEdit, func(w *world, choice int) { w.slip(w.written.text(1 + choice%(guests-1))) }},
	{"rollback", 4, canRollBack, rollBack},
	{"list refreshed", 3, canRefresh, refreshList},
	{"rule expires", 1, canEdit, expire},
	{"jail bans or unbans", 5, nil, toggleJail},
	{"block on one VLAN", 2, nil, toggleVLANBlock},
	{"guest blocked or unblocked", 3, nil, toggleCutOff},
	{"guest quarantined or released", 3, nil, toggleQuarantine},
	{"trial", 2, canTry, try},
	{"guest comes back under another name", 4, nil, reboot},
	{"guest sleeps", 1, nil, sleep},
	{"lease renewed", 2, isLeased, renewLease},
	{"lease moves", 2, nil, moveLease},
	{"lease ends", 1, canEndLease, endLease},
	{"lease forgotten", 1, canEndLease, forgetLease},
	{"address fails over", 1, nil, failOver},
	{"name gets a new address", 4, nil, moveSite},
	{"daemon stopped", 2, daemonRuns, func(w *world, _ int) { w.stopDaemon(syscall.SIGTERM) }},
	{"daemon killed", 2, daemonRuns, func(w *world, _ int) { w.stopDaemon(syscall.SIGKILL) }},
	{"daemon started", 5, func(w *world) bool { return !w.daemonRuns }, func(w *world, _ int) { w.startDaemon() }},
	{"switch killed", 2, nil, func(w *world, _ int) { w.forget().RestartSwitch(syscall.SIGKILL) }},
	{"switch restarted", 2, nil, func(w *world, _ int) { w.forget().RestartSwitch(syscall.SIGTERM) }},
	{"switch reloaded", 2, nil, func(w *world, _ int) { w.forget().ReloadSwitch() }},
	{"bridge settings cleared", 2, nil, clearSettings},
	{"disk fills", 1, func(w *world) bool { return !w.diskIsFull }, fillDisk},
	{"disk has room again", 6, func(w *world) bool { return w.diskIsFull }, freeDisk},
	{"move to etcd", 1, func(w *world) bool { return !w.inFleet }, move},
	{"move back to the file", 4, func(w *world) bool { return w.inFleet }, move},
}

func daemonRuns(w *world) bool { return w.daemonRuns }

// A fleet's host without its daemon hears of no edit.
func canEdit(w *world) bool { return w.daemonRuns || !w.inFleet }

// Without a daemon a list comes in by "apply", which would end a rollback.
func canRefresh(w *world) bool { return w.daemonRuns || canEdit(w) && w.inForce == w.written }

func canRollBack(w *world) bool {
	const surelyKept = 15
	before := w.inForce.before
	return !w.inFleet && before != nil && before.number > w.editions-surelyKept
}

func (w *world) forget() *world {
	w.mayHaveForgotten = true
	return w
}

func (w *world) enact(next *edition) {
	w.expect(func(m *model) { m.inForce = next })
	w.write(next)
	w.publish()
}

func edit(w *world, choice int) {
	next := w.nextEdition()
	open := &next.open[choice%guests][choice/guests%services]
	*open = !*open
	w.enact(next)
}

// slip writes a file that must change nothing, and then mends it.
func (w *world) slip(text string) {
	w.WriteFile("policy.yaml", text)
	if command := w.publishing(); command == "" {
		w.within("the daemon says that it refuses the file", func() error {
			if status := w.status(); !strings.Contains(fmt.Sprint(status.Problems), "last good") {
				return fmt.Errorf("its problems are %q", status.Problems)
			}
			return nil
		})
	} else if output, status := w.fwctl("%s", command); status != 2 {
		w.T.Fatalf("fwctl %s of a slip: status %d: %s", command, status, output)
	}
	w.write(w.written)
}

func rollBack(w *world, _ int) {
	w.expect(func(m *model) { m.inForce = m.inForce.before })
	w.order("rollback")
}

func refreshList(w *world, _ int) {
	w.expect(func(m *model) { m.listed = !m.listed })
	w.WriteFile("drop.txt", w.list())
	w.publish()
}

func expire(w *world, choice int) {
	next := w.nextEdition()
	next.borrowedUntil = time.Now().Add(2 * time.Second).UTC().Truncate(time.Second)
	w.enact(next)
	w.awaitEnforcement()
	if w.daemonRuns && !w.inFleet && choice%2 == 0 {
		w.stopDaemon(syscall.SIGKILL)
	}
	time.Sleep(time.Until(next.borrowedUntil))
	w.awaitSilence()
	w.check()
	w.enact(w.nextEdition()) // The admin tidies up.
}

func toggleJail(w *world, choice int) {
	jail := choice % len(w.jails)
	w.expect(func(m *model) { m.jails[jail] = !m.jails[jail] })
	w.order("%s --owner jail%d %s", blockOrUnblock(w.jails[jail]), jail, suspect)
}

func toggleVLANBlock(w *world, choice int) {
	n := choice % len(w.blockedOn)
	w.expect(func(m *model) { m.blockedOn[n] = !m.blockedOn[n] })
	w.order("%s --network %d %s", blockOrUnblock(w.blockedOn[n]), guestsVLAN+n, suspect)
}

func toggleCutOff(w *world, choice int) {
	n := choice % guests
	if cut := slices.Index(w.cutOff[:], true); cut >= 0 {
		n = cut
	}
	w.forget().expect(func(m *model) { m.cutOff[n] = !m.cutOff[n] })
	w.order("%s %s", blockOrUnblock(w.cutOff[n]), guestAddress(n).IP)
}

func toggleQuarantine(w *world, choice int) {
	n := choice % guests
	if held := slices.Index(w.quarantined[:], true); held >= 0 {
		n = held
	}
	w.forget().expect(func(m *model) { m.quarantined[n] = !m.quarantined[n] })
	if w.quarantined[n] {
		w.order("quarantine %s --allow-from %s", guestName(n), friend)
	} else {
		w.order("release %s", guestName(n))
	}
}

// On a full disk a trial is refused, as its deadline could not be stored.
func canTry(w *world) bool { return w.daemonRuns && !w.diskIsFull && w.inForce == w.written }

// try puts an edit on trial, and then keeps it or takes it back.
func try(w *world, choice int) {
	before, next := w.inForce, w.nextEdition()
	open := &next.open[choice%guests][choice/guests%services]
	*open = !*open
	w.expect(func(m *model) { m.inForce = next })
	begin, ends := "apply", "%s"
	if w.inFleet {
		begin, ends = "fleet push --etcd "+etcdURL, "fleet %s --etcd "+etcdURL
	}
	w.order("%s --confirm-within 1h -f %s", begin, w.WriteFile("draft.yaml", next.text(guests)))
	w.check()
	if choice/guests/services%2 == 0 {
		w.order(ends, "confirm")
		w.write(next)
	} else {
		w.expect(func(m *model) { m.inForce = before })
		w.order(ends, "rollback")
	}
	next.before = nil // The daemon may not have read its file before the next event.
}

func blockOrUnblock(blocked bool) string {
	if blocked {
		return "block"
	}
	return "unblock"
}

// reboot plugs the guest before it runs, as a hypervisor does. It takes a few seconds to boot at most.
func reboot(w *world, choice int) {
	n := choice % guests
	guest, name := w.stations[n], fmt.Sprint("vnet", w.plugs)
	w.plugs++
	guest.Run("ip link set eth0 down")
	w.Run("ovs-vsctl --timeout=60 del-port %s", guest.Name)
	w.Feed(fmt.Sprintf("link set %s down\nlink set %[1]s name %s\nlink set %[2]s up\n", guest.Name, name), "ip", "-batch", "-")
	w.Run(`ovs-vsctl --timeout=60 add-port br-int %s tag=5 -- set Interface %[1]s external_ids:attached-mac="%s"`, name, guest.MAC)
	guest.Name = name
	_ = w.poll(patience/2, w.enforcementError)
	w.forget().wake(n)
}

func sleep(w *world, choice int) {
	w.stations[choice%guests].Run("ip link set eth0 down")
	time.Sleep(10 * sendInterval)
	w.wake(choice % guests)
}

func (w *world) wake(n int) {
	w.stations[n].Run("ip link set eth0 up")
	w.pinNeighbours(n)
}

// clearSettings does what ifupdown2 does to a bridge at each reload.
func clearSettings(w *world, _ int) {
	w.Run("ovs-vsctl --timeout=60 clear Bridge br-int controller external_ids fail_mode flood_vlans mirrors other_config protocols")
}

func fillDisk(w *world, _ int) {
	w.diskIsFull = true
	if os.WriteFile(w.StateDir()+"/filler", make([]byte, 2<<20), 0o600) == nil {
		w.T.Fatalf("the disk is not full")
	}
}

func freeDisk(w *world, _ int) {
	w.diskIsFull = false
	lab.Must(w.T, os.Remove(w.StateDir()+"/filler"))
}

// move restarts the daemon with the other source, which has what is written.
func move(w *world, _ int) {
	w.stopDaemon(syscall.SIGTERM)
	next := w.nextEdition()
	next.before = nil
	w.expect(func(m *model) { m.inForce, m.inFleet = next, !m.inFleet })
	w.write(next)
	if w.inFleet {
		w.startEtcd()
		w.publish()
	}
	w.startDaemon()
}
