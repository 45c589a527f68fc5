package learn

import (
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
	// A port's addresses change changeBurst times at once, and then once in changeGap. Later changes
	// wait, and go out together: so a guest can cause no stream of commits, and loses nothing by it.
	changeBurst, changeGap = 10, 5 * time.Second
	// A VM can start checkBurst checks at once, and then one in checkGap. That bounds what we send on its behalf.
	checkBurst, checkGap = 16, 500 * time.Millisecond
	// A refused address is checked again after a pause that doubles up to longestPause, if the VM still uses it.
	shortestPause, longestPause = time.Second, 8 * time.Second
	// A VM that takes an address over gets no traffic to answer, so its claim is checked again for failOverTime.
	failOverTime = 30 * time.Second
	// remembered is how long a refusal is shown after the VM has stopped trying.
	remembered = 10 * time.Minute
	// complaintGap spaces out the refusals that are logged of one port.
	complaintGap = time.Minute
)

// A Ledger keeps the addresses that a host's VMs have learned. It is for one goroutine at a time.
type Ledger struct {
	// Refused is told why an address was not learned.
	Refused func(port string, ip netip.Addr, why error)

	registry *Registry
	plugged  map[VM]bool
	accounts map[VM]*account
	holders  map[slot]*account
	// elsewhere has what a fleet has granted on other hosts. It is nil on a single host.
	elsewhere map[slot]policy.Learned
	networks  map[policy.VLAN]*network
	// busy are the accounts with a check, a lease or a change that is waiting.
	busy map[*account]bool
	// outbox is what [Ledger.Advance] will have sent.
	outbox []Question
	// outsideAnswers counts the packets for us that have come from unfiltered ports.
	outsideAnswers int
}

// NewLedger begins with what was learned before. It learns nothing more until [Ledger.Follow].
func NewLedger(before []policy.Learned) *Ledger {
	g := &Ledger{
		Refused:  func(string, netip.Addr, error) {},
		registry: &Registry{},
		accounts: map[VM]*account{},
		holders:  map[slot]*account{},
		networks: map[policy.VLAN]*network{},
		busy:     map[*account]bool{},
	}
	for _, l := range before {
		g.restore(entry{Learned: l})
	}
	return g
}

// restore adds an entry that is in force already, unless the address has a holder.
func (g *Ledger) restore(e entry) {
	if at := (slot{e.VLAN, e.Address}); g.holders[at] == nil {
		a := g.account(vmOf(e.Learned))
		a.entries = append(a.entries, e)
		a.published = append(a.published, e.Learned)
		g.holders[at] = a
	}
}

func (g *Ledger) account(vm VM) *account {
	if g.accounts[vm] == nil {
		g.accounts[vm] = &account{
			VM:      vm,
			trials:  map[netip.Addr]*trial{},
			lost:    map[netip.Addr]time.Time{},
			givenUp: map[netip.Addr]bool{},
			changes: rate.NewLimiter(rate.Every(changeGap), changeBurst),
			checks:  rate.NewLimiter(rate.Every(checkGap), checkBurst),
		}
	}
	return g.accounts[vm]
}

func (g *Ledger) sortedAccounts() []*account {
	return slices.SortedFunc(maps.Values(g.accounts), func(a, b *account) int { return a.compare(b.VM) })
}

// Learned returns every published address, held or dormant, in an order that only a change alters.
func (g *Ledger) Learned() (all []policy.Learned) {
	for _, a := range g.sortedAccounts() {
		all = append(all, a.published...)
	}
	return all
}

// Hear takes note of a packet. Call [Ledger.Advance] next.
func (g *Ledger) Hear(event Event, now time.Time) {
	if event.Origin == FromOutside && event.ForUs {
		g.outsideAnswers++
	}
	switch event.Kind {
	case RouterAdvertisement:
		g.hearRouter(event, now)
		return
	case Answer:
		g.hearAnswer(event, now)
		return
	case Inquiry:
		g.hearInquiry(event)
		return
	}
	vm := VM{event.MAC, event.VLAN}
	isOwn := event.Origin == FromTheVM
	if !g.plugged[vm] || g.registry.learner(vm) == nil || isOwn == (event.Kind == Reply) { // No port gives itself a lease.
		return
	}
	a := g.account(vm)
	switch event.Kind {
	case Request:
		g.hearRequest(a, event, now)
	case Reply:
		g.hearReply(a, event, now)
	case Claim:
		g.want(a, event.Address, now)
		if t := a.trials[event.Address]; t != nil {
			t.claimed = now
			t.dropped = false
		}
	case Stray:
		a.lastSent = now
		g.want(a, event.Address, now)
		if t := a.trials[event.Address]; t != nil {
			t.dropped = true
		}
	}
}

// want starts a check of an address that the VM has claimed or used, unless one is under way or not yet due.
func (g *Ledger) want(a *account, ip netip.Addr, now time.Time) {
	if i := a.find(ip); i >= 0 && g.registry.Check(a.entries[i].Learned) == nil { // The flows have yet to follow.
		a.entries[i].silent = false
		return
	}
	t := a.trials[ip]
	if t != nil {
		t.wanted = now
		if t.lease != nil && t.nextCall.IsZero() && !t.due.After(now) {
			t.callHolderAnew(now)
		}
		if t.isChecking() || t.lease != nil || t.due.After(now) {
			return
		}
	}
	if !isForAVM(ip) || !a.checks.AllowN(now, 1) {
		return
	}
	candidate := g.record(a, ip, ByDAD)
	if ip.Is4() {
		candidate.By = ByDHCP
	}
	err := g.registry.Check(candidate)
	if errors.Is(err, errHasIt) {
		return
	}
	g.beginTrial(a, ip, now)
	if err != nil {
		g.refuse(a, ip, err, now)
	}
}

func (g *Ledger) record(a *account, ip netip.Addr, by string) policy.Learned {
	l := policy.Learned{MAC: a.MAC, Address: ip, By: by, VLAN: a.VLAN}
	l.Apart = g.registry.isFixedOnAnotherVLAN(l)
	return l
}

// beginTrial makes room by forgetting the address that the VM has wanted least lately.
func (g *Ledger) beginTrial(a *account, ip netip.Addr, now time.Time) *trial {
	t := &trial{prober: newProber(), due: now, wanted: now, answersBefore: g.outsideAnswers}
	if earlier := a.trials[ip]; earlier != nil {
		t.refusals = earlier.refusals
		t.dropped = earlier.dropped
		t.earlierRefusal = cmp.Or(earlier.refusal, earlier.earlierRefusal)
	} else if len(a.trials) >= MaxAddresses {
		delete(a.trials, slices.MinFunc(slices.Collect(maps.Keys(a.trials)), func(x, y netip.Addr) int {
			return a.trials[x].wanted.Compare(a.trials[y].wanted)
		}))
	}
	a.trials[ip] = t
	g.busy[a] = true
	return t
}

func (g *Ledger) refuse(a *account, ip netip.Addr, why error, now time.Time) {
	t := a.trials[ip]
	if t == nil {
		t = g.beginTrial(a, ip, now)
	}
	t.refusal = why
	t.due = now.Add(min(shortestPause<<min(t.refusals, 8), longestPause))
	t.refusals++
	if port := g.registry.learner(a.VM); port != nil && now.Sub(a.lastComplained) >= complaintGap {
		a.lastComplained = now
		g.Refused(port.Label(), ip, why)
	}
}

// rival returns the record of another VM that holds an address, on this host or on another.
func (g *Ledger) rival(a *account, ip netip.Addr) (l policy.Learned, found bool) {
	for _, at := range []slot{{a.VLAN, ip}, {policy.UnknownVLAN, ip}} {
		if holder := g.holders[at]; holder != nil {
			l = holder.entries[holder.find(ip)].Learned
		} else {
			l = g.elsewhere[at]
		}
		if l.Address.IsValid() && l.MAC != a.MAC && g.registry.Check(l) == nil {
			return l, true
		}
	}
	return policy.Learned{}, false
}

func heldBy(rival policy.Learned) error {
	return fmt.Errorf("the VM with the MAC %s has it", rival.MAC)
}

var errFull = fmt.Errorf("the port has %d addresses already", MaxAddresses)

// hold gives a VM an address, and takes it from any other. [Ledger.Advance] publishes that.
func (g *Ledger) hold(a *account, e entry, now time.Time) error {
	g.busy[a] = true
	i := a.find(e.Address)
	if i < 0 && len(a.entries) >= MaxAddresses {
		spare := slices.IndexFunc(a.entries, func(old entry) bool { return old.silent || g.registry.Check(old.Learned) != nil })
		if spare < 0 && e.By != ByDAD { // A server's word counts for more than an older one, or a claim.
			spare = slices.IndexFunc(a.entries, func(old entry) bool { return old.By == e.By || old.By == ByDAD })
		}
		if spare < 0 {
			return errFull
		}
		g.take(a, a.entries[spare].Address, now)
	}
	for _, at := range []slot{{a.VLAN, e.Address}, {policy.UnknownVLAN, e.Address}} {
		if other := g.holders[at]; other != nil && other != a {
			g.take(other, e.Address, now)
			other.unpublish(e.Address) // At once, or its own pace would hold up its successor.
		}
	}
	if g.elsewhere == nil { // Nobody else needs to be told.
		e.Displaces = policy.MAC{}
	} else if other, found := g.elsewhere[slot{a.VLAN, e.Address}]; found && other.MAC != a.MAC && g.registry.Check(other) != nil {
		e.Displaces = other.MAC
	}
	if i = a.find(e.Address); i >= 0 {
		e.unannounced = a.entries[i].unannounced
		a.entries[i] = e
	} else {
		e.unannounced = a.trials[e.Address] != nil && a.trials[e.Address].dropped
		a.entries = append(a.entries, e)
	}
	g.holders[slot{a.VLAN, e.Address}] = a
	delete(a.givenUp, e.Address)
	delete(a.trials, e.Address)
	return nil
}

func (a *account) find(ip netip.Addr) int {
	return slices.IndexFunc(a.entries, func(e entry) bool { return e.Address == ip })
}

func (a *account) unpublish(ip netip.Addr) {
	a.published = slices.DeleteFunc(a.published, func(l policy.Learned) bool { return l.Address == ip })
}

// take removes an address from a VM, if it has it.
func (g *Ledger) take(a *account, ip netip.Addr, now time.Time) {
	i := a.find(ip)
	if i < 0 {
		return
	}
	if a.entries[i].By == ByDHCP {
		a.noteLoss(ip, now)
	}
	a.entries = slices.Delete(a.entries, i, i+1)
	g.busy[a] = true
	delete(g.holders, slot{a.VLAN, ip})
	if g.elsewhere != nil && slices.ContainsFunc(a.published, func(l policy.Learned) bool { return l.Address == ip }) {
		a.givenUp[ip] = true
	}
}

// Add takes in an address that the VM had on the host from which it has come, or says why not.
func (g *Ledger) Add(l policy.Learned, now time.Time) error {
	vm := VM{MAC: l.MAC}
	for plugged := range g.plugged {
		if plugged.MAC == l.MAC && (vm.VLAN == policy.UnknownVLAN || plugged.VLAN == l.VLAN) {
			vm = plugged
		}
	}
	a := g.account(vm)
	arrived := g.record(a, l.Address, l.By)
	arrived.Until = l.Until
	if err := g.registry.Check(arrived); errors.Is(err, errHasIt) {
		return nil
	} else if err != nil {
		return err
	}
	if rival, found := g.rival(a, l.Address); found && (l.By == ByDAD || g.plugged[vmOf(rival)]) {
		return heldBy(rival)
	}
	if l.By == ByDAD && a.find(l.Address) >= 0 { // A claim must not outlast the lease.
		return nil
	}
	return g.hold(a, entry{Learned: arrived}, now)
}

// Forget ends the addresses that an admin names, at once, and returns how many there were.
func (g *Ledger) Forget(goes func(policy.Learned) bool, now time.Time) (count int) {
	for _, a := range g.accounts {
		for _, e := range slices.Clone(a.entries) {
			if goes(e.Learned) {
				g.take(a, e.Address, now)
				a.unpublish(e.Address)
				count++
			}
		}
	}
	return count
}

// Refusals returns what the plugged VMs have lately been refused.
func (g *Ledger) Refusals(now time.Time) (refusals []Refusal) {
	for _, a := range g.sortedAccounts() {
		for _, ip := range slices.SortedFunc(maps.Keys(a.trials), netip.Addr.Compare) {
			t := a.trials[ip]
			if why := cmp.Or(t.refusal, t.earlierRefusal); why != nil && g.plugged[a.VM] && (t.lease != nil || now.Sub(t.wanted) < remembered) {
				refusals = append(refusals, Refusal{a.VM, ip, why.Error(), t.wanted})
			}
		}
	}
	return refusals
}

// SendsInVain reports whether a VM has lately sent from an address that it still does not hold.
func (g *Ledger) SendsInVain(vm VM, now time.Time) bool {
	a := g.accounts[vm]
	return a != nil && now.Sub(a.lastSent) < remembered && len(a.trials) > 0
}
