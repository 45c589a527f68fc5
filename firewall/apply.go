package firewall

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/ovsfw/ovsfw/firewall/internal/binding"
	"github.com/ovsfw/ovsfw/firewall/internal/flow"
	"github.com/ovsfw/ovsfw/firewall/internal/pipeline"
	"github.com/ovsfw/ovsfw/firewall/internal/state"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// FlowCount is the size of a bundle, and of the pipeline after it.
type FlowCount struct {
	Added   int `json:"added"`
	Deleted int `json:"deleted"`
	Total   int `json:"total"`
}

func (in *intent) count() FlowCount {
	return FlowCount{len(in.bundle.Add), len(in.bundle.Delete), len(in.flows.Flows)}
}

// Applied is what [Host.Apply] did.
type Applied struct {
	Flows        FlowCount    `json:"flows"`
	MarksCleared int          `json:"marks_cleared"`
	Ports        []PortStatus `json:"ports"`
	Warnings     []string     `json:"warnings"`
}

// lock holds the bridge in two places. Writers with different state directories meet in the
// switch's directory, and that one may be removed when the switch restarts.
func (h *Host) lock(ctx context.Context, holder string) (unlock func(), err error) {
	first, err := lockStateDir(ctx, h.config, holder)
	if err != nil {
		return nil, err
	}
	second, err := lockRunDir(ctx, h.config, holder)
	if err != nil {
		return nil, errors.Join(err, first.Close())
	}
	return func() { _, _ = first.Close(), second.Close() }, nil
}

func lockRunDir(ctx context.Context, config Config, holder string) (*os.File, error) {
	return state.Lock(ctx, filepath.Join(config.RunDir, config.Bridge+".ovsfw.lock"), holder)
}

func lockStateDir(ctx context.Context, config Config, holder string) (*os.File, error) {
	return state.Lock(ctx, filepath.Join(config.StateDir, config.Bridge+".lock"), holder)
}

// Apply brings the bridge to the policy in one bundle, and sweeps. When it returns, packets meet
// the new policy. If the policy or the bundle is refused, the old policy stands.
func (h *Host) Apply(ctx context.Context, p *policy.Policy) (*Applied, error) {
	unlock, err := h.lock(ctx, "fwctl apply")
	if err != nil {
		return nil, err
	}
	defer unlock()
	if err := errors.Join(h.bridge.CatchUp(ctx), h.look(ctx)); err != nil {
		return nil, err
	}
	in, err := h.prepareNew(h.config.record(p), noFaultKnown)
	if err != nil {
		return nil, err
	}
	store := h.config.store()
	storeErr := errors.Join(store.Recover(), in.stage(store, in.record.Encode()))
	if err := h.commit(ctx, in, false); err != nil {
		if !errors.Is(err, errUnconfirmed) {
			store.Discard()
		}
		return nil, err
	}
	if storeErr == nil {
		storeErr = store.Keep()
	}
	applied := &Applied{Flows: in.count(), Ports: in.ports(), Warnings: append(h.warnings(in), in.problems()...)}
	for _, name := range in.becomingUnfiltered() {
		applied.Warnings = append(applied.Warnings, fmt.Sprintf("interface %s is no longer filtered", name))
	}
	if _, err = h.finish(ctx, in, true); err == nil {
		err = h.bridge.Settle(ctx, in.view)
	}
	if err == nil {
		applied.MarksCleared, err = h.tidy(ctx, in)
	}
	if err = errors.Join(err, storeErr); err != nil {
		return nil, fmt.Errorf("the new flows are in, but: %w", err)
	}
	return applied, nil
}

// Remove takes ovsfw's flows, flags, zones and stored policy off the bridge, which then forwards
// unfiltered. It returns the number of flows deleted.
func (h *Host) Remove(ctx context.Context) (int, error) {
	unlock, err := h.lock(ctx, "fwctl remove")
	if err != nil {
		return 0, err
	}
	defer unlock()
	if err := errors.Join(h.bridge.CatchUp(ctx), h.look(ctx)); err != nil {
		return 0, err
	}
	if record, _ := h.config.store().Load(true); record != nil { // The flags outlive flows that were wiped.
		if last, err := h.bind(record); err == nil {
			for number := range last.bound.NoFlood {
				h.held.Managed[number] = true
			}
		}
	}
	// Under an empty policy no port keeps a flag or a zone.
	in, err := h.bind(Config{}.record(&policy.Policy{}))
	if err != nil {
		return 0, err
	}
	in.bound = &binding.Binding{Zones: in.bound.Zones}
	if h.held.Installed { // Otherwise the tables are empty, or another firewall's.
		in.bundle = flow.Diff(h.survey.Held, in.flows)
		if h.survey.CatchAll == nil && !h.survey.Agent && !in.view.HasController {
			in.bundle.Add = append(in.bundle.Add, pipeline.PlainForwarding)
		}
	}
	if err := h.commit(ctx, in, false); err != nil {
		return 0, err
	}
	err = errors.Join(h.config.store().Forget(), h.bridge.Settle(ctx, in.view))
	if err == nil {
		_, err = h.finish(ctx, in, true)
	}
	return len(in.bundle.Delete), err
}
