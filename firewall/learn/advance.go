package learn

import (
	"cmp"
	"net/netip"
	"slices"
	"time"
)

// Progress is what comes of [Ledger.Advance].
type Progress struct {
	// Changed is set if [Ledger.Learned] has.
	Changed   bool
	Questions []Question
	// Next is when to call it again, or zero.
	Next time.Time
}

func (p *Progress) wakeAt(at time.Time) {
	if p.Next.IsZero() || at.Before(p.Next) {
		p.Next = at
	}
}

// Advance takes each check a step further if that is due, and publishes what each port's pace allows.
func (g *Ledger) Advance(now time.Time) (p Progress) {
	// The earliest check first, so that of two VMs that claim an address, the first gets it.
	for _, w := range g.waitingTrials() {
		switch t := w.account.trials[w.address]; {
		case t == nil:
		case t.lease != nil:
			g.grantLease(w.account, *t.lease, now)
		case t.due.After(now):
		case t.isRetried():
			g.retry(w.account, w.address, t, now)
		case t.isChecking() && w.address.Is4():
			g.askServer(w.account, w.address, t, now)
		case t.isChecking():
			g.checkClaim(w.account, w.address, t, now)
		}
	}
	for a := range g.busy {
		waits := false
		for _, t := range a.trials {
			waits = waits || t.waits()
			if t.isChecking() || t.isRetried() {
				p.wakeAt(t.due)
			} else if t.lease != nil && t.nextCall.After(now) {
				p.wakeAt(t.nextCall)
			}
		}
		switch {
		case slices.EqualFunc(a.entries, a.published, entry.Equal):
			if !waits {
				delete(g.busy, a)
			}
		case a.changes.AllowN(now, 1):
			a.publish()
			p.Changed = true
		default:
			p.wakeAt(now.Add(time.Duration((1-a.changes.TokensAt(now))*float64(changeGap)) + time.Millisecond))
		}
	}
	p.Questions = g.outbox
	g.outbox = nil
	return p
}

// retry checks a contested claim again, as far as the VM's limit allows.
func (g *Ledger) retry(a *account, ip netip.Addr, refused *trial, now time.Time) {
	refused.contested = false
	if a.checks.AllowN(now, 1) {
		t := g.beginTrial(a, ip, now)
		t.wanted = refused.wanted
		g.checkClaim(a, ip, t, now)
	}
}

type waitingTrial struct {
	account *account
	address netip.Addr
	due     time.Time
}

func (g *Ledger) waitingTrials() (waiting []waitingTrial) {
	for a := range g.busy {
		for ip, t := range a.trials {
			if t.waits() {
				waiting = append(waiting, waitingTrial{a, ip, t.due})
			}
		}
	}
	slices.SortFunc(waiting, func(x, y waitingTrial) int {
		return cmp.Or(x.due.Compare(y.due), x.account.compare(y.account.VM), x.address.Compare(y.address))
	})
	return waiting
}

func (a *account) publish() {
	a.published = nil
	for _, e := range a.entries {
		a.published = append(a.published, e.Learned)
	}
}

// RestartChecks is for when questions or answers may have been lost, as when the switch was away.
func (g *Ledger) RestartChecks(now time.Time) {
	for _, w := range g.waitingTrials() {
		if t := w.account.trials[w.address]; t.isChecking() {
			g.beginTrial(w.account, w.address, now)
		} else if t.lease != nil {
			t.callHolderAnew(now)
		}
	}
}
