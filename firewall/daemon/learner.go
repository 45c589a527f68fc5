package daemon

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/learn"
	"github.com/ovsfw/ovsfw/firewall/overlay"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
)

// A learner takes packets to the ledger, and the ledger's questions to the switch, beside the loop. It wakes
// the loop only when addresses have changed, so a guest that floods it delays no edit.
type learner struct {
	// learnedChanged is for the loop, and claimsChanged for a fleet.
	learnedChanged, claimsChanged wakeup
	log                           *slog.Logger
	crashes                       rate.Sometimes

	mu     sync.Mutex
	ledger *learn.Ledger
	// ports has those of the last commit by where their frames come in, and plugged the MACs of the policy's that have an interface.
	// Both are nil before the first.
	ports   map[inlet]plan.Port
	plugged map[policy.MAC]bool
	// packets is nil while the switch is away.
	packets firewall.Packets
	timer   *time.Timer
}

// An inlet is a VLAN of an interface.
type inlet struct{ ofport, vlan uint16 }

// newLearner begins with what was learned before.
func newLearner(log *slog.Logger, before []policy.Learned) *learner {
	l := &learner{
		learnedChanged: newWakeup(), claimsChanged: newWakeup(), log: log, crashes: rate.Sometimes{Interval: time.Minute},
		ledger: learn.NewLedger(before),
	}
	l.ledger.Refused = func(port string, ip netip.Addr, why error) {
		log.Warn("an address was not learned", "port", port, "address", ip, "reason", why)
	}
	return l
}

// listen hears the bridge's packets until stop is called. Gone is closed if the switch ends that.
func (l *learner) listen(ctx context.Context, packets firewall.Packets) (stop func(), gone <-chan struct{}, err error) {
	stopListening, gone, err := packets.Listen(ctx, pipeline.LearnID, l.hear)
	if err != nil {
		return nil, nil, err
	}
	l.connect(packets)
	return func() {
		l.connect(nil)
		stopListening()
	}, gone, nil
}

func (l *learner) connect(packets firewall.Packets) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.packets = packets
	l.ledger.RestartChecks(time.Now())
}

func (l *learner) hear(packet openflow.PacketIn) {
	event := learn.Parse(packet.Frame, pipeline.IsStray(packet.Registers))
	switch event.Kind {
	case learn.Nothing:
		return
	case learn.Crash:
		l.crashes.Do(func() {
			l.log.Error("a packet crashed its parser, and nothing was learned from it", "ofport", packet.InPort, "panic", event.Panic)
		})
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	sender := l.ports[inlet{packet.InPort, pipeline.VLANOf(packet.Registers)}]
	event.VLAN = policy.VLANOf(pipeline.VLANOf(packet.Registers))
	event.MayRoute = sender.State != plan.Filtered || sender.Policy.Serves.RouterAdvertisements
	switch {
	case sender.State != plan.Filtered:
		event.Origin = learn.FromOutside
	case sender.Policy.MAC == event.MAC:
		event.Origin = learn.FromTheVM
	default:
		event.Origin = learn.FromANeighbour
	}
	l.ledger.Hear(event, time.Now())
	l.advance()
}

// advance needs the lock. Without a switch it waits, since a question that is not sent would pass for unanswered.
func (l *learner) advance() {
	if l.timer != nil {
		l.timer.Stop()
	}
	if l.packets == nil {
		return
	}
	progress := l.ledger.Advance(time.Now())
	if progress.Changed {
		l.announce()
	}
	for _, question := range progress.Questions {
		l.ask(question)
	}
	if !progress.Next.IsZero() {
		l.timer = time.AfterFunc(time.Until(progress.Next), func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.advance()
		})
	}
}

func (l *learner) announce() {
	l.learnedChanged.raise()
	l.claimsChanged.raise()
}

// ask leaves it to the loop to find out that the switch is gone.
func (l *learner) ask(question learn.Question) {
	if !question.ForTheVM {
		_ = l.packets.SendFrame(openflow.ThroughTheFlows, question.OnItsVLAN())
		return
	}
	for at, port := range l.ports {
		switch {
		case port.State != plan.Filtered || vmAt(port) != question.VM:
		case port.Tagging.GetsTags():
			_ = l.packets.SendFrame(at.ofport, question.OnItsVLAN())
		default:
			_ = l.packets.SendFrame(at.ofport, question.Frame)
		}
	}
}

func vmAt(port plan.Port) learn.VM {
	return learn.VM{MAC: port.Policy.MAC, VLAN: policy.VLANOf(port.VLAN)}
}

// follow takes note of a change that is committed.
func (l *learner) follow(c *plan.Change) {
	ports := map[inlet]plan.Port{}
	plugged := map[policy.MAC]bool{}
	vlans := map[string]policy.VLAN{}
	for _, port := range slices.Concat(c.Binding.Ports, c.Binding.Unnamed) {
		if port.Interface != nil {
			ports[inlet{port.Interface.OFPort, port.VLAN}] = port
		}
		if port.Interface != nil && port.Policy != nil {
			vlans[port.Policy.Name] = vmAt(port).VLAN
			plugged[port.Policy.MAC] = true
		}
	}
	delete(plugged, policy.MAC{})
	l.mu.Lock()
	defer l.mu.Unlock()
	before := l.ledger.Learned()
	moved := l.plugged == nil || !maps.Equal(plugged, l.plugged)
	l.ports = ports
	l.plugged = plugged
	if c.Record.IsShared() {
		l.ledger.FollowFleet(c.Record.Policy, vlans, time.Now())
	} else {
		l.ledger.Follow(c.Record.Policy, vlans, time.Now())
	}
	if !slices.EqualFunc(before, l.ledger.Learned(), policy.Learned.Equal) {
		l.announce()
	} else if moved {
		l.claimsChanged.raise()
	}
	l.advance() // A lease may have been waiting for a VM to leave.
}

// carryOut does an order's part: it takes in what a VM has learned on another host, or forgets. It goes on after a refusal.
func (l *learner) carryOut(order overlay.Order) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var refusals []error
	for _, learned := range order.Learned {
		if !learned.Until.IsZero() && learned.Until.Before(time.Now()) {
			continue
		}
		if err := l.ledger.Add(learned, time.Now()); err != nil {
			refusals = append(refusals, fmt.Errorf("%s was not learned: %w", learned.Address, err))
		}
	}
	if order.Forget != nil && l.ledger.Forget(order.Forget.Has, time.Now()) > 0 {
		l.announce()
	}
	l.advance()
	return errors.Join(refusals...)
}

// learned returns the ledger's addresses, and whether it has met a policy yet.
func (l *learner) learned() (all []policy.Learned, following bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ledger.Learned(), l.plugged != nil
}

// describe adds the refused addresses to a status, and warns of each port that sends and has none.
func (l *learner) describe(status *report.Status) {
	l.mu.Lock()
	defer l.mu.Unlock()
	refusals := map[learn.VM][]learn.Refusal{}
	for _, refusal := range l.ledger.Refusals(time.Now()) {
		refusals[refusal.VM] = append(refusals[refusal.VM], refusal)
	}
	for _, port := range slices.SortedFunc(maps.Values(l.ports), func(a, b plan.Port) int { return cmp.Compare(a.ID(), b.ID()) }) {
		if port.State != plan.Filtered {
			continue
		}
		vm := vmAt(port)
		var lacking policy.Family
		for _, refusal := range refusals[vm] {
			status.Refused = append(status.Refused, report.RefusedAddress{
				Port: port.Label(), Address: refusal.Address, Reason: refusal.Reason, LastTried: refusal.Wanted.UTC().Truncate(time.Second),
			})
			if family := policy.FamilyOf(refusal.Address); !refusal.Address.IsLinkLocalUnicast() && !port.Policy.ReachesBeyondItsLink(family) {
				lacking = cmp.Or(lacking, family)
			}
		}
		delete(refusals, vm) // It may have a second interface.
		if lacking != "" && l.ledger.SendsInVain(vm, time.Now()) {
			status.WithoutAddress = append(status.WithoutAddress, port.Label())
			status.Warnings = append(status.Warnings, fmt.Sprintf("port %q sends %s, and %s; see its refused addresses", port.Label(), lacking, report.NoAddress))
		}
	}
}

// Status is the daemon's own view. It costs the switch nothing, and so counts no connections.
func (d *Daemon) Status() *report.Status {
	status := d.status()
	d.learner.describe(status)
	d.courier.describe(status)
	return status
}

// Claims returns the addresses that the plugged ports claim or hold. Before the first commit, that is all that were stored.
func (d *Daemon) Claims() []policy.Learned {
	d.learner.mu.Lock()
	defer d.learner.mu.Unlock()
	plugged := d.learner.plugged
	return slices.DeleteFunc(d.learner.ledger.Learned(), func(l policy.Learned) bool { return plugged != nil && !plugged[l.MAC] })
}

// PluggedMACs returns the MACs of the policy's ports that have an interface here, sorted. It is nil until
// a policy has been committed.
func (d *Daemon) PluggedMACs() []policy.MAC {
	d.learner.mu.Lock()
	defer d.learner.mu.Unlock()
	if d.learner.plugged == nil {
		return nil
	}
	macs := slices.AppendSeq([]policy.MAC{}, maps.Keys(d.learner.plugged))
	slices.SortFunc(macs, func(a, b policy.MAC) int { return bytes.Compare(a[:], b[:]) })
	return macs
}

// ClaimsChanged signals to one receiver that [Daemon.Claims] or [Daemon.PluggedMACs] has changed.
func (d *Daemon) ClaimsChanged() <-chan struct{} { return d.learner.claimsChanged }
