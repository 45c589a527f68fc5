package fleet

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A learned address becomes a VM's when etcd says so, and never on one host's word. Each host writes claims under
// its own prefix only, and every host reads them all and finds the same owner, with [owners].
//
// A claim is written when the daemon has learned an address that nobody else owns. It is then in one of these states:
//
//   - Held. Its VM is plugged on the host, which renews it with the lease.
//   - Parked. The VM has left the host. The claim keeps the address for it, until its new host claims it too, or the
//     lease or the parkingTime ends.
//   - Withdrawn, and so deleted. The VM has lost the address, another claim has won, or the new host has taken over.
//
// What always holds: an address has one owner, a host stops enforcing an address before it withdraws the claim, and a
// host that is out of touch loses none.

const (
	maxClaimsPerHost = 4096
	// parkingTime is how long an address without a lease waits for its VM to turn up on some host.
	parkingTime = time.Hour
	// byDAD is the one way of learning that rests on the VM's own word.
	byDAD = "dad"
)

type claimKey struct {
	host    string
	address netip.Addr
}

// A claim is one host's word that a VM has an address. Only that host changes it, so it outlasts
// its lease while the host is out of touch, and may have seen a renewal.
type claim struct {
	MAC   policy.MAC `json:"mac"`
	By    string     `json:"by"`
	Until time.Time  `json:"until,omitzero"`
	// Since is when the host first wrote it.
	Since time.Time `json:"since"`
	// Parked is when the VM left the host, which keeps the address for it until it turns up elsewhere.
	Parked time.Time `json:"parked,omitzero"`

	claimKey
	// created is etcd's revision, by which all hosts agree on who was first.
	created int64
}

func decodeClaim(at claimKey, data []byte) (c claim, valid bool) {
	if len(data) > 1024 || json.Unmarshal(data, &c) != nil {
		return c, false
	}
	c.claimKey = at
	return c, c.isValid()
}

func (c claim) isValid() bool {
	a := c.address
	isUnicast := (a.IsGlobalUnicast() || a.IsLinkLocalUnicast()) && !a.Is4In6() && a.Zone() == ""
	fitsFamily := c.By == "dhcp" && a.Is4() || (c.By == "dhcpv6" || c.By == byDAD) && a.Is6()
	return isUnicast && fitsFamily && !c.MAC.IsZero() && !c.MAC.IsMulticast()
}

// yieldsTo reports whether a DHCP server has given the address away after c's lease had ended.
func (c claim) yieldsTo(rival claim) bool { return rival.By != byDAD && hasEnded(c.Until, rival.Since) }

// owners settles who has each address. It reads no clock, so that all hosts come to the same answer:
// the claim that was created first wins. Claims of several hosts for one VM count as one.
func owners(claims map[claimKey]claim) map[netip.Addr]claim {
	inOrder := slices.SortedFunc(maps.Values(claims), func(a, b claim) int {
		return cmp.Or(cmp.Compare(a.created, b.created), cmp.Compare(a.host, b.host), a.address.Compare(b.address))
	})
	perHost := map[string]int{}
	byAddress := map[netip.Addr][]claim{}
	for _, c := range inOrder {
		perHost[c.host]++
		if perHost[c.host] > maxClaimsPerHost {
			continue
		}
		vms := byAddress[c.address]
		i := slices.IndexFunc(vms, func(earlier claim) bool { return earlier.MAC == c.MAC })
		if i < 0 {
			byAddress[c.address] = append(vms, c)
		} else if !vms[i].Until.IsZero() && (c.Until.IsZero() || c.Until.After(vms[i].Until)) {
			vms[i].Until = c.Until
		}
	}
	owned := make(map[netip.Addr]claim, len(byAddress))
	for address, vms := range byAddress {
		owner := vms[0]
		for _, rival := range vms[1:] {
			if owner.yieldsTo(rival) {
				owner = rival
			}
		}
		owned[address] = owner
	}
	return owned
}

// daemonView is what a host's daemon knows.
type daemonView struct {
	claims  []policy.Learned
	plugged map[policy.MAC]bool
	// ended are the addresses that plugged VMs have lost, and of which etcd may not have heard yet.
	ended map[vmAddress]bool
}

// followedBy returns next, with the addresses that have ended so far.
func (l daemonView) followedBy(next daemonView) daemonView {
	next.ended = map[vmAddress]bool{}
	maps.Copy(next.ended, l.ended)
	for had := range l.index() {
		next.ended[had] = true
	}
	has := next.index()
	maps.DeleteFunc(next.ended, func(had vmAddress, _ bool) bool { return has[had].Address.IsValid() || !next.plugged[had.mac] })
	return next
}

type vmAddress struct {
	mac     policy.MAC
	address netip.Addr
}

func (l daemonView) index() map[vmAddress]policy.Learned {
	index := make(map[vmAddress]policy.Learned, len(l.claims))
	for _, c := range l.claims {
		index[vmAddress{c.MAC, c.Address}] = c
	}
	return index
}

// grants returns the addresses for one host to enforce, sorted. Only the VM's own host sees its
// renewals, so only there does an address have an end. Elsewhere it stays until that host withdraws it.
func grants(owned map[netip.Addr]claim, here daemonView) []policy.Learned {
	var granted []policy.Learned
	claimedHere := here.index()
	for address, owner := range owned {
		if here.ended[vmAddress{owner.MAC, address}] {
			continue
		}
		grant := policy.Learned{MAC: owner.MAC, Address: address, By: owner.By}
		if here.plugged[owner.MAC] {
			grant.Until = cmp.Or(claimedHere[vmAddress{owner.MAC, address}].Until, owner.Until).UTC()
		}
		granted = append(granted, grant)
	}
	slices.SortFunc(granted, func(a, b policy.Learned) int { return a.Address.Compare(b.Address) })
	return granted
}

// claimEdits bring a host's records in line with its daemon.
type claimEdits struct {
	write    []claim
	withdraw []claimKey
	// waiting says which addresses cannot be had.
	waiting []string
}

// editClaims never writes a claim that would lose, and withdraws one that has lost. So no rival lies in
// wait for the moment in which an address passes from one host to the next.
func editClaims(host string, claims map[claimKey]claim, owned map[netip.Addr]claim, here daemonView, now time.Time) (edits claimEdits) {
	wanted := map[netip.Addr]claim{}
	for _, learned := range here.claims {
		c := claim{MAC: learned.MAC, By: learned.By, Until: learned.Until.UTC(), Since: now.UTC(), claimKey: claimKey{host, learned.Address}}
		owner, taken := owned[c.address]
		_, takenHere := wanted[c.address]
		switch {
		case !c.isValid() || takenHere:
		case taken && owner.MAC != c.MAC && !owner.yieldsTo(c):
			edits.waiting = append(edits.waiting, fmt.Sprintf("%s does not get the address %s, which %s has", c.MAC, c.address, owner.MAC))
		case len(wanted) == maxClaimsPerHost:
			edits.waiting = append(edits.waiting, fmt.Sprintf("%s does not get the address %s: a host can have %d", c.MAC, c.address, len(wanted)))
		default:
			if owner.MAC == c.MAC && c.By == owner.By { // The daemon does not know the end of a lease that began elsewhere.
				c.Until = cmp.Or(c.Until, owner.Until)
			}
			wanted[c.address] = c
		}
	}
	handedOver := handovers(host, claims)
	for at, written := range claims {
		if at.host != host {
			continue
		}
		c, isWanted := wanted[at.address]
		delete(wanted, at.address)
		switch {
		case isWanted && c.MAC == written.MAC:
			c.Since = written.Since
			if !c.Until.Equal(written.Until) || c.By != written.By || !written.Parked.IsZero() {
				edits.write = append(edits.write, c)
			}
		case isWanted || owned[at.address].MAC != written.MAC: // Another VM's claim must start at the back of the queue.
			edits.withdraw = append(edits.withdraw, at)
		case written.Parked.IsZero() && !here.plugged[written.MAC]:
			written.Parked = now.UTC()
			written.Until = owned[at.address].Until
			edits.write = append(edits.write, written)
		case written.Parked.IsZero(), handedOver[at.address], hasEnded(cmp.Or(written.Until, written.Parked.Add(parkingTime)), now):
			edits.withdraw = append(edits.withdraw, at)
		}
	}
	edits.write = slices.AppendSeq(edits.write, maps.Values(wanted))
	return edits
}

// handovers finds the host's addresses that the VM's new host has claimed too, and that nobody contests.
func handovers(host string, claims map[claimKey]claim) map[netip.Addr]bool {
	followed := map[netip.Addr]bool{}
	contested := map[netip.Addr]bool{}
	for at, other := range claims {
		own, has := claims[claimKey{host, at.address}]
		switch {
		case !has || at.host == host:
		case other.MAC != own.MAC:
			contested[at.address] = true
		case other.Parked.IsZero():
			followed[at.address] = true
		}
	}
	maps.DeleteFunc(followed, func(address netip.Addr, _ bool) bool { return contested[address] })
	return followed
}
