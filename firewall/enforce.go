package firewall

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/internal/binding"
	"github.com/ovsfw/ovsfw/firewall/internal/bridge"
	"github.com/ovsfw/ovsfw/firewall/internal/flow"
	"github.com/ovsfw/ovsfw/firewall/internal/judge"
	"github.com/ovsfw/ovsfw/firewall/internal/pipeline"
	"github.com/ovsfw/ovsfw/firewall/internal/state"
)

// An intent is a policy worked out for the bridge as it is. It is read-only.
type intent struct {
	record *state.Record
	view   *bridge.View
	held   pipeline.Ports
	bound  *binding.Binding
	flows  flow.Set
	bundle flow.Bundle
}

// look reads the flows that the switch really holds.
func (h *Host) look(ctx context.Context) error {
	dump, err := h.bridge.Dump(ctx, false)
	if err == nil {
		h.adopt(dump)
	}
	return err
}

func (h *Host) adopt(dump []flow.Flow) {
	h.survey = pipeline.NewSurvey(dump)
	h.held = pipeline.PortsOf(h.survey.Held)
}

func (h *Host) bind(record *state.Record) (*intent, error) {
	view, err := h.bridge.View()
	if err != nil {
		return nil, err
	}
	options := binding.Options{
		Neutron: Source(record.Source) != File, CloseNewPorts: record.CloseNewPorts,
		Cookie: cmp.Or(record.Cookie, defaultCookie), FollowAgent: record.Cookie == 0 && Source(record.Source) != Driver,
		FirstZone: record.FirstZone, LastZone: record.LastZone,
	}
	return &intent{record: record, view: view, held: h.held, bound: binding.Bind(record.Policy, view, &h.survey, h.held, options)}, nil
}

// prepare works out the bundle for a valid policy, against what look found.
func (h *Host) prepare(record *state.Record) (*intent, error) {
	in, err := h.bind(record)
	if err != nil {
		return nil, err
	}
	if in.flows, err = pipeline.Compile(record.Policy, in.bound.Layout); err != nil {
		return nil, &PolicyError{[]string{err.Error()}}
	}
	in.bundle = flow.Diff(h.survey.Held, in.flows)
	return in, nil
}

// prepareNew also validates the policy. It refuses a file that has faults other than the known ones.
func (h *Host) prepareNew(record *state.Record, known func(fault string) bool) (*intent, error) {
	if err := record.Policy.Validate(); err != nil {
		return nil, &PolicyError{[]string{err.Error()}}
	}
	in, err := h.prepare(record)
	if err != nil || Source(record.Source) != File {
		return in, err
	}
	if faults := slices.DeleteFunc(slices.Clone(in.bound.Faults), known); len(faults) > 0 {
		return nil, &PolicyError{faults}
	}
	return in, nil
}

func noFaultKnown(string) bool { return false }

// stage stores the policy before its commit. If it cannot, a restart must not undo the change.
func (in *intent) stage(store state.Store, encoded []byte) error {
	err := store.Stage(encoded)
	if err != nil && in.bundle.Len() > 0 {
		store.SetAside()
	}
	return err
}

// commit sends the bundle, with what must come before it. With restoring, the ports have no
// traffic to lose, and are shut off from floods first.
func (h *Host) commit(ctx context.Context, in *intent, restoring bool) error {
	claimed, records := map[uint16]bool{}, map[string]string{}
	for zone, owner := range in.bound.Zones.Claimed {
		claimed[zone], records[binding.ZoneKey(zone)] = true, owner
	}
	for zone, owner := range in.bound.Zones.Renamed {
		records[binding.ZoneKey(zone)] = owner
	}
	if err := h.conntrack(in.view).Empty(ctx, claimed); err != nil {
		return err
	}
	if err := h.bridge.Record(ctx, records, nil); err != nil {
		return err
	}
	// NORMAL must not know a MAC that table 73 is about to forget. The VM may teach it again
	// until the bundle is in, so it is forgotten on both sides of it.
	forgetsMAC := pipeline.ForgetsMAC(in.bundle)
	if forgetsMAC {
		if _, err := h.bridge.ForgetMACs(ctx, in.mislearned()); err != nil {
			return err
		}
	}
	// A port's no-flood flag cannot be part of a bundle. It is cleared before and set after, so
	// that a flooded packet may come twice for a moment, but is never lost.
	flags, err := h.wrongFloodFlags(ctx, in)
	if err != nil {
		return err
	}
	wrong := len(flags)
	maps.DeleteFunc(flags, func(_ uint16, port bridge.PortState) bool { return port.NoFlood && !restoring && h.survey.Forwards })
	h.flagsPending = h.bridge.SetNoFlood(ctx, flags) != nil || len(flags) < wrong // A port may have just left.
	if err := h.bridge.Commit(ctx, in.bundle); isRefusal(err) {
		for number, port := range flags {
			port.NoFlood = !port.NoFlood
			flags[number] = port
		}
		_ = h.bridge.SetNoFlood(ctx, flags) // The refusal is the error to report.
		return err
	} else if err != nil {
		return fmt.Errorf("%w: %w", errUnconfirmed, err)
	}
	if forgetsMAC {
		_, _ = h.bridge.ForgetMACs(ctx, in.mislearned()) // Tidy tries again, and reports a failure.
	}
	h.survey.Held, h.survey.Predecessor = in.flows, false
	h.survey.Forwards = h.survey.Forwards || in.bound.Layout.EntryPriority > 0
	h.held = pipeline.PortsOf(in.flows)
	return nil
}

var errUnconfirmed = errors.New("the switch did not confirm the bundle")

// isRefusal reports whether err is a definite no to a policy, which left the bridge as it was.
func isRefusal(err error) bool {
	return errors.As(err, new(*bridge.RefusedError)) || errors.As(err, new(*PolicyError))
}

// wrongFloodFlags returns the ports whose no-flood flag must change, in their new state.
func (h *Host) wrongFloodFlags(ctx context.Context, in *intent) (map[uint16]bridge.PortState, error) {
	ports, err := h.bridge.Ports(ctx)
	for number, port := range ports {
		want, managed := in.bound.NoFlood[number]
		if port.NoFlood == want || !managed && !in.held.Managed[number] {
			delete(ports, number)
			continue
		}
		port.NoFlood = want
		ports[number] = port
	}
	return ports, err
}

// finish does what must come after the bundle. It reports whether it changed a port's flag.
func (h *Host) finish(ctx context.Context, in *intent, withLimits bool) (flagged bool, err error) {
	if h.flagsPending {
		var flags map[uint16]bridge.PortState
		if flags, err = h.wrongFloodFlags(ctx, in); err == nil {
			flagged, err = len(flags) > 0, h.bridge.SetNoFlood(ctx, flags)
		}
	}
	zones := in.bound.Zones
	if err == nil && withLimits {
		err = h.bridge.LimitZones(ctx, in.view, zones.Limits)
	}
	if err == nil {
		err = h.conntrack(in.view).Empty(ctx, zones.Released)
	}
	if err == nil {
		var keys []string
		for zone := range zones.Released {
			keys = append(keys, binding.ZoneKey(zone))
		}
		err = h.bridge.Record(ctx, nil, keys)
	}
	return flagged, err
}

// tidy follows a commit that has settled: it drops wrongly learned MACs and sweeps. It is safe to
// run beside the next commit.
func (h *Host) tidy(ctx context.Context, in *intent) (cleared int, err error) {
	forgot, err := h.bridge.ForgetMACs(ctx, in.mislearned())
	if forgot && err == nil {
		err = h.bridge.Settle(ctx, in.view)
	}
	if err != nil {
		return 0, err
	}
	j := judge.New(judge.ByPolicy(in.record.Policy, in.bound, pipeline.Ports{Installed: true}))
	results, err := ctmark.Sweep{
		Zones: j.Zones(),
		Judge: func(ctx context.Context, entry ctmark.Entry) (ctmark.Judgement, bool, error) {
			judgement, err := j.Decide(ctx, entry, j.Ends(entry))
			return judgement, judgement.Verdict == ctmark.Allowed, err
		},
	}.Run(ctx, h.conntrack(in.view))
	for _, result := range results {
		if result.Action == ctmark.Cleared {
			cleared++
		}
	}
	return cleared, err
}

// mislearned finds MACs that a filtered port once sent from and may not use now. The pipeline
// does not know them, so NORMAL would deliver their frames to the port unfiltered.
func (in *intent) mislearned() func(port, vlan uint16, mac [6]byte) bool {
	type station struct {
		port, vlan uint16
		mac        [6]byte
	}
	rightful := map[station]bool{}
	for _, f := range in.bound.Layout.Filtered {
		for _, source := range f.Port.Sources() {
			rightful[station{f.OFPort, f.VLAN, source.MAC}] = true
		}
	}
	return func(port, vlan uint16, mac [6]byte) bool {
		_, managed := in.bound.NoFlood[port]
		return managed && !rightful[station{port, vlan, mac}]
	}
}
