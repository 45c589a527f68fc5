package fleet

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/firewall/learn"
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
// What always holds: an address has one owner on each VLAN, a host stops enforcing an address before it withdraws the claim, and a
// host that is out of touch loses none.

const (
	maxClaimsPerHost = 4096
	// parkingTime is how long an address without a lease waits for its VM to turn up on some host.
	parkingTime = time.Hour
)

type claimKey struct {
	host    string
	address netip.Addr
	// suffix is the claim's VLAN, if the host has the address on another one too.
	suffix policy.VLAN
}

// String is the end of the key in etcd.
func (at claimKey) String() string {
	if at.suffix != policy.UnknownVLAN {
		return fmt.Sprintf("%s/%s@%d", at.host, at.address, at.suffix)
	}
	return at.host + "/" + at.address.String()
}

// A claim is one host's word that a VM has an address. Only that host changes it, so it outlasts
// its lease while the host is out of touch, and may have seen a renewal.
type claim struct {
	MAC   policy.MAC `json:"mac"`
	By    string     `json:"by"`
	Until time.Time  `json:"until,omitzero"`
	// VLAN, Apart and Displaces are as in [policy.Learned].
	VLAN      policy.VLAN `json:"vlan,omitempty"`
	Apart     bool        `json:"apart,omitempty"`
	Displaces policy.MAC  `json:"displaces,omitzero"`
	// Since is when the host first wrote it.
	Since time.Time `json:"since"`
	// Parked is when the VM left the host, which keeps the address for it until it turns up elsewhere.
	Parked time.Time `json:"parked,omitzero"`

	claimKey
	// created is etcd's revision, by which all hosts agree on who was first.
	created int64
}

func claimOf(host string, l policy.Learned) claim {
	return claim{
		MAC: l.MAC, By: l.By, Until: l.Until.UTC(), VLAN: l.VLAN, Apart: l.Apart, Displaces: l.Displaces,
		claimKey: claimKey{host: host, address: l.Address},
	}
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
	fitsFamily := c.By == learn.ByDHCP && a.Is4() || (c.By == learn.ByDHCPv6 || c.By == learn.ByDAD) && a.Is6()
	return isUnicast && fitsFamily && !c.MAC.IsZero() && !c.MAC.IsMulticast() && c.VLAN <= policy.Untagged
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
	for now := range next.index() { // An address of which the VLAN has just become known has not ended.
		has[vmAddress{now.mac, policy.UnknownVLAN, now.address}] = has[now]
	}
	maps.DeleteFunc(next.ended, func(had vmAddress, _ bool) bool { return has[had].Address.IsValid() || !next.plugged[had.mac] })
	return next
}

type vmAddress struct {
	mac     policy.MAC
	vlan    policy.VLAN
	address netip.Addr
}

func (c claim) vmAddress() vmAddress { return vmAddress{c.MAC, c.VLAN, c.address} }

func (l daemonView) index() map[vmAddress]policy.Learned {
	index := make(map[vmAddress]policy.Learned, len(l.claims))
	for _, c := range l.claims {
		index[vmAddress{c.MAC, c.VLAN, c.Address}] = c
	}
	return index
}

// grants returns the addresses for one host to enforce, sorted. Only the VM's own host sees its
// renewals, so only there does an address have an end. Elsewhere it stays until that host withdraws it.
func grants(owned ownership, here daemonView) []policy.Learned {
	var granted []policy.Learned
	claimedHere := here.index()
	for _, owner := range owned.all() {
		if here.ended[owner.vmAddress()] {
			continue
		}
		grant := policy.Learned{MAC: owner.MAC, Address: owner.address, By: owner.By, VLAN: owner.VLAN, Apart: owner.Apart}
		if here.plugged[owner.MAC] {
			grant.Until = cmp.Or(claimedHere[owner.vmAddress()].Until, owner.Until).UTC()
		}
		granted = append(granted, grant)
	}
	slices.SortFunc(granted, func(a, b policy.Learned) int {
		return cmp.Or(a.Address.Compare(b.Address), cmp.Compare(a.VLAN, b.VLAN))
	})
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
func editClaims(host string, claims map[claimKey]claim, owned ownership, here daemonView, now time.Time) (edits claimEdits) {
	var wanted ownership
	wanted, edits.waiting = winnable(host, owned, here, now)
	handedOver := handovers(host, claims)
	for at, written := range claims {
		if at.host != host {
			continue
		}
		c := wanted.ownerOf(written)
		wanted[at.address] = slices.DeleteFunc(wanted[at.address], written.contests)
		owner := owned.ownerOf(written)
		switch {
		case owner.MAC != written.MAC && !owner.MAC.IsZero(), !c.MAC.IsZero() && c.MAC != written.MAC:
			edits.withdraw = append(edits.withdraw, at) // A new claim must start at the back of the queue.
		case c.MAC == written.MAC:
			c.claimKey = at
			c.Since = written.Since
			c.Displaces = written.Displaces
			if encode(c) != encode(written) {
				edits.write = append(edits.write, c)
			}
		case owner.MAC.IsZero():
			edits.withdraw = append(edits.withdraw, at)
		case written.Parked.IsZero() && !here.plugged[written.MAC]:
			written.Parked = now.UTC()
			written.Until = owner.Until
			edits.write = append(edits.write, written)
		case written.Parked.IsZero(), handedOver[at], hasEnded(cmp.Or(written.Until, written.Parked.Add(parkingTime)), now):
			edits.withdraw = append(edits.withdraw, at)
		}
	}
	for _, onVLANs := range wanted {
		for i, c := range onVLANs {
			if _, keyIsTaken := claims[c.claimKey]; keyIsTaken || i > 0 {
				c.suffix = c.VLAN
			}
			edits.write = append(edits.write, c)
		}
	}
	return edits
}

// winnable returns those of the daemon's claims that would win, and why the others wait.
func winnable(host string, owned ownership, here daemonView, now time.Time) (wanted ownership, waiting []string) {
	wanted = ownership{}
	count := 0
	for _, learned := range here.claims {
		c := claimOf(host, learned)
		c.Since = now.UTC()
		switch owner := owned.ownerOf(c); {
		case !c.isValid() || !wanted.ownerOf(c).MAC.IsZero():
		case !owner.MAC.IsZero() && owner.MAC != c.MAC && !owner.yieldsTo(c):
			waiting = append(waiting, fmt.Sprintf("%s does not get the address %s, which %s has", c.MAC, c.address, owner.MAC))
		case count == maxClaimsPerHost:
			waiting = append(waiting, fmt.Sprintf("%s does not get the address %s: a host can have %d", c.MAC, c.address, count))
		default:
			if owner.MAC == c.MAC && c.By == owner.By { // The daemon does not know the end of a lease that began elsewhere.
				c.Until = cmp.Or(c.Until, owner.Until)
			}
			wanted.give(c)
			count++
		}
	}
	return wanted, waiting
}

// handovers finds the host's claims that the VM's new host has made too, and that nobody contests.
func handovers(host string, claims map[claimKey]claim) map[claimKey]bool {
	own := ownership{}
	for at, c := range claims {
		if at.host == host {
			own.give(c)
		}
	}
	followed := map[claimKey]bool{}
	contested := map[claimKey]bool{}
	for at, other := range claims {
		switch c := own.ownerOf(other); {
		case c.MAC.IsZero() || at.host == host:
		case other.MAC != c.MAC:
			contested[c.claimKey] = true
		case other.Parked.IsZero():
			followed[c.claimKey] = true
		}
	}
	maps.DeleteFunc(followed, func(at claimKey, _ bool) bool { return contested[at] })
	return followed
}
