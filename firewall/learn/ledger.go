package learn

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

const (
	// claimWait is how long a holder has to defend its address. A guest itself waits for a second.
	claimWait = 500 * time.Millisecond
	// lateDefence is for how long after that a holder on a slow link still gets it back.
	lateDefence = 10 * time.Second
	// A port's addresses change changeBurst times at once, and then once in changeGap. Later changes
	// wait, and go out together: so a guest can cause no stream of commits, and loses nothing by it.
	changeBurst, changeGap = 10, 5 * time.Second
	// complaintGap spaces out the refusals that are told of one port.
	complaintGap = time.Minute
	// openRequests is how many of a port's last requests a server may answer.
	openRequests = 16
)

// A Ledger keeps the addresses that a host's VMs have learned. It is for one goroutine at a time.
type Ledger struct {
	// Refused is told why an address was not learned.
	Refused func(port string, ip netip.Addr, why error)

	registry *Registry
	plugged  map[policy.MAC]bool
	// elsewhere has the holders that a fleet knows, and this host does not.
	elsewhere map[netip.Addr]policy.MAC
	accounts  map[policy.MAC]*account
	// holders and claimants index the accounts' entries and claims.
	holders, claimants map[netip.Addr]*account
	// busy are the accounts with a claim or a change that is waiting.
	busy map[*account]bool
}

// An account is one VM's.
type account struct {
	mac policy.MAC
	// entries are in the order in which they came, and published is what [Ledger.Learned] says of them.
	entries   []entry
	published []policy.Learned
	// givenUp are addresses that the VM has lost here, and that a fleet may still list.
	givenUp map[netip.Addr]bool
	// claims has the time at which each is granted.
	claims   map[netip.Addr]time.Time
	requests []request

	pace                   *rate.Limiter
	probed, lastComplained time.Time
}

type entry struct {
	policy.Learned
	// borrowed is set if only the fleet's word stands behind it.
	borrowed bool
	// silent is set from a probe until the VM answers it.
	silent bool
	// safeAt is when a granted claim can no longer be disputed.
	safeAt time.Time
}

type request struct {
	by          string
	transaction uint32
}

// NewLedger begins with what was learned before. It learns nothing more until [Ledger.Follow].
func NewLedger(before []policy.Learned) *Ledger {
	g := &Ledger{
		Refused: func(string, netip.Addr, error) {}, registry: &Registry{}, accounts: map[policy.MAC]*account{},
		holders: map[netip.Addr]*account{}, claimants: map[netip.Addr]*account{}, busy: map[*account]bool{},
	}
	for _, l := range before {
		a := g.account(l.MAC)
		a.entries, a.published, g.holders[l.Address] = append(a.entries, entry{Learned: l}), append(a.published, l), a
	}
	return g
}

func (g *Ledger) account(mac policy.MAC) *account {
	if g.accounts[mac] == nil {
		g.accounts[mac] = &account{
			mac: mac, givenUp: map[netip.Addr]bool{}, claims: map[netip.Addr]time.Time{},
			pace: rate.NewLimiter(rate.Every(changeGap), changeBurst),
		}
	}
	return g.accounts[mac]
}

// Learned returns every published address, in an order that only a change alters.
func (g *Ledger) Learned() (all []policy.Learned) {
	for _, mac := range slices.SortedFunc(maps.Keys(g.accounts), func(a, b policy.MAC) int { return bytes.Compare(a[:], b[:]) }) {
		all = append(all, g.accounts[mac].published...)
	}
	return all
}

// Hear takes note of a packet, whose MAC the caller has checked against the port that it came from or
// goes to. It returns the addresses about which that port is to get a [Probe].
func (g *Ledger) Hear(event Event, now time.Time) (probes []netip.Addr) {
	if event.Kind == Advertisement {
		g.hearAdvertisement(event, now)
	}
	if g.registry.learners[event.MAC] == nil {
		return nil
	}
	a := g.account(event.MAC)
	asked := request{event.By, event.Transaction}
	switch {
	case event.Kind == Claim:
		return g.hearClaim(a, event.Target, now)
	case event.Kind == Request && !slices.Contains(a.requests, asked):
		a.requests = append(a.requests[max(0, len(a.requests)+1-openRequests):], asked)
	case event.Kind == Reply && !slices.Contains(a.requests, asked): // A neighbour has asked in its name.
		return nil
	}
	for _, lease := range event.Leases {
		l := policy.Learned{MAC: a.mac, Address: lease.Address, By: event.By}
		if lease.For < forever {
			l.Until = now.Add(lease.For).UTC().Truncate(time.Second).Add(time.Second)
		}
		if lease.For == 0 {
			g.take(a, lease.Address)
		} else {
			g.complain(a, lease.Address, g.Add(l), now)
		}
	}
	return nil
}

func (g *Ledger) hearAdvertisement(event Event, now time.Time) {
	disputed := func(a *account) { g.complain(a, event.Target, fmt.Errorf("%s says that it has it", event.MAC), now) }
	if a := g.claimants[event.Target]; a != nil && a.mac != event.MAC {
		g.endClaim(a, event.Target)
		disputed(a)
	}
	a := g.holders[event.Target]
	if a == nil {
		return
	}
	if e := &a.entries[a.find(event.Target)]; a.mac == event.MAC {
		e.silent = false
	} else if now.Before(e.safeAt) {
		g.take(a, event.Target)
		disputed(a)
	}
}

func (g *Ledger) hearClaim(a *account, ip netip.Addr, now time.Time) (probes []netip.Addr) {
	if i := a.find(ip); i >= 0 { // It has restarted, or is checking a lease.
		a.entries[i].silent = false
		return nil
	}
	err := g.check(policy.Learned{MAC: a.mac, Address: ip, By: ByDAD})
	switch other := g.claimants[ip]; {
	case other == a:
		return nil
	case err == nil && other != nil:
		err = fmt.Errorf("%s has claimed it first", other.mac)
	case err == nil && len(a.claims) >= MaxAddresses:
		err = errFull
	}
	if err != nil {
		g.complain(a, ip, err, now)
		return nil
	}
	a.claims[ip], g.claimants[ip], g.busy[a] = now.Add(claimWait), a, true
	if len(a.entries)+len(a.claims) <= MaxAddresses || now.Sub(a.probed) < 2*claimWait {
		return nil
	}
	// A claimed address has no end, and the oldest may be the one that matters. So room is made by asking.
	a.probed = now
	for i := range a.entries {
		if e := &a.entries[i]; e.By == ByDAD {
			e.silent = true
			probes = append(probes, e.Address)
		}
	}
	return probes
}

func (g *Ledger) grant(a *account, ip netip.Addr, now time.Time) {
	g.endClaim(a, ip)
	g.complain(a, ip, g.Add(policy.Learned{MAC: a.mac, Address: ip, By: ByDAD}), now)
	if i := a.find(ip); i >= 0 && a.entries[i].By == ByDAD {
		a.entries[i].safeAt = now.Add(lateDefence)
	}
}

func (g *Ledger) endClaim(a *account, ip netip.Addr) {
	delete(a.claims, ip)
	delete(g.claimants, ip)
}

var errFull = fmt.Errorf("the port has %d addresses already", MaxAddresses)

// check lets a server give a stopped VM's address to another. A VM's own claim takes it from nobody.
func (g *Ledger) check(l policy.Learned) error {
	if err := g.registry.Check(l); err != nil {
		return err
	}
	holder := g.elsewhere[l.Address]
	if a := g.holders[l.Address]; a != nil {
		holder = a.mac
	}
	if !holder.IsZero() && holder != l.MAC && (l.By == ByDAD || g.plugged[holder]) {
		return fmt.Errorf("the VM with the MAC %s has learned it", holder)
	}
	return nil
}

// Add grants an address, or says why not. [Ledger.Advance] publishes it.
func (g *Ledger) Add(l policy.Learned) error {
	if err := g.check(l); errors.Is(err, errHasIt) {
		return nil
	} else if err != nil {
		return err
	}
	a := g.account(l.MAC)
	g.busy[a] = true
	if i := a.find(l.Address); i >= 0 {
		if l.By != ByDAD { // A claim must not outlast the lease.
			a.entries[i] = entry{Learned: l}
		}
		return nil
	}
	if len(a.entries) >= MaxAddresses {
		i := slices.IndexFunc(a.entries, func(e entry) bool { return e.silent })
		if i < 0 && l.By != ByDAD { // A server's word counts for more than an older one.
			i = slices.IndexFunc(a.entries, func(e entry) bool { return e.By == l.By })
		}
		if i < 0 {
			return errFull
		}
		g.take(a, a.entries[i].Address)
	}
	if other := g.holders[l.Address]; other != nil {
		g.take(other, l.Address)
	}
	a.entries, g.holders[l.Address] = append(a.entries, entry{Learned: l}), a
	delete(a.givenUp, l.Address)
	return nil
}

func (a *account) find(ip netip.Addr) int {
	return slices.IndexFunc(a.entries, func(e entry) bool { return e.Address == ip })
}

// take removes an address from a VM, if it has it.
func (g *Ledger) take(a *account, ip netip.Addr) {
	i := a.find(ip)
	if i < 0 {
		return
	}
	a.entries = slices.Delete(a.entries, i, i+1)
	g.busy[a] = true
	delete(g.holders, ip)
	if g.elsewhere != nil && slices.ContainsFunc(a.published, func(l policy.Learned) bool { return l.Address == ip }) {
		a.givenUp[ip] = true
	}
}

func (g *Ledger) complain(a *account, ip netip.Addr, why error, now time.Time) {
	if port := g.registry.learners[a.mac]; why != nil && port != nil && !errors.Is(why, errHasIt) && now.Sub(a.lastComplained) >= complaintGap {
		a.lastComplained = now
		g.Refused(port.Label(), ip, why)
	}
}

// Advance grants the claims that nobody has disputed, and publishes what each port's pace allows. It
// reports whether [Ledger.Learned] has changed, and when to call it again, or zero.
func (g *Ledger) Advance(now time.Time) (changed bool, next time.Time) {
	soonest := func(at time.Time) {
		if next.IsZero() || at.Before(next) {
			next = at
		}
	}
	for a := range g.busy {
		byTime := func(x, y netip.Addr) int { return cmp.Or(a.claims[x].Compare(a.claims[y]), x.Compare(y)) }
		for _, ip := range slices.SortedFunc(maps.Keys(a.claims), byTime) {
			due := a.claims[ip]
			if answered := a.probed.Add(claimWait); answered.After(due) && answered.Sub(due) < claimWait { // A probe is under way.
				due = answered
			}
			if due.After(now) {
				soonest(due)
				continue
			}
			g.grant(a, ip, now)
		}
		switch {
		case slices.EqualFunc(a.entries, a.published, func(e entry, l policy.Learned) bool { return e.Equal(l) }):
			if len(a.claims) == 0 {
				delete(g.busy, a)
			}
		case a.pace.AllowN(now, 1):
			a.publish()
			changed = true
		default:
			soonest(now.Add(time.Duration((1-a.pace.TokensAt(now))*float64(changeGap)) + time.Millisecond))
		}
	}
	return changed, next
}

func (a *account) publish() {
	a.published = nil
	for _, e := range a.entries {
		a.published = append(a.published, e.Learned)
	}
}
