package graph

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
)

const (
	// shownPeers are the busiest outside addresses of each direction. The rest share a box.
	shownPeers    = 8
	shownServices = 4
)

// Live draws a host's connections. Each port is in the box of its smallest group, which says most about it.
func Live(p *policy.Policy, talks []report.Talk) *Picture {
	picture := newPicture("Who has connections to whom")
	homes := homesOf(p, picture)
	local := map[string]bool{}
	for _, talk := range talks {
		local[talk.Port] = true
	}
	talks = slices.DeleteFunc(slices.Clone(talks), func(t report.Talk) bool { // Both of its ports track it, so it is here twice.
		return t.Verdict == policy.Drop.String() || t.Direction == policy.Egress && local[t.PeerPort]
	})
	busy := busiestPeers(talks)
	services := map[[2]*Box]map[string]int{}
	members := map[*Box]map[string]bool{}
	var pairs [][2]*Box
	enter := func(box *Box, name string) *Box {
		if members[box] == nil {
			members[box] = map[string]bool{}
		}
		members[box][name] = true
		return box
	}
	for _, talk := range talks {
		var peer *Box
		switch id := string(talk.Direction) + " "; {
		case talk.PeerPort != "":
			peer = enter(homes(talk.PeerPort), talk.PeerPort)
		case busy[peerIn{talk.Peer, talk.Direction}]:
			peer = picture.box(id+talk.Peer.String(), Outside, talk.Peer.String())
		default:
			peer = enter(picture.box(id+"others", Outside, "others"), talk.Peer.String())
		}
		pair := [2]*Box{peer, enter(homes(talk.Port), talk.Port)}
		if talk.Direction == policy.Egress {
			slices.Reverse(pair[:])
		}
		if services[pair] == nil {
			services[pair] = map[string]int{}
			pairs = append(pairs, pair)
		}
		services[pair][talk.Service] += talk.Connections
	}
	for box, names := range members {
		if box.Kind == Outside {
			box.Lines = append(box.Lines, fmt.Sprint("addresses: ", len(names)))
		} else {
			box.Lines = append(box.Lines, describePorts(slices.Collect(maps.Keys(names))))
		}
	}
	for _, pair := range pairs {
		picture.connect(pair[0], pair[1], describeServices(services[pair]), false)
	}
	return picture
}

// homesOf returns a way to find the box of a port, by its label.
func homesOf(p *policy.Policy, picture *Picture) func(label string) *Box {
	index := policy.NewIndex(p)
	sizes := map[string]int{}
	groups := map[string][]string{}
	for _, port := range p.Ports {
		groups[port.Label()] = port.SecurityGroups
		for _, name := range port.SecurityGroups {
			sizes[name]++
		}
	}
	return func(label string) *Box {
		if len(groups[label]) == 0 {
			return picture.box("no group", Ports, "in no group")
		}
		smallest := slices.MinFunc(groups[label], func(a, b string) int { return sizes[a] - sizes[b] })
		return picture.box("group "+smallest, Ports, index.Group(smallest).Label())
	}
}

type peerIn struct {
	peer      netip.Addr
	direction policy.Direction
}

func busiestPeers(talks []report.Talk) map[peerIn]bool {
	counts := map[peerIn]int{}
	for _, talk := range talks {
		if talk.PeerPort == "" {
			counts[peerIn{talk.Peer, talk.Direction}] += talk.Connections
		}
	}
	busy := map[peerIn]bool{}
	taken := map[policy.Direction]int{}
	for _, each := range slices.SortedFunc(maps.Keys(counts), func(a, b peerIn) int { return cmp.Or(counts[b]-counts[a], a.peer.Compare(b.peer)) }) {
		taken[each.direction]++
		busy[each] = taken[each.direction] <= shownPeers
	}
	return busy
}

func describeServices(counts map[string]int) string {
	var texts []string
	for _, service := range slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], strings.Compare(a, b)) }) {
		texts = append(texts, fmt.Sprintf("%s (%d)", service, counts[service]))
	}
	return report.ListSome(shownServices, texts)
}
