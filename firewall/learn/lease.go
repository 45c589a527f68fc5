package learn

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// How an address comes from a DHCP server.

const (
	// openRequests is how many of a port's last requests a server may answer.
	openRequests = 16
	// A server is asked serverTries times, serverPatience apart.
	serverTries, serverPatience = 3, 700 * time.Millisecond
	// routersRemember is longer than a router keeps the MAC of an address that has gone.
	routersRemember = 24 * time.Hour
)

// A request is a VM's own. Only an answer to one counts, or a neighbour could ask in its name.
type request struct {
	by          string
	transaction uint32
	// address is the one that it asks for or renews, if any.
	address netip.Addr
}

func (g *Ledger) hearRequest(a *account, event Event, now time.Time) {
	if asked := (request{event.By, event.Transaction, event.Address}); !slices.Contains(a.requests, asked) {
		a.requests = append(a.requests[max(0, len(a.requests)+1-openRequests):], asked)
	}
	if event.Identity != nil {
		a.identity = event.Identity
	}
	for _, lease := range event.Leases { // A release, or a decline.
		g.endLease(a, lease.Address, now)
	}
}

func (g *Ledger) endLease(a *account, ip netip.Addr, now time.Time) {
	g.take(a, ip, now)
	if t := a.trials[ip]; t != nil && t.lease != nil {
		delete(a.trials, ip)
	}
}

var errServerRefuses = errors.New("the DHCP server refuses it to this VM; if it is static, put it in fixed_ips")

func (g *Ledger) hearReply(a *account, event Event, now time.Time) {
	for ip, t := range a.trials {
		if t.transaction == event.Transaction && t.transaction != 0 && ip.Is4() == (event.By == ByDHCP) {
			g.hearOurAnswer(a, ip, t, event, now)
			return
		}
	}
	for _, asked := range a.requests {
		if asked.by != event.By || asked.transaction != event.Transaction {
			continue
		}
		if event.Refuses {
			g.endLease(a, asked.address, now)
		}
		for _, lease := range event.Leases {
			switch {
			case lease.For == 0:
				g.endLease(a, lease.Address, now)
			case event.By == ByDHCP && !g.isFromTheLink(a, event, lease.Address, now):
				g.confirm(a, lease.Address, now)
			default:
				g.grantLease(a, g.leased(a, event.By, lease, now), now)
			}
		}
	}
}

// hearOurAnswer is for a reply to our own question, whose transaction the VM has not chosen.
func (g *Ledger) hearOurAnswer(a *account, ip netip.Addr, t *trial, event Event, now time.Time) {
	switch i := slices.IndexFunc(event.Leases, func(l Lease) bool { return l.Address == ip && l.For > 0 }); {
	case ip.Is6():
		t.confirmed = event.Confirms
	case i >= 0:
		g.network(a.VLAN).noteServer(event.Server, now)
		g.grantLease(a, g.leased(a, ByDHCP, event.Leases[i], now), now)
	case event.Refuses:
		g.take(a, ip, now)
		g.refuse(a, ip, errServerRefuses, now)
	}
}

// isFromTheLink reports whether an ACK comes from a server or a relay on the VM's own link. A router also brings the
// VM packets from anywhere, in which an accomplice can write what the VM wants. But it brings no broadcast, and
// nothing for an address that the VM has never had.
func (g *Ledger) isFromTheLink(a *account, event Event, ip netip.Addr, now time.Time) bool {
	link := g.network(a.VLAN)
	lostAt, lost := a.lost[ip]
	mayBeRouted := a.find(ip) >= 0 || lost && now.Sub(lostAt) < routersRemember || g.registry.learner(a.VM).Owns(ip)
	if event.Broadcast || !mayBeRouted {
		link.noteServer(event.Server, now)
	}
	_, known := link.servers[event.Server]
	return known
}

func (a *account) noteLoss(ip netip.Addr, now time.Time) {
	makeRoom(a.lost, MaxAddresses)
	a.lost[ip] = now
}

// confirm asks the server ourselves, after an ACK that may have come from anywhere.
func (g *Ledger) confirm(a *account, ip netip.Addr, now time.Time) {
	if t := a.trials[ip]; (t == nil || !t.isChecking()) && a.checks.AllowN(now, 1) {
		g.beginTrial(a, ip, now)
	}
}

func (g *Ledger) askServer(a *account, ip netip.Addr, t *trial, now time.Time) {
	switch {
	case t.asked < serverTries:
		t.asked++
		t.due = now.Add(serverPatience)
		t.transaction = cmp.Or(t.transaction, newTransaction())
		g.outbox = append(g.outbox, Question{VM: a.VM, Frame: leaseQuestion(a.VM, ip, t.transaction, a.identity)})
	case a.find(ip) >= 0: // It keeps the lease that it has.
		delete(a.trials, ip)
	default:
		g.refuse(a, ip, errors.New("no DHCP server vouches for it; if it is static, put it in fixed_ips"), now)
	}
}

func (g *Ledger) leased(a *account, by string, lease Lease, now time.Time) policy.Learned {
	l := g.record(a, lease.Address, by)
	if lease.For < forever {
		l.Until = now.Add(lease.For).UTC().Truncate(time.Second).Add(time.Second)
	}
	return l
}

// grantLease makes a lease wait while a running VM has one for the same address, and answers for it. A guest can ask in
// another's name, and the server then gives it that one's address. A mere claim gives way.
func (g *Ledger) grantLease(a *account, l policy.Learned, now time.Time) {
	err := g.registry.Check(l)
	rival, contested := g.rival(a, l.Address)
	switch {
	case errors.Is(err, errHasIt), hasEnded(l, now):
		delete(a.trials, l.Address)
		return
	case err == nil && contested && rival.By != ByDAD && g.plugged[vmOf(rival)] && g.waitFor(rival, a, l, now):
		return
	case err == nil:
		err = g.hold(a, entry{Learned: l}, now)
	}
	if err != nil {
		g.refuse(a, l.Address, err, now)
		a.trials[l.Address].lease = nil
	}
}

// waitFor reports whether a lease must go on waiting. It calls the holder, who may have lost the address unseen.
func (g *Ledger) waitFor(rival policy.Learned, a *account, l policy.Learned, now time.Time) bool {
	if t := a.trials[l.Address]; t == nil || t.lease == nil {
		g.refuse(a, l.Address, heldBy(rival), now)
		a.trials[l.Address].callHolderAnew(now)
	}
	t := a.trials[l.Address]
	t.lease = &l
	g.busy[a] = true
	holder := g.holders[slot{rival.VLAN, rival.Address}]
	if holder == nil || t.nextCall.IsZero() || t.nextCall.After(now) {
		return true
	}
	switch e := &holder.entries[holder.find(l.Address)]; {
	case t.calls > 0 && !e.silent:
		t.nextCall = time.Time{}
		t.due = now.Add(shortestPause)
	case t.calls < movingProbes:
		e.silent = true
		t.calls++
		t.nextCall = now.Add(probeGap)
		g.outbox = append(g.outbox, rollCall(holder.VM, l.Address))
	default:
		return false
	}
	return true
}

func (t *trial) callHolderAnew(now time.Time) {
	t.calls = 0
	t.nextCall = now
}

func hasEnded(l policy.Learned, now time.Time) bool { return !l.Until.IsZero() && !l.Until.After(now) }
