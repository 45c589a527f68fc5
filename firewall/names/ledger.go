// Package names finds out which addresses the DNS names of a policy have, from the resolvers' answers to the VMs.
// It is pure: the daemon brings the packets and the time. docs/names.md describes the whole.
//
// An [Asker] reads one port's questions and replies, and the [Ledger] keeps what they say. An entry there is
//
//   - pending from the answer that brings it, which the daemon holds back meanwhile;
//   - enforced once a commit has had it. Each further answer then only gives it more time;
//   - overdue when that time has passed. It goes unless a connection has its address.
package names

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// The limits, which docs/names.md states.
const (
	maxPerPort = 2000
	maxPerHost = 100_000
	// A port may bring new entries in so many answers a second, and in newBurst at once. Each costs a commit.
	newRate, newBurst = 20, 200
	longestTTL        = 24 * time.Hour
)

// A Key is an entry's name, with its address or its alias.
type Key struct {
	name    string
	address netip.Addr
	alias   string
}

func keyOf(r policy.Resolved) Key { return Key{r.Name, r.Address, r.Alias} }

// An account is what one port has brought about.
type account struct {
	entries map[Key]bool
	news    *rate.Limiter
}

// Ledger is for one goroutine at a time.
type Ledger struct {
	// leastTime is how long an entry stays whatever its TTL. Clients keep an address for longer than they should.
	leastTime time.Duration
	entries   map[Key]policy.Resolved
	pending   map[Key]bool
	// aliased has, for each alias, the names that lead to it.
	aliased  map[string]map[string]bool
	accounts map[string]*account
	// list is all entries in order, or nil after a change.
	list []policy.Resolved
}

// NewLedger begins with what the flows have. Nobody has seen whether that was asked for again, so it gets the least time.
func NewLedger(stored []policy.Resolved, leastTime time.Duration, now time.Time) *Ledger {
	l := &Ledger{
		leastTime: leastTime, entries: map[Key]policy.Resolved{}, pending: map[Key]bool{},
		aliased: map[string]map[string]bool{}, accounts: map[string]*account{},
	}
	for _, r := range stored {
		if r.Until.Before(now.Add(leastTime)) {
			r.Until = now.Add(leastTime)
		}
		l.put(r)
	}
	return l
}

func (l *Ledger) accountOf(port string) *account {
	if l.accounts[port] == nil {
		l.accounts[port] = &account{map[Key]bool{}, rate.NewLimiter(newRate, newBurst)}
	}
	return l.accounts[port]
}

func (l *Ledger) put(r policy.Resolved) {
	r.Until = r.Until.Add(time.Second - 1).Truncate(time.Second).UTC()
	l.entries[keyOf(r)] = r
	l.accountOf(r.Port).entries[keyOf(r)] = true
	if r.Alias != "" {
		if l.aliased[r.Alias] == nil {
			l.aliased[r.Alias] = map[string]bool{}
		}
		l.aliased[r.Alias][r.Name] = true
	}
	l.list = nil
}

func (l *Ledger) remove(r policy.Resolved) {
	delete(l.entries, keyOf(r))
	delete(l.pending, keyOf(r))
	delete(l.aliased[r.Alias], r.Name)
	if len(l.aliased[r.Alias]) == 0 {
		delete(l.aliased, r.Alias)
	}
	delete(l.accounts[r.Port].entries, keyOf(r))
	if len(l.accounts[r.Port].entries) == 0 {
		delete(l.accounts, r.Port)
	}
	l.list = nil
}

// namesFor returns those of a port's names that an answer is about. A client that has kept an alias asks for that alone.
func (l *Ledger) namesFor(a *Asker, asked string) (names []string) {
	if policy.MatchesName(a.Patterns, asked) {
		return []string{asked}
	}
	const enough = 16 // Any number of names may lead to one alias.
	for name := range l.aliased[asked] {
		if policy.MatchesName(a.Patterns, name) && len(names) < enough {
			names = append(names, name)
		}
	}
	return names
}

// Concerns reports whether a reply would count for a port, if it had been asked for.
func (l *Ledger) Concerns(a *Asker, r Reply) bool {
	return slices.ContainsFunc(r.answers, func(m message) bool { return len(m.facts) > 0 && len(l.namesFor(a, m.name)) > 0 })
}

// Note takes in a reply. It returns the entries that must be enforced before the VM gets it, and why any were left out.
func (l *Ledger) Note(a *Asker, r Reply, now time.Time) (awaited []Key, err error) {
	if r.IsUnasked {
		return nil, nil
	}
	var told []policy.Resolved
	for _, m := range r.answers {
		for _, name := range l.namesFor(a, m.name) {
			for _, f := range m.facts {
				until := now.Add(max(min(f.ttl, longestTTL), l.leastTime))
				told = append(told, policy.Resolved{Name: name, Address: f.address, Alias: f.alias, Until: until, Port: a.Port})
			}
		}
	}
	err = l.add(a.Port, told, now)
	for _, r := range told {
		if l.pending[keyOf(r)] {
			awaited = append(awaited, keyOf(r))
		}
	}
	return awaited, err
}

// Adopt takes in what a port was told on another host, as far as it uses those names here.
func (l *Ledger) Adopt(a *Asker, told []policy.Resolved, now time.Time) error {
	var taken []policy.Resolved
	for _, r := range told {
		if r.IsSound() && r.Port == a.Port && policy.MatchesName(a.Patterns, r.Name) {
			r.Until = now.Add(max(min(r.Until.Sub(now), longestTTL), l.leastTime))
			taken = append(taken, r)
		}
	}
	return l.add(a.Port, taken, now)
}

var (
	errTooFast  = fmt.Errorf("it gets new addresses in more than %d answers a second", newRate)
	errPortFull = fmt.Errorf("it has brought the limit of %d addresses and aliases", maxPerPort)
	errHostFull = errors.New("the host has the limit of 100,000 addresses and aliases")
)

func (l *Ledger) add(port string, told []policy.Resolved, now time.Time) error {
	var news []policy.Resolved
	for _, r := range told {
		switch known, isKnown := l.entries[keyOf(r)]; {
		case !isKnown:
			news = append(news, r)
		case known.Until.Before(r.Until): // With time to spare, so that not every answer has to be stored.
			known.Until = r.Until.Add(l.leastTime)
			l.put(known)
		}
	}
	if len(news) > 0 && !l.accountOf(port).news.AllowN(now, 1) {
		return errTooFast
	}
	for _, r := range news {
		if len(l.accountOf(port).entries) >= maxPerPort && !l.evict(port, now) {
			return errPortFull
		}
		if len(l.entries) >= maxPerHost {
			return errHostFull
		}
		l.put(r)
		if r.Address.IsValid() {
			l.pending[keyOf(r)] = true
		}
	}
	return nil
}

// evict makes room at the cost of an overdue entry, if the port has one. Those stay while conntrack cannot be read.
func (l *Ledger) evict(port string, now time.Time) bool {
	for key := range l.accounts[port].entries {
		if r := l.entries[key]; r.Until.Before(now.Add(-l.leastTime)) {
			l.remove(r)
			return true
		}
	}
	return false
}

// HasPending reports whether any address waits for a commit.
func (l *Ledger) HasPending() bool { return len(l.pending) > 0 }

// IsPending reports whether that one does.
func (l *Ledger) IsPending(key Key) bool { return l.pending[key] }

// Enforced takes note of what a commit has had.
func (l *Ledger) Enforced(committed []policy.Resolved) {
	for i := 0; i < len(committed) && l.HasPending(); i++ {
		delete(l.pending, keyOf(committed[i]))
	}
}

// Resolved returns all entries, in a list that never changes.
func (l *Ledger) Resolved() []policy.Resolved {
	if l.list == nil {
		for _, r := range l.entries {
			l.list = append(l.list, r)
		}
		slices.SortFunc(l.list, func(a, b policy.Resolved) int {
			return cmp.Or(cmp.Compare(a.Name, b.Name), a.Address.Compare(b.Address), cmp.Compare(a.Alias, b.Alias))
		})
	}
	return l.list
}

// Overdue returns the addresses of the entries whose time has passed, each with false. An alias has the zero address.
func (l *Ledger) Overdue(now time.Time) map[netip.Addr]bool {
	overdue := map[netip.Addr]bool{}
	for _, r := range l.entries {
		if !r.Until.After(now) {
			overdue[r.Address] = false
		}
	}
	return overdue
}

// End removes what was overdue at a time. An address that is in use gets the least time again.
func (l *Ledger) End(inUse map[netip.Addr]bool, at time.Time) {
	for _, r := range l.entries {
		switch {
		case r.Until.After(at):
		case inUse[r.Address]:
			r.Until = at.Add(l.leastTime)
			l.put(r)
		default:
			l.remove(r)
		}
	}
}
