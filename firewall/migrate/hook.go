package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// Receive is the one event that is ours and not libvirt's: see [Hook.Detach].
const Receive = "receive"

const (
	// longestMigration bounds the wait for a source that never answers.
	longestMigration = 2 * time.Hour
	// The daemon has usually had the whole migration to filter the new port. A short one may outrun it.
	importTries, importPause = 10, 200 * time.Millisecond
	departurePoll            = 100 * time.Millisecond
)

// The connections travel twice. What goes ahead is in place when the domain resumes. What goes last
// has those that opened meanwhile, and comes a moment after it.
type round string

const (
	ahead round = "ahead"
	last  round = "last"
)

// A lane is a NIC, or one VLAN of a NIC that is a trunk. Each has a file of its own.
type lane struct {
	NIC
	vlan uint16
	// port is what to call it in the policy.
	port string
}

// file has no colons, which some shared file systems refuse.
func (r round) file(l lane) string {
	if l.vlan != 0 {
		return fmt.Sprintf("%s-%x-%d", r, l.MAC.Address[:], l.vlan)
	}
	return fmt.Sprintf("%s-%x", r, l.MAC.Address[:])
}

// lanes returns those of all of a domain's NICs.
func (h Hook) lanes(ctx context.Context, d *Domain) (lanes []lane) {
	for _, nic := range d.NICs {
		bridges, _ := h.bridges(ctx, nic) // The export or the import meets the same failure, and reports it.
		var ofTrunk []lane
		for _, b := range bridges {
			for _, port := range b.policy.Ports {
				if port.MAC == nic.MAC.Address {
					ofTrunk = append(ofTrunk, lane{nic, port.VLAN, port.Name})
				}
			}
		}
		if slices.ContainsFunc(ofTrunk, func(l lane) bool { return l.vlan != 0 }) {
			lanes = append(lanes, ofTrunk...)
		} else {
			lanes = append(lanes, lane{nic, 0, nic.MAC.Address.String()})
		}
	}
	return lanes
}

// Hook carries a domain's connections along when it migrates. docs/migration.md has the order of events.
type Hook struct {
	// Config says where the bridges are, and must have a Log.
	Config firewall.Config
	// Dir is shared by the hosts. If it is empty, that of the domain's disk is taken.
	Dir string
	// Host is this host's name. libvirt migrates only between hosts whose names differ.
	Host string
	// Detach handles the event [Receive] in a process of its own. No hook runs on the destination
	// once the domain has arrived, and libvirt waits for each that does.
	Detach func() error
}

// Handle does what an event of libvirt's qemu hook calls for.
func (h Hook) Handle(ctx context.Context, event string, d *Domain) error {
	box := h.box(d)
	if event == "migrate" {
		return h.expect(ctx, d, box)
	}
	awaitedBy := box.AwaitedBy()
	switch {
	case event == Receive:
		return h.receive(ctx, d, box)
	case awaitedBy == "":
		return nil
	case event == "started" && awaitedBy == h.Host:
		return h.Detach()
	case event == "stopped" && awaitedBy != h.Host:
		h.export(ctx, d, box, last)
		return box.Send() // Even if it is empty, so that the destination stops waiting.
	case (event == "stopped" || event == "release") && awaitedBy == h.Host: // The migration has failed.
		return box.Discard()
	}
	return nil
}

func (h Hook) box(d *Domain) Box {
	return Box{Dir: cmp.Or(h.Dir, d.DiskDir()), VM: d.UUID, Host: h.Host}
}

// SendAhead exports each departing domain's connections as soon as its destination awaits them. It
// returns when no domain is left to serve.
func (h Hook) SendAhead(ctx context.Context, statusDir string) error {
	for waiting := true; waiting && ctx.Err() == nil; {
		waiting = false
		for _, d := range Departing(statusDir) {
			box := h.box(d)
			switch awaitedBy := box.AwaitedBy(); {
			case box.Dir == "", box.SentAhead():
			case awaitedBy == "" || awaitedBy == h.Host:
				waiting = true
			default:
				h.export(ctx, d, box, ahead)
				if err := box.SendAhead(); err != nil {
					return err
				}
				waiting = true // Another may have begun meanwhile, and systemd does not start us twice.
			}
		}
		if waiting {
			time.Sleep(departurePoll)
		}
	}
	return nil
}

// A bridge is one that ovsfw filters without Neutron.
type bridge struct {
	config firewall.Config
	policy *policy.Policy
}

// bridges returns those that a NIC may be on. If the XML names none of them, it may name a VLAN's fake bridge.
func (h Hook) bridges(ctx context.Context, nic NIC) ([]bridge, error) {
	configs, err := firewall.StandaloneBridges(h.Config)
	if i := slices.IndexFunc(configs, func(c firewall.Config) bool { return c.Bridge == nic.Source.Bridge }); i >= 0 {
		configs = configs[i : i+1]
	}
	var bridges []bridge
	for _, config := range configs {
		if p, failure := firewall.LastGood(ctx, config); failure == nil {
			bridges = append(bridges, bridge{config, p})
		} else if !errors.Is(failure, state.ErrNoPolicy) {
			err = errors.Join(err, failure)
		}
	}
	return bridges, err
}

// onItsBridge tries work on each bridge that a NIC may be on, until it succeeds.
func (h Hook) onItsBridge(ctx context.Context, nic NIC, work func(*firewall.Host, *policy.Policy) error) error {
	bridges, failures := h.bridges(ctx, nic)
	for _, b := range bridges {
		host, err := firewall.Open(ctx, b.config)
		if err == nil {
			err = work(host, b.policy)
			host.Close()
		}
		if err == nil {
			return nil
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

func (h Hook) expect(ctx context.Context, d *Domain, box Box) error {
	if bridges, err := h.bridges(ctx, NIC{}); len(bridges) == 0 || len(d.NICs) == 0 {
		return err
	}
	if box.Dir == "" {
		return errors.New("the domain has no disk in a file, so set FWCTL_TRANSIT_DIR to a directory that the hosts share")
	}
	return box.Open()
}

func (h Hook) log(d *Domain, nic NIC, r round) *slog.Logger {
	return h.Config.Log.With("domain", d.Name, "mac", nic.MAC.Address.String(), "round", r)
}

func (h Hook) export(ctx context.Context, d *Domain, box Box, r round) {
	for _, l := range h.lanes(ctx, d) {
		nic := l.NIC
		err := h.onItsBridge(ctx, nic, func(host *firewall.Host, p *policy.Policy) error {
			return box.Write(r.file(l), func(out io.Writer) error {
				count, err := Export(ctx, host.Inspector, p, l.port, out)
				if err == nil {
					h.log(d, nic, r).Info("exported", "connections", count)
				}
				return err
			})
		})
		if err != nil {
			h.log(d, nic, r).Warn("the connections stay behind", "error", err)
		}
	}
}

func (h Hook) receive(ctx context.Context, d *Domain, box Box) error {
	waiting, cancel := context.WithTimeout(ctx, longestMigration)
	defer cancel()
	err := box.Await(waiting, func() { h.importAll(ctx, d, box, ahead) }, func() { h.renewAll(ctx, d, box) })
	if errors.Is(err, ErrWithdrawn) {
		return nil
	}
	if err == nil {
		h.importAll(ctx, d, box, last)
	}
	return errors.Join(err, box.Discard())
}

func (h Hook) importAll(ctx context.Context, d *Domain, box Box, r round) {
	pending := h.lanesWithFiles(ctx, d, box, r)
	for try := 1; len(pending) > 0; try++ {
		if try > 1 {
			time.Sleep(importPause)
		}
		pending = slices.DeleteFunc(pending, func(l lane) (done bool) {
			err := h.importOne(ctx, d, l, box, r)
			if err != nil && try == importTries {
				h.log(d, l.NIC, r).Error("the connections were not imported", "error", err)
			}
			return err == nil || try == importTries
		})
	}
}

func (h Hook) importOne(ctx context.Context, d *Domain, l lane, box Box, r round) error {
	return h.onItsBridge(ctx, l.NIC, func(host *firewall.Host, p *policy.Policy) error {
		return box.Read(r.file(l), func(in io.Reader) error {
			result, err := Import(ctx, host, p, in)
			if err == nil {
				h.log(d, l.NIC, r).Info("imported", "allowed", result.Allowed, "denied", result.Denied, "skipped", result.Skipped)
			}
			return err
		})
	})
}

// renewAll keeps what went ahead from ageing out while the domain's memory is copied, which can take many minutes.
func (h Hook) renewAll(ctx context.Context, d *Domain, box Box) {
	for _, l := range h.lanesWithFiles(ctx, d, box, ahead) {
		err := h.onItsBridge(ctx, l.NIC, func(host *firewall.Host, p *policy.Policy) error {
			return box.Read(ahead.file(l), func(in io.Reader) error { return renew(ctx, host, p, in) })
		})
		if err != nil {
			h.log(d, l.NIC, ahead).Warn("the connections may age out before the domain comes", "error", err)
		}
	}
}

// lanesWithFiles leaves out the NICs that the source did not filter.
func (h Hook) lanesWithFiles(ctx context.Context, d *Domain, box Box, r round) []lane {
	return slices.DeleteFunc(h.lanes(ctx, d), func(l lane) bool { return !box.Has(r.file(l)) })
}
