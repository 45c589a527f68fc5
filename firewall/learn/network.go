package learn

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

const (
	// mostRouters and mostPrefixes bound what is kept of one VLAN. Servers count as routers do.
	mostRouters, mostPrefixes = 8, 64
	// routerMemory is how long a router that has gone quiet keeps its address from the guests.
	routerMemory = 24 * time.Hour
)

// A network is what the trusted machines of one VLAN have said. None of it is stored, as they can be asked again.
type network struct {
	// routers and servers have when each was last heard, and prefixes when each ends.
	routers  map[netip.Addr]time.Time
	servers  map[Server]time.Time
	prefixes map[netip.Prefix]time.Time
}

func (g *Ledger) network(vlan policy.VLAN) *network {
	if g.networks[vlan] == nil {
		g.networks[vlan] = &network{map[netip.Addr]time.Time{}, map[Server]time.Time{}, map[netip.Prefix]time.Time{}}
	}
	return g.networks[vlan]
}

// makeRoom deletes the entry with the earliest time, if there are so many.
func makeRoom[K comparable](times map[K]time.Time, most int) {
	if len(times) >= most {
		delete(times, slices.MinFunc(slices.Collect(maps.Keys(times)), func(a, b K) int { return times[a].Compare(times[b]) }))
	}
}

func (n *network) noteServer(server Server, now time.Time) {
	delete(n.servers, server)
	makeRoom(n.servers, mostRouters)
	n.servers[server] = now
}

func (n *network) noteRouter(event Event, now time.Time) {
	delete(n.routers, event.Address)
	makeRoom(n.routers, mostRouters)
	n.routers[event.Address] = now
	for _, advertised := range event.Prefixes {
		delete(n.prefixes, advertised.Prefix)
		makeRoom(n.prefixes, mostPrefixes)
		n.prefixes[advertised.Prefix] = now.Add(advertised.For)
	}
}

func (n *network) isRouter(ip netip.Addr, now time.Time) bool {
	heard, known := n.routers[ip]
	return known && now.Sub(heard) < routerMemory
}

func (n *network) liveRouters(now time.Time) []netip.Addr {
	return slices.DeleteFunc(slices.SortedFunc(maps.Keys(n.routers), netip.Addr.Compare), func(ip netip.Addr) bool { return !n.isRouter(ip, now) })
}

// checkNotARouters keeps a router's own address safe while it is down.
func (n *network) checkNotARouters(ip netip.Addr, now time.Time) error {
	if n.isRouter(ip, now) {
		return errors.New("it is a router's")
	}
	return nil
}

func (n *network) hasPrefixOf(ip netip.Addr, now time.Time) bool {
	for prefix, end := range n.prefixes {
		if prefix.Contains(ip) && end.After(now) {
			return true
		}
	}
	return false
}
