package inspect

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"

	"github.com/ovsfw/ovsfw/firewall/bridge"
	"github.com/ovsfw/ovsfw/firewall/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/control"
	"github.com/ovsfw/ovsfw/firewall/frame"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
)

const (
	// watchRenewal leaves time for one renewal of the timed flow to be late.
	watchRenewal = pipeline.WatchSeconds * time.Second * 2 / 5
	watchRetry   = 250 * time.Millisecond
)

// Watch reports the packets dropped at one of p's ports, or with an empty name at any, until ctx
// ends. The datapath itself holds them to a rate in packets a second. Once it has begun, it follows
// the ports and the policy that is enforced, and waits for a switch that is away.
func (in Inspector) Watch(ctx context.Context, p *policy.Policy, name string, rate int, report func(report.Drop)) error {
	return in.newWatcher(p, name, rate, report).run(ctx)
}

func (in Inspector) newWatcher(p *policy.Policy, name string, rate int, report func(report.Drop)) *watcher {
	return &watcher{Inspector: in, policy: p, name: name, rate: rate, report: report, onBegin: func() {}, changed: make(chan struct{}, 1)}
}

func (w *watcher) run(ctx context.Context) error {
	if lease, err := w.findPorts(ctx); err != nil {
		return err
	} else if lease == "" {
		return fmt.Errorf("no filtered port on the bridge is called %q", w.name)
	}
	for ctx.Err() == nil {
		if err := w.watch(ctx); !w.begun && ctx.Err() == nil {
			return err
		}
		select {
		case <-time.After(watchRetry):
		case <-ctx.Done():
		}
	}
	return nil
}

type watcher struct {
	Inspector
	policy *policy.Policy
	name   string
	rate   int
	report func(report.Drop)
	// onBegin is called once, when the switch has the flows that copy packets.
	onBegin func()

	changed chan struct{}
	begun   bool
	// labels has the watched ports. The goroutine that gets the packets reads it.
	labels atomic.Pointer[map[pipeline.PortID]string]
}

// watch lasts as long as one connection to the switch.
func (w *watcher) watch(ctx context.Context) (err error) {
	if w.Bridge, err = bridge.Open(ctx, w.Place.RunDir, w.Place.Bridge, w.wake); err != nil {
		return err
	}
	defer w.Bridge.Close()
	leave, err := w.joinWatchers(ctx)
	if err != nil {
		return err
	}
	defer leave()
	stop, gone, err := w.Bridge.Listen(ctx, pipeline.WatchID, w.handle)
	if err != nil {
		return err
	}
	defer stop()
	for pause := watchRenewal; ; {
		if err := w.renew(ctx); err != nil {
			return err
		}
		if !w.begun {
			w.begun = true
			w.onBegin()
		}
		select {
		case <-w.changed:
			pause = watchRetry // The daemon has yet to take the change into its policy.
		case <-time.After(pause):
			pause = watchRenewal
		case <-gone:
			return errors.New("the connection to ovs-vswitchd is lost")
		case <-ctx.Done():
			return nil
		}
		if last, _ := control.LastGood(ctx, w.Place); last != nil { // Otherwise the ports keep their names.
			w.policy = last.Policy
		}
	}
}

func (w *watcher) wake() {
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

// joinWatchers lets the last watcher to leave delete the meter, and with it the flows of them all.
// Each holds a shared lock, so the one that can have it alone is the last.
func (w *watcher) joinWatchers(ctx context.Context) (leave func(), err error) {
	file, err := os.OpenFile(filepath.Join(w.Place.RunDir, w.Place.Bridge+".ovsfw.watch"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_SH); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() {
		if unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
			_ = w.Bridge.Meter(context.WithoutCancel(ctx), pipeline.WatchID, 0) // If this fails, the timed flow runs out.
		}
		_ = file.Close()
	}, nil
}

func (w *watcher) renew(ctx context.Context) error {
	lease, err := w.findPorts(ctx)
	if err != nil || lease == "" {
		return err
	}
	if err := w.Bridge.Meter(ctx, pipeline.WatchID, w.rate); err != nil {
		return err
	}
	_, err = w.Bridge.OFCtl(ctx, []byte(lease), "add-flows")
	return err
}

// findPorts returns the flows that copy the drops of the watched ports, wherever those are now.
func (w *watcher) findPorts(ctx context.Context) (lease string, err error) {
	c, err := w.bind(ctx, nil, w.policy)
	if err != nil {
		return "", err
	}
	ports := c.Binding.Ports
	if w.name != "" {
		if ports, err = c.Binding.Called(w.name); err != nil && !errors.Is(err, policy.ErrNoSuchPort) { // It may come back.
			return "", err
		}
	}
	labels := map[pipeline.PortID]string{}
	for _, port := range ports {
		if port.State == plan.Filtered {
			labels[port.ID()] = port.Label()
			lease += pipeline.WatchFlow(port.ID()) + "\n"
		}
	}
	w.labels.Store(&labels)
	if w.name == "" {
		return pipeline.WatchFlow(0), nil
	}
	return lease, nil
}

func (w *watcher) handle(packet openflow.PacketIn) {
	number, reason, direction := pipeline.Dropped(packet.Registers)
	label, known := (*w.labels.Load())[number]
	if !known {
		label = fmt.Sprint("ofport ", number.OFPort())
	}
	if known || w.name == "" { // Other watchers' packets come here too.
		f := frame.Read(packet.Frame)
		if direction == policy.Egress {
			reason = reason.ForSent(f.VLAN() != 0)
		}
		text := describeFrame(f, packet.Frame)
		if reason == pipeline.WrongVLAN {
			text += describeTag(f.VLAN())
		}
		w.report(report.Drop{
			Time: time.Now(), Port: label, Direction: direction, Reason: reason.String(), Packet: text, Headers: f.Packet,
		})
	}
}

func describeTag(vlan uint16) string {
	if vlan == 0 {
		return " untagged"
	}
	return fmt.Sprint(" vlan ", vlan)
}

func describeFrame(f frame.Frame, data []byte) string {
	if f.Source.IsValid() {
		return f.String()
	}
	text := "a damaged frame"
	for _, layer := range gopacket.NewPacket(data, layers.LayerTypeEthernet, gopacket.NoCopy).Layers() {
		switch l := layer.(type) {
		case *layers.Ethernet:
			text = fmt.Sprintf("ethertype 0x%04x %s > %s", uint16(l.EthernetType), l.SrcMAC, l.DstMAC)
		case *layers.ARP:
			sender, _ := netip.AddrFromSlice(l.SourceProtAddress)
			target, _ := netip.AddrFromSlice(l.DstProtAddress)
			return fmt.Sprintf("arp %s at %x > %s", sender, l.SourceHwAddress, target)
		}
	}
	return text
}
