package firewall

import (
	"context"

	"github.com/ovsfw/ovsfw/firewall/bridge"
	"github.com/ovsfw/ovsfw/firewall/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// Enforcer runs transactions over one connection to a bridge, whose lock its caller holds. It
// remembers what the switch has, so that an edit need not read all flows. It is for one goroutine.
type Enforcer struct {
	// Takeovers is for a daemon to replace with its own, which outlasts the connection.
	Takeovers *Takeovers
	// Tampered is told when another writer has changed our flows on a bridge that takes long to read.
	Tampered func(table uint8)

	bridge Switch
	store  *state.Store

	// survey is nil until the flows have been read. If stale, they may have changed since.
	survey *plan.Survey
	stale  bool
	// unsure is set after a bundle of ours that was too much for the monitor, though all that it told of was ours.
	unsure bool
	// changedSince has the flows that our bundles have changed while a [Comparison] runs, and is nil otherwise.
	changedSince map[flow.Key]bool
	// portsChanged is set when others have touched a port since the last [Enforcer.Observe].
	portsChanged bool
	// settled is set while the datapath's cache is known to obey the flows. At first it is not: the
	// last writer may have died just after its bundle.
	settled bool
	// limits are the zones' limits that are known to be set, or nil.
	limits map[uint16]uint32
	// capacity is nil until the datapath has been asked.
	capacity *bridge.Capacity
	// joinsSmallFragments is set once the datapath has been told to.
	joinsSmallFragments bool
	// meters are those that the switch is known to have, or nil.
	meters map[uint32]openflow.Meter
	// refused has the ports that are closed because the switch would not take their flows.
	refused  map[string]string
	compiled pipeline.Cache
	iptables iptablesRules
	// fallbackOf is the change for which the fallback has been stored.
	fallbackOf *plan.Change
}

// NewEnforcer returns an enforcer that knows nothing yet.
func NewEnforcer(bridge Switch, store *state.Store) *Enforcer {
	return &Enforcer{Takeovers: &Takeovers{}, Tampered: func(uint8) {}, bridge: bridge, store: store, stale: true}
}

// Distrust makes the next transaction check everything against the switch and the disk again.
func (e *Enforcer) Distrust() {
	e.stale = true
	e.limits = nil
	e.meters = nil
	e.refused = nil
	e.capacity = nil
	e.store.Verify()
}

// Observation is the bridge as it is now, with what is news about it.
type Observation struct {
	plan.Bridge
	// Reread is set if the flows had to be read again, and PortsChanged if a port's state changed.
	Reread, PortsChanged bool
}

// Observe brings the enforcer up to date. Between calls it needs [FlowTables.MonitorFlows].
func (e *Enforcer) Observe(ctx context.Context) (Observation, error) {
	if err := e.collectChanges(ctx, flow.Bundle{}); err != nil {
		return Observation{}, err
	}
	e.stale = e.stale || e.unsure
	e.unsure = false
	seen := Observation{Reread: e.stale, PortsChanged: e.portsChanged}
	e.portsChanged = false
	var err error
	seen.Bridge, err = e.readBridge(ctx)
	return seen, err
}

// Behind reports whether the last transaction has met changes by others, which [Enforcer.Observe]
// has yet to look at.
func (e *Enforcer) Behind() bool { return e.stale || e.unsure || e.portsChanged }

// collectChanges takes any change of flows beyond our own bundle for someone else's.
func (e *Enforcer) collectChanges(ctx context.Context, own flow.Bundle) error {
	changes, err := e.bridge.Changes(ctx)
	if err != nil {
		return err
	}
	e.portsChanged = e.portsChanged || changes.Ports
	for _, f := range own.Add {
		changes.Flows[f.Table]--
	}
	for _, key := range own.Delete {
		changes.Flows[key.Table]--
	}
	isOwnOverflow := changes.Overflowed && own.Len() > 0 && e.changedSince == nil
	written := changes.Overflowed && !isOwnOverflow
	for table, byOthers := range changes.Flows {
		written = written || byOthers != 0 && (e.survey == nil || e.survey.Concerns(table))
		if byOthers > 0 && e.isLarge() && e.changeHitOurFlows(ctx, table) {
			e.Tampered(table)
		}
	}
	e.stale = e.stale || written
	e.unsure = e.unsure || isOwnOverflow
	// Even if they have undone it since, the cache may have kept a verdict from meanwhile.
	e.settled = e.settled && !written && !changes.Overflowed
	return nil
}

// changeHitOurFlows is for a table that others have changed. The agent often changes its own flows in a table
// that we share, so that one is read, which is quick.
func (e *Enforcer) changeHitOurFlows(ctx context.Context, table uint8) bool {
	if !pipeline.SharesTable(table) {
		return pipeline.OwnsTable(table)
	}
	dump, err := e.bridge.CountedFlows(ctx, table)
	if err != nil { // Nothing says that they are whole.
		return true
	}
	found := flow.NewSet(dump, e.survey.Held.Cookie)
	for key, actions := range e.survey.Held.All(table) {
		if pipeline.OwnsSharedFlow(key) && found.Flows[key] != actions {
			return true
		}
	}
	return false
}

// readBridge reads the flows only if they are stale.
func (e *Enforcer) readBridge(ctx context.Context) (plan.Bridge, error) {
	wasStale := e.stale
	if e.stale {
		dump, err := e.bridge.Flows(ctx)
		if err != nil {
			return plan.Bridge{}, err
		}
		// Flows go with a meter that is deleted.
		e.survey = plan.NewSurvey(dump)
		e.stale = false
		e.meters = nil
	}
	view, err := e.bridge.View()
	if err != nil {
		return plan.Bridge{}, err
	}
	return plan.Bridge{View: view, Survey: e.survey, Iptables: e.readIptables(ctx, view, wasStale)}, nil
}
