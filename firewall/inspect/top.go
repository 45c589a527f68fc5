package inspect

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/firewall/sweep"
)

// dropSampleRate is the most dropped packets a second that the switch copies for [Inspector.Top].
const dropSampleRate = 1000

// Top sums up the live connections of one port, or with an empty name of all. What is dropped leaves no
// connection, so it first watches the drops for a time.
func (in Inspector) Top(ctx context.Context, p *policy.Policy, name string, watchFor time.Duration) (*report.Top, error) {
	peers := tally{}
	services := tally{}
	count := func(talk report.Talk) {
		ofPeer := talk
		ofPeer.Service = ""
		peers.add(ofPeer)
		talk.Peer = netip.Addr{}
		talk.PeerPort = ""
		services.add(talk)
	}
	drops, err := in.sampleDrops(ctx, p, name, watchFor)
	if err != nil {
		return nil, err
	}
	warnings, err := in.Talks(ctx, p, name, count)
	if err != nil {
		return nil, err
	}
	describer := newTalkDescriber(p)
	for _, drop := range drops {
		count(describer.ofDrop(drop))
	}
	if float64(len(drops)) >= 0.9*dropSampleRate*watchFor.Seconds() {
		warnings = append(warnings, fmt.Sprintf("more than %d packets a second are dropped, so those are only a sample", dropSampleRate))
	}
	return &report.Top{Peers: peers.busiestFirst(), Services: services.busiestFirst(), Warnings: append([]string{}, warnings...)}, nil
}

func (in Inspector) sampleDrops(ctx context.Context, p *policy.Policy, name string, length time.Duration) ([]report.Drop, error) {
	var mu sync.Mutex
	var drops []report.Drop
	w := in.newWatcher(p, name, dropSampleRate, func(drop report.Drop) {
		mu.Lock()
		defer mu.Unlock()
		drops = append(drops, drop)
	})
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	w.onBegin = func() { time.AfterFunc(length, stop) }
	err := w.run(ctx)
	mu.Lock()
	defer mu.Unlock()
	return slices.Clone(drops), err
}

// Talks visits each live connection of one port, or of all, once for each port at which it is tracked.
func (in Inspector) Talks(ctx context.Context, p *policy.Policy, name string, visit func(report.Talk)) (warnings []string, err error) {
	found, err := in.judgedPorts(ctx, p, slices.DeleteFunc([]string{name}, func(name string) bool { return name == "" }))
	if err != nil {
		return nil, err
	}
	ports := found.inChosenZones()
	judge := sweep.NewJudge(ports)
	describer := newTalkDescriber(p)
	return in.walk(ctx, found.view, ports, func(entry ctmark.Entry) {
		for _, end := range judge.Ends(entry) {
			if alone := []sweep.End{end}; found.hasChosenPort(alone) {
				judgement, _ := judge.Decide(ctx, entry, alone) // A policy always has an answer.
				talk := describer.of(end.Label, end.Direction, sweep.Packet(entry.Tuple))
				talk.Connections = 1
				talk.Bytes = entry.Bytes
				talk.Verdict = string(judgement.Verdict)
				talk.Reason = judgement.Reason
				visit(talk)
			}
		}
	})
}

// A talkDescriber puts packets in the policy's names.
type talkDescriber struct {
	index   *policy.Index
	byLabel map[string]*policy.Port
	holders map[netip.Addr][]*policy.Port
}

func newTalkDescriber(p *policy.Policy) talkDescriber {
	d := talkDescriber{policy.NewIndex(p), map[string]*policy.Port{}, map[netip.Addr][]*policy.Port{}}
	for i := range p.Ports {
		port := &p.Ports[i]
		d.byLabel[port.Label()] = port
		for _, ip := range append(port.OwnIPs(), port.LinkLocal()) {
			d.holders[ip] = append(d.holders[ip], port)
		}
	}
	return d
}

func (d talkDescriber) of(port string, direction policy.Direction, packet policy.Packet) report.Talk {
	talk := report.Talk{Port: port, Direction: direction, Peer: packet.Source, Service: policy.ProtocolName(packet.Protocol)}
	if direction == policy.Egress {
		talk.Peer = packet.Destination
	}
	switch {
	case !talk.Peer.IsValid():
		talk.Service = "not IP"
	case policy.HasPorts(packet.Protocol):
		talk.Service += fmt.Sprint(" ", packet.DestinationPort)
	}
	if i := slices.IndexFunc(d.holders[talk.Peer], d.byLabel[port].SharesNetworkWith); i >= 0 {
		talk.PeerPort = d.holders[talk.Peer][i].Label()
	}
	return talk
}

// ofDrop takes the reason from the switch, and asks the policy only for the words.
func (d talkDescriber) ofDrop(drop report.Drop) report.Talk {
	talk := d.of(drop.Port, drop.Direction, drop.Headers)
	talk.Dropped = 1
	talk.Verdict = string(ctmark.Denied)
	talk.Reason = drop.Reason
	port := d.byLabel[drop.Port]
	if port == nil || !talk.Peer.IsValid() {
		return talk
	}
	verdict := d.index.Judge(port, drop.Direction, drop.Headers)
	agrees := map[string]bool{
		pipeline.NoRule.String(): verdict.NoRule, pipeline.Denied.String(): verdict.Denied,
		pipeline.Blocked.String(): verdict.Blocked, pipeline.Quarantined.String(): verdict.Quarantined,
	}
	if agrees[drop.Reason] {
		talk.Reason = verdict.Reason
	}
	return talk
}

// A tally sums up talks that differ only in their counts and reasons.
type tally map[report.Talk]*talkSum

type talkSum struct {
	report.Talk
	reasons map[string]int
}

func (t tally) add(talk report.Talk) {
	key := report.Talk{Port: talk.Port, Direction: talk.Direction, Peer: talk.Peer, PeerPort: talk.PeerPort, Service: talk.Service, Verdict: talk.Verdict}
	if t[key] == nil {
		t[key] = &talkSum{key, map[string]int{}}
	}
	sum := t[key]
	sum.Connections += talk.Connections
	sum.Bytes += talk.Bytes
	sum.Dropped += talk.Dropped
	sum.reasons[talk.Reason]++
}

func (t tally) busiestFirst() []report.Talk {
	talks := make([]report.Talk, 0, len(t))
	for _, sum := range t {
		sum.Reason = slices.MaxFunc(slices.Sorted(maps.Keys(sum.reasons)), func(a, b string) int { return sum.reasons[a] - sum.reasons[b] })
		talks = append(talks, sum.Talk)
	}
	slices.SortFunc(talks, func(a, b report.Talk) int {
		return cmp.Or(cmp.Compare(b.Connections+b.Dropped, a.Connections+a.Dropped), cmp.Compare(b.Bytes, a.Bytes),
			cmp.Compare(a.Port, b.Port), a.Peer.Compare(b.Peer), cmp.Compare(a.Service, b.Service), cmp.Compare(a.Direction, b.Direction), cmp.Compare(a.Verdict, b.Verdict))
	})
	return talks
}
