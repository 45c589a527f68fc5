package learn

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// mostAbsent is how many VMs that are not plugged keep their addresses. Those that left first go first.
const mostAbsent = 2048

// Follow tells the ledger of the policy in force, and of the VLAN of each of its ports that is plugged, by the
// port's name. It forgets what has expired. Call [Ledger.Advance] next.
func (g *Ledger) Follow(p *policy.Policy, vlans map[string]policy.VLAN, now time.Time) {
	g.registry = NewRegistry(p, vlans)
	g.elsewhere = nil
	g.plugged = map[VM]bool{}
	for i := range p.Ports {
		if vlan, isPlugged := vlans[p.Ports[i].Name]; isPlugged {
			vm := VM{p.Ports[i].MAC, vlan}
			g.plugged[vm] = true
			g.placeOnVLAN(vm)
		}
	}
	g.forget(func(e entry) bool { return hasEnded(e.Learned, now) }, now)
	var absent []*account
	for _, a := range g.sortedAccounts() {
		switch {
		case g.plugged[a.VM]:
			a.lastPlugged = now
			if g.registry.learner(a.VM) == nil {
				clear(a.trials)
			}
			g.announce(a)
		case len(a.entries) == 0:
			g.close(a, now)
		default:
			clear(a.trials)
			absent = append(absent, a)
		}
	}
	slices.SortStableFunc(absent, func(a, b *account) int { return b.lastPlugged.Compare(a.lastPlugged) })
	for _, a := range absent[min(len(absent), mostAbsent):] {
		g.close(a, now)
	}
}

// announce tells the link of the addresses that have come into force. The VM's own announcements were dropped, so its
// router may still send to the last holder.
func (g *Ledger) announce(a *account) {
	port := g.registry.learner(a.VM)
	for i := range a.entries {
		if e := &a.entries[i]; e.unannounced && port != nil && slices.Contains(port.LearnedIPs, e.Address) {
			e.unannounced = false
			g.outbox = append(g.outbox, Question{VM: a.VM, Frame: announcement(a.MAC, e.Address, port.Serves.RouterAdvertisements)})
		}
	}
}

// placeOnVLAN gives a VM that is plugged the addresses for which no VLAN was recorded.
func (g *Ledger) placeOnVLAN(vm VM) {
	unplaced := g.accounts[VM{MAC: vm.MAC}]
	if unplaced == nil {
		return
	}
	delete(g.accounts, unplaced.VM)
	delete(g.busy, unplaced)
	for _, e := range unplaced.entries {
		delete(g.holders, slot{policy.UnknownVLAN, e.Address})
		e.VLAN = vm.VLAN
		g.restore(e)
	}
}

// FollowFleet is [Ledger.Follow] for a policy whose source grants the addresses. The ledger then has
// what the VMs that are plugged here claim, and what they were granted and have not given up.
func (g *Ledger) FollowFleet(p *policy.Policy, vlans map[string]policy.VLAN, now time.Time) {
	g.Follow(p, vlans, now)
	g.elsewhere = map[slot]policy.Learned{}
	granted := map[slot]policy.Learned{}
	for _, l := range p.Learned {
		if port := g.registry.learner(vmOf(l)); port != nil && l.VLAN == policy.UnknownVLAN { // A host that is yet to be upgraded wrote it.
			l.VLAN = vlans[port.Name]
		}
		granted[slot{l.VLAN, l.Address}] = l
	}
	g.forget(func(e entry) bool {
		l, isGranted := granted[slot{e.VLAN, e.Address}]
		outbid := isGranted && l.MAC != e.MAC && e.By == ByDAD && l.MAC != e.Displaces
		return outbid || e.borrowed && !l.Equal(e.Learned)
	}, now)
	for _, a := range g.sortedAccounts() {
		maps.DeleteFunc(a.givenUp, func(ip netip.Addr, _ bool) bool { return granted[slot{a.VLAN, ip}].MAC != a.MAC })
		for i := range a.entries {
			if e := &a.entries[i]; !e.Displaces.IsZero() && granted[slot{a.VLAN, e.Address}].MAC == a.MAC {
				e.Displaces = policy.MAC{} // That has done its work. The other VM may take the address back in its turn.
				g.busy[a] = true
			}
		}
		if !g.plugged[a.VM] { // Its claims wait for it in etcd.
			g.close(a, now)
		}
	}
	for _, at := range slices.SortedFunc(maps.Keys(granted), func(a, b slot) int { return a.address.Compare(b.address) }) {
		if l := granted[at]; !g.plugged[vmOf(l)] {
			g.elsewhere[at] = l
		} else if a := g.account(vmOf(l)); !a.givenUp[l.Address] && len(a.entries) < MaxAddresses {
			g.restore(entry{Learned: l, borrowed: true})
		}
	}
}

// forget is not paced, because no guest is the cause.
func (g *Ledger) forget(goes func(entry) bool, now time.Time) {
	for _, a := range g.accounts {
		g.forgetOf(a, goes, now)
	}
}

func (g *Ledger) forgetOf(a *account, goes func(entry) bool, now time.Time) {
	a.entries = slices.DeleteFunc(a.entries, func(e entry) bool {
		if !goes(e) {
			return false
		}
		if e.By == ByDHCP {
			a.noteLoss(e.Address, now)
		}
		delete(g.holders, slot{a.VLAN, e.Address})
		a.unpublish(e.Address)
		return true
	})
}

func (g *Ledger) close(a *account, now time.Time) {
	g.forgetOf(a, func(entry) bool { return true }, now)
	delete(g.accounts, a.VM)
	delete(g.busy, a)
}
