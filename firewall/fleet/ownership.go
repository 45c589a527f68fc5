package fleet

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/firewall/learn"
)

// migrationTime is for how long a VM that has left its host keeps a lease against another VM's.
const migrationTime = 20 * time.Second

// An ownership has the winning claim to each address on each VLAN. One that names no VLAN counts on all.
type ownership map[netip.Addr][]claim

// ownerOf returns the owner of what c claims. Its MAC is zero if there is none.
func (o ownership) ownerOf(c claim) claim {
	if i := slices.IndexFunc(o[c.address], c.contests); i >= 0 {
		return o[c.address][i]
	}
	return claim{}
}

func (o ownership) give(c claim) {
	o[c.address] = append(slices.DeleteFunc(o[c.address], c.contests), c)
}

func (o ownership) all() []claim { return slices.Concat(slices.Collect(maps.Values(o))...) }

// contests reports whether two claims are to one address on one VLAN.
func (c claim) contests(other claim) bool {
	return c.address == other.address && c.VLAN.MayBe(other.VLAN)
}

// yieldsTo reports whether a later claim beats c. These are the ledger's rules, as far as other hosts can check them.
func (c claim) yieldsTo(rival claim) bool {
	hasLeft := !c.Parked.IsZero() && rival.Since.After(c.Parked.Add(migrationTime))
	return rival.Displaces == c.MAC || rival.By != learn.ByDAD && (c.By == learn.ByDAD || hasLeft || hasEnded(c.Until, rival.Since))
}

// owners settles who has each address. It reads no clock, so that all hosts come to the same answer:
// the claim that was created first wins, unless it yields.
func owners(claims map[claimKey]claim) ownership {
	owned := ownership{}
	for _, vms := range byAddress(claims) {
		for _, c := range vms {
			if !slices.ContainsFunc(owned[c.address], func(owner claim) bool { return owner.contests(c) && !owner.yieldsTo(c) }) {
				owned.give(c)
			}
		}
	}
	return owned
}

// byAddress returns each address's claims, oldest first. Those of several hosts for one VM count as one.
func byAddress(claims map[claimKey]claim) map[netip.Addr][]claim {
	inOrder := slices.SortedFunc(maps.Values(claims), func(a, b claim) int {
		return cmp.Or(cmp.Compare(a.created, b.created), cmp.Compare(a.host, b.host), a.address.Compare(b.address), cmp.Compare(a.VLAN, b.VLAN))
	})
	perHost := map[string]int{}
	all := map[netip.Addr][]claim{}
	for _, c := range inOrder {
		perHost[c.host]++
		if perHost[c.host] > maxClaimsPerHost {
			continue
		}
		vms := all[c.address]
		if i := slices.IndexFunc(vms, func(earlier claim) bool { return earlier.MAC == c.MAC && earlier.contests(c) }); i >= 0 {
			vms[i] = vms[i].joinedBy(c)
		} else {
			all[c.address] = append(vms, c)
		}
	}
	return all
}

// joinedBy adds another host's claim for the same VM.
func (c claim) joinedBy(other claim) claim {
	c.Until = laterOrNever(c.Until, other.Until)
	c.Parked = laterOrNever(c.Parked, other.Parked)
	c.VLAN = cmp.Or(c.VLAN, other.VLAN)
	return c
}

// laterOrNever takes the zero time for never.
func laterOrNever(a, b time.Time) time.Time {
	if !a.IsZero() && (b.IsZero() || b.After(a)) {
		return b
	}
	return a
}
