package learn

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// How an IPv6 address comes from the VM's own word. The check goes in steps, probeGap apart. Each solicits the
// address, and asks for whatever else is missing: a router, its prefixes, or a sign that we can hear it. Silence counts
// when the router has answered in two steps. A link may have no router, so a link-local address is also granted after the last.

const (
	probeGap = 250 * time.Millisecond
	// A new address is granted after newProbes, which is before the guest's own wait of a second ends. One that
	// another VM had takes movingProbes. A check that lacks an answer gives up after mostProbes.
	newProbes, movingProbes, mostProbes = 2, 6, 8
	// lateDefence is for how long after a grant a holder on a slow link still gets the address back.
	lateDefence = 10 * time.Second
	// guestsOwnTest is for how long after a grant the VM may still be testing the address, and not answer for it.
	guestsOwnTest = 3 * time.Second
	// deafening is so many answers from outside in one check that their meter may have dropped the one that counts.
	deafening = 400
)

func (g *Ledger) checkClaim(a *account, ip netip.Addr, t *trial, now time.Time) {
	link := g.network(a.VLAN)
	l := g.record(a, ip, ByDAD)
	rival, contested := g.rival(a, ip)
	needed := newProbes
	if contested {
		needed = movingProbes
		l.Displaces = rival.MAC
	}
	if err := cmp.Or(g.registry.Check(l), link.checkNotARouters(ip, now)); err != nil {
		g.refuse(a, ip, err, now)
		return
	}
	if contested && (rival.By != ByDAD || g.isFresh(rival, now)) { // Only its server can take a lease away.
		g.refuse(a, ip, heldBy(rival), now)
		t.contested = true
		return
	}
	isLocal := ip.IsLinkLocalUnicast()
	isVouchedFor := isLocal || t.confirmed || link.hasPrefixOf(ip, now)
	if t.routerHeard {
		t.routerHeard = false
		t.roundsHeard++
	}
	couldHear := t.roundsHeard >= newProbes
	switch {
	case t.asked < needed || t.asked < mostProbes && (!isVouchedFor || !couldHear):
		g.probe(a, ip, t, isVouchedFor, now)
	case !isVouchedFor:
		g.refuse(a, ip, errors.New("no trusted router advertises its prefix on this VLAN; if it is static, put it in fixed_ips"), now)
	case !isLocal && !couldHear || g.outsideAnswers-t.answersBefore >= deafening:
		g.refuse(a, ip, errors.New("the router did not answer, or too much else did, so another holder would not have been heard"), now)
	default:
		if err := g.hold(a, entry{Learned: l, granted: now}, now); err != nil {
			g.refuse(a, ip, err, now)
		}
	}
}

// isFresh reports whether a claim has just been granted here.
func (g *Ledger) isFresh(l policy.Learned, now time.Time) bool {
	holder := g.holders[slot{l.VLAN, l.Address}]
	return holder != nil && g.plugged[holder.VM] && now.Sub(holder.entries[holder.find(l.Address)].granted) < guestsOwnTest
}

func (g *Ledger) probe(a *account, ip netip.Addr, t *trial, isVouchedFor bool, now time.Time) {
	ask := func(frame []byte) { g.outbox = append(g.outbox, Question{VM: a.VM, Frame: frame}) }
	from := asker{a.MAC, t.prober}
	ask(solicitation(from, ip))
	routers := g.network(a.VLAN).liveRouters(now)
	isOverdue := t.asked >= newProbes && t.asked%newProbes == 0
	if t.asked == 0 && (len(routers) == 0 || !isVouchedFor) || isOverdue && (!isVouchedFor || t.roundsHeard == 0) {
		ask(routerSolicitation(from))
	}
	if isOverdue && !isVouchedFor {
		t.transaction = cmp.Or(t.transaction, newTransaction()&dhcpv6Transactions)
		ask(confirmation(from, ip, t.transaction))
	}
	if t.roundsHeard < newProbes { // After the question itself, so that an answer to that would come first.
		for _, router := range routers {
			ask(solicitation(from, router))
		}
	}
	g.callRollIfFull(a, now)
	t.asked++
	t.due = now.Add(probeGap)
}

// callRollIfFull makes room. A claimed address has no end, and the oldest may be the one that matters, so the VM is
// asked which it still has.
func (g *Ledger) callRollIfFull(a *account, now time.Time) {
	if len(a.entries)+a.checking() <= MaxAddresses || now.Sub(a.rollCall) < mostProbes*probeGap {
		return
	}
	a.rollCall = now
	for i := range a.entries {
		if e := &a.entries[i]; e.By == ByDAD {
			e.silent = true
			g.outbox = append(g.outbox, rollCall(a.VM, e.Address))
		}
	}
}

// hearAnswer takes note that somebody has an address.
func (g *Ledger) hearAnswer(event Event, now time.Time) {
	ip := event.Address
	sender := VM{event.MAC, event.VLAN}
	isOwn := func(a *account) bool { return event.Origin == FromTheVM && a.VM == sender }
	disputed := fmt.Errorf("%s says that it has it", event.MAC)
	if g.network(event.VLAN).isRouter(ip, now) && event.MayRoute {
		g.noteRouterHeard(event)
	}
	for a := range g.busy {
		if t := a.trials[ip]; t != nil && t.isChecking() && ip.Is6() && a.VLAN == event.VLAN && !isOwn(a) {
			g.refuse(a, ip, disputed, now)
			t.contested = true
			if now.Sub(t.claimed) < guestsOwnTest && !t.dropped { // The VM has asked, and this is the answer that it would have had.
				g.outbox = append(g.outbox, Question{VM: a.VM, Frame: announcement(event.MAC, ip, event.IsRouter), ForTheVM: true})
			}
		}
	}
	a := g.holders[slot{event.VLAN, ip}]
	if a == nil {
		return
	}
	if e := &a.entries[a.find(ip)]; isOwn(a) {
		e.silent = false
	} else if now.Sub(e.granted) < lateDefence && event.Origin == FromOutside && event.MAC != a.MAC {
		g.take(a, ip, now)
		g.refuse(a, ip, disputed, now)
	}
}

// hearInquiry lets an answer through that waits for our MAC. A machine that does not forward, such as a DHCPv6 server, takes
// none from our questions.
func (g *Ledger) hearInquiry(event Event) {
	if a, t := g.checkAt(event.VLAN, event.Address); t != nil {
		g.outbox = append(g.outbox, Question{VM: a.VM, Frame: introduction(asker{a.MAC, t.prober}, event.Server)})
	}
}

func (a *account) checking() (count int) {
	for _, t := range a.trials {
		if t.isChecking() {
			count++
		}
	}
	return count
}

func (g *Ledger) hearRouter(event Event, now time.Time) {
	if event.MayRoute {
		g.network(event.VLAN).noteRouter(event, now)
	}
	if event.MayRoute && event.ForUs { // One that goes to everyone does not show that answers to us arrive.
		g.noteRouterHeard(event)
	}
}

func (g *Ledger) noteRouterHeard(event Event) {
	if _, t := g.checkAt(event.VLAN, event.To); t != nil {
		t.routerHeard = true
	}
}

// checkAt returns the check that asks from an address, or nil.
func (g *Ledger) checkAt(vlan policy.VLAN, prober netip.Addr) (*account, *trial) {
	for a := range g.busy {
		for _, t := range a.trials {
			if t.prober == prober && t.isChecking() && a.VLAN == vlan {
				return a, t
			}
		}
	}
	return nil, nil
}
