package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/frame"
	"github.com/ovsfw/ovsfw/firewall/names"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
)

const (
	// DefaultKeepNames is the least time for which a name keeps an address.
	DefaultKeepNames = 5 * time.Minute
	// longestHold is how long an answer waits for its commit. On a busy host that may queue behind another.
	// After 5 s most clients give up on the resolver, and a shut address is better than no answer.
	longestHold = 4 * time.Second
	// copyLag is by how much an answer may overtake the copies that belong to it, on their way through the switch.
	copyLag = 50 * time.Millisecond
	// maxHeld is how many of one port's packets may wait. More are delivered at once.
	maxHeld = 256
	// refusalShown is for how long status tells of an address that was left out.
	refusalShown = 10 * time.Minute
)

// A courier takes the resolvers' answers to the VMs, beside the loop. One with a new address wakes the loop, and waits for
// the commit. Any other goes on at once, so no guest's answers delay another's.
type courier struct {
	// resolvedChanged is for the loop.
	resolvedChanged wakeup
	leastTime       time.Duration

	mu     sync.Mutex
	ledger *names.Ledger
	askers map[pipeline.PortID]*names.Asker
	// latest is the last change that was committed, or nil.
	latest *plan.Change
	// packets is nil while the switch is away.
	packets firewall.Packets
	// held has each port's packets in the order in which they came.
	held map[pipeline.PortID][]*heldReply
	// refusals has the last of each port, by its name.
	refusals map[string]nameRefusal
}

type heldReply struct {
	frame   []byte
	stream  names.Ends
	awaited []names.Key
	// mayBeEarly is set while it waits for a copy: of its question, or of its other fragments.
	mayBeEarly bool
	// isLate is set once it has waited long enough.
	isLate bool
}

type nameRefusal struct {
	why error
	at  time.Time
}

func newCourier(stored []policy.Resolved, leastTime time.Duration) *courier {
	return &courier{
		resolvedChanged: newWakeup(), leastTime: leastTime, ledger: names.NewLedger(stored, leastTime, time.Now()),
		held: map[pipeline.PortID][]*heldReply{}, refusals: map[string]nameRefusal{},
	}
}

func (c *courier) hear(packet openflow.PacketIn) {
	port, isHeld := pipeline.ReadDNS(packet.Registers)
	c.mu.Lock()
	defer c.mu.Unlock()
	switch asker := c.askers[port]; {
	case isHeld && asker == nil: // Its commit is not known here yet.
		c.deliver(port, packet.Frame)
	case isHeld:
		c.hearReply(port, asker, packet.Frame)
	case asker != nil:
		asker.HearCopy(packet.Frame, time.Now())
		c.retryEarlyReplies(port, asker)
	}
}

func (c *courier) hearReply(port pipeline.PortID, asker *names.Asker, data []byte) {
	h := &heldReply{frame: data}
	c.read(h, asker)
	c.held[port] = append(c.held[port], h)
	h.isLate = len(c.held[port]) > maxHeld
	c.release(port)
	if !slices.Contains(c.held[port], h) {
		return
	}
	giveUp := func(onlyIfEarly bool) func() {
		return func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			h.isLate = h.isLate || h.mayBeEarly || !onlyIfEarly
			c.release(port)
		}
	}
	time.AfterFunc(longestHold, giveUp(false))
	if h.mayBeEarly {
		time.AfterFunc(copyLag, giveUp(true))
	}
}

// read finds out what a packet must wait for.
func (c *courier) read(h *heldReply, asker *names.Asker) {
	now := time.Now()
	reply := asker.HearReply(h.frame, now)
	awaited, err := c.ledger.Note(asker, reply, now)
	if err != nil {
		c.refusals[asker.Port] = nameRefusal{err, now}
	}
	if len(awaited) > 0 {
		c.resolvedChanged.raise()
	}
	h.stream = reply.Stream
	h.awaited = awaited
	h.mayBeEarly = reply.LacksFragments || reply.IsUnasked && c.ledger.Concerns(asker, reply)
}

// retryEarlyReplies looks only at the latest few, so that a guest's questions cannot each cost hundreds of readings.
func (c *courier) retryEarlyReplies(port pipeline.PortID, asker *names.Asker) {
	const latest = 8
	for _, h := range c.held[port][max(len(c.held[port])-latest, 0):] {
		if h.mayBeEarly {
			c.read(h, asker)
		}
	}
	c.release(port)
}

// release delivers those of a port's packets that have nothing left to wait for.
func (c *courier) release(port pipeline.PortID) {
	waiting := map[names.Ends]bool{}
	c.held[port] = slices.DeleteFunc(c.held[port], func(h *heldReply) bool {
		if !h.isLate && (h.mayBeEarly || waiting[h.stream] || slices.ContainsFunc(h.awaited, c.ledger.IsPending)) {
			waiting[h.stream] = h.stream != names.Ends{}
			return false
		}
		c.deliver(port, h.frame)
		return true
	})
	if len(c.held[port]) == 0 {
		delete(c.held, port)
	}
}

// deliver leaves it to the loop to find out that the switch is gone.
func (c *courier) deliver(port pipeline.PortID, data []byte) {
	frames := [][]byte{data}
	if c.latest != nil && !c.latest.View.Userspace { // The kernel has joined any fragments, and would not cut them up again.
		frames = frame.InSafeSizes(data)
	}
	for i := 0; i < len(frames) && c.packets != nil; i++ {
		_ = c.packets.SendFrame(port.OFPort(), frames[i])
	}
}

// follow takes note of a change that is committed, and that packets meet if any answer was waiting for it.
func (c *courier) follow(change *plan.Change) {
	askers := map[pipeline.PortID]*names.Asker{}
	c.mu.Lock()
	defer c.mu.Unlock()
	if change.Record.Policy.HasNames() {
		index := policy.NewIndex(change.Record.Policy)
		for _, f := range change.Binding.Layout.Filtered {
			if patterns := index.NamesOf(f.Port); len(patterns) > 0 {
				asker := cmp.Or(c.askers[f.ID()], &names.Asker{})
				asker.Port = f.Port.Name
				asker.Patterns = patterns
				askers[f.ID()] = asker
			}
		}
	}
	c.askers = askers
	c.latest = change
	c.ledger.Enforced(change.Record.Policy.Resolved)
	for port := range c.held {
		c.release(port)
	}
	c.beat()
}

// beat needs the lock.
func (c *courier) beat() {
	if len(c.askers) > 0 && c.packets != nil {
		_ = c.packets.SendFrame(openflow.ThroughTheFlows, pipeline.Heartbeat)
	}
}

func (c *courier) resolved() []policy.Resolved {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ledger.Resolved()
}

func (c *courier) awaitsCommit() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.askers) > 0 && c.ledger.HasPending()
}

// adopt takes in what VMs were told on another host.
func (c *courier) adopt(told []policy.Resolved) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, asker := range c.askers {
		err = errors.Join(err, c.ledger.Adopt(asker, told, time.Now()))
	}
	return err
}

// describe warns of each port that has lately been told an address in vain.
func (c *courier) describe(status *report.Status) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.refusals, func(_ string, r nameRefusal) bool { return time.Since(r.at) > refusalShown })
	for _, port := range slices.Sorted(maps.Keys(c.refusals)) {
		status.Warnings = append(status.Warnings, fmt.Sprintf("port %q cannot reach some addresses of its names, because %v", port, c.refusals[port].why))
	}
}
