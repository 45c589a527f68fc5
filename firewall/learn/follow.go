package learn

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Follow tells the ledger of the policy in force, and of the MACs that are plugged. It forgets what has
// expired, and what that policy does not allow.
func (g *Ledger) Follow(p *policy.Policy, plugged map[policy.MAC]bool, now time.Time) {
	g.registry = NewRegistry(p)
	g.plugged = plugged
	g.elsewhere = nil
	g.forget(func(e entry) bool { return g.isOver(e.Learned, now) })
	g.closeAccounts(func(mac policy.MAC) bool { return g.registry.learners[mac] == nil })
}

// FollowFleet is [Ledger.Follow] for a policy whose source grants the addresses. The ledger then has
// what the VMs that are plugged here claim, and what they were granted and have not given up.
func (g *Ledger) FollowFleet(p *policy.Policy, plugged map[policy.MAC]bool, now time.Time) {
	g.registry = NewRegistry(p)
	g.plugged = plugged
	g.elsewhere = map[netip.Addr]policy.MAC{}
	g.closeAccounts(func(mac policy.MAC) bool { return g.registry.learners[mac] == nil || !plugged[mac] })
	granted := map[netip.Addr]policy.Learned{}
	admitted := g.registry.Admitted(p.Learned)
	for _, l := range admitted {
		granted[l.Address] = l
	}
	g.forget(func(e entry) bool {
		l, isGranted := granted[e.Address]
		outbid := isGranted && l.MAC != e.MAC && e.By == ByDAD
		return g.isOver(e.Learned, now) || outbid || e.borrowed && !l.Equal(e.Learned)
	})
	for _, a := range g.accounts {
		maps.DeleteFunc(a.givenUp, func(ip netip.Addr, _ bool) bool { return granted[ip].MAC != a.mac })
	}
	for _, l := range admitted {
		if !plugged[l.MAC] {
			g.elsewhere[l.Address] = l.MAC
		} else if a := g.account(l.MAC); g.holders[l.Address] == nil && !a.givenUp[l.Address] && len(a.entries) < MaxAddresses {
			a.entries, a.published, g.holders[l.Address] = append(a.entries, entry{Learned: l, borrowed: true}), append(a.published, l), a
		}
	}
}

func (g *Ledger) isOver(l policy.Learned, now time.Time) bool {
	return !l.Until.IsZero() && !l.Until.After(now) || g.registry.Check(l) != nil
}

// forget is not paced, because no guest is the cause.
func (g *Ledger) forget(goes func(entry) bool) {
	for _, a := range g.accounts {
		a.entries = slices.DeleteFunc(a.entries, func(e entry) bool {
			if !goes(e) {
				return false
			}
			delete(g.holders, e.Address)
			a.published = slices.DeleteFunc(a.published, func(l policy.Learned) bool { return l.Address == e.Address })
			return true
		})
	}
}

func (g *Ledger) closeAccounts(goes func(policy.MAC) bool) {
	g.forget(func(e entry) bool { return goes(e.MAC) })
	for mac, a := range g.accounts {
		if !goes(mac) {
			continue
		}
		for ip := range a.claims {
			g.endClaim(a, ip)
		}
		delete(g.accounts, mac)
		delete(g.busy, a)
	}
}
