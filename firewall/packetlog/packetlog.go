// Package packetlog writes a line for each packet that the pipeline copies for the log, and answers those
// that it rejects. It has connections and a goroutine of its own, so that no commit waits for it.
package packetlog

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/frame"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

const (
	// queueSize is how many packets may wait for a slow disk. More are counted, and left out.
	queueSize = 4096
	// countPause is the least time between two counts of what was left out.
	countPause = time.Second
	// headers is enough of a frame to describe it.
	headers = 512
)

// Config is all that the log needs.
type Config struct {
	// Path is the file. Without one, lines go to Log.
	Path string
	Log  *slog.Logger
	// Latest returns the last change that was committed, or nil.
	Latest func() *plan.Change
	// Report takes a failure to write or, with nil, its end.
	Report func(error)
}

type copied struct {
	pipeline.Judged
	at    time.Time
	frame []byte
}

type logger struct {
	Config
	bridge firewall.Packets
	out    output
	queue  chan copied

	// change is the one that index and ports are for.
	change *plan.Change
	index  *policy.Index
	ports  map[pipeline.PortID]*policy.Port
	// metered has what each meter had dropped at the last count.
	metered map[uint32]uint64

	mu sync.Mutex
	// unwritten counts, by port, the packets that came and have no line.
	unwritten map[pipeline.PortID]uint64
}

// Start works until stop is called. Gone is closed if the switch ends either of its connections.
func Start(ctx context.Context, bridge firewall.Packets, config Config) (stop func(), gone <-chan struct{}, err error) {
	l := &logger{
		Config: config, bridge: bridge, out: output{path: config.Path, log: config.Log},
		queue: make(chan copied, queueSize), unwritten: map[pipeline.PortID]uint64{},
	}
	l.metered, _ = bridge.MeterDrops(ctx) // A switch without meters logs nothing.
	stopLogging, logGone, err := bridge.Listen(ctx, pipeline.LogID, l.enqueue)
	if err != nil {
		return nil, nil, err
	}
	stopRejecting, rejectGone, err := bridge.Listen(ctx, pipeline.RejectID, func(packet openflow.PacketIn) {
		// The way back is the way that it came. An answer that cannot be sent leaves a plain drop.
		if refusal := frame.Read(packet.Frame).Refusal(); refusal != nil {
			_ = bridge.SendFrame(packet.InPort, refusal)
		}
	})
	if err != nil {
		stopLogging()
		return nil, nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { l.run(ctx) })
	eitherGone := make(chan struct{})
	running.Go(func() {
		defer close(eitherGone)
		select {
		case <-logGone:
		case <-rejectGone:
		case <-ctx.Done():
		}
	})
	return func() {
		stopRejecting()
		stopLogging()
		cancel()
		running.Wait()
	}, eitherGone, nil
}

func (l *logger) enqueue(packet openflow.PacketIn) {
	c := copied{pipeline.ReadJudged(packet.Registers), time.Now().UTC(), append([]byte{}, packet.Frame[:min(len(packet.Frame), headers)]...)}
	select {
	case l.queue <- c:
	default:
		l.leaveOut(c.Port)
	}
}

func (l *logger) leaveOut(port pipeline.PortID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unwritten[port]++
}

// run counts only after packets have come, so an idle log costs the switch nothing.
func (l *logger) run(ctx context.Context) {
	defer l.out.close()
	if l.Path != "" {
		l.Report(l.out.open())
	}
	var count <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case first := <-l.queue:
			l.writeLines(first)
			if count == nil {
				count = time.After(countPause)
			}
		case <-count:
			count = nil
			if l.writeGaps(ctx) { // A meter's count comes late, so look again until it stands still.
				count = time.After(countPause)
			}
		}
	}
}

// follow brings the names up to the last commit.
func (l *logger) follow() {
	latest := l.Latest()
	if latest == l.change {
		return
	}
	l.change = latest
	l.index = policy.NewIndex(latest.Record.Policy)
	l.ports = map[pipeline.PortID]*policy.Port{}
	for _, f := range latest.Binding.Layout.Filtered {
		l.ports[f.ID()] = f.Port
	}
}

func (l *logger) writeLines(first copied) {
	batch := []copied{first}
	for range len(l.queue) {
		batch = append(batch, <-l.queue)
	}
	l.follow()
	var lines []any
	for _, c := range batch {
		if port := l.ports[c.Port]; port != nil {
			described := describe(l.index, port, c.Judged, frame.Read(c.frame))
			described.Time = c.at
			lines = append(lines, described)
		} else {
			l.leaveOut(c.Port) // Its commit is not known here yet.
		}
	}
	err := l.out.write(lines)
	l.Report(err)
	for _, c := range batch {
		if err != nil && l.ports[c.Port] != nil {
			l.leaveOut(c.Port)
		}
	}
}

// writeGaps reports whether anything was left out since the last time.
func (l *logger) writeGaps(ctx context.Context) bool {
	metered, err := l.bridge.MeterDrops(ctx)
	if err != nil {
		metered = l.metered
	}
	l.mu.Lock()
	counts := l.unwritten
	l.unwritten = map[pipeline.PortID]uint64{}
	l.mu.Unlock()
	l.follow()
	var gaps []any
	for id, port := range l.ports {
		meter := pipeline.LogMeter(id.OFPort()) // The ports of a trunk share it, and each is told of all that it has dropped.
		now := metered[meter]
		before := l.metered[meter]
		if now < before { // The meter is a new one.
			before = 0
		}
		counts[id] += now - before
		if counts[id] > 0 {
			gaps = append(gaps, gap{time.Now().UTC(), port.Label(), idsOf(port), counts[id]})
		}
	}
	l.metered = metered
	if len(gaps) == 0 {
		return false
	}
	err = l.out.write(gaps)
	l.Report(err)
	if err != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		for number, count := range counts {
			l.unwritten[number] += count
		}
	}
	return true
}
