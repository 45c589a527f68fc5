package firewall

import (
	"context"
	"fmt"
	"time"

	"github.com/ovsfw/ovsfw/firewall/bridge"
	"github.com/ovsfw/ovsfw/firewall/enforce"
	"github.com/ovsfw/ovsfw/firewall/health"
	"github.com/ovsfw/ovsfw/firewall/inspect"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
)

// Host is a connection to a bridge. It is not safe for concurrent use.
type Host struct {
	config Config
	bridge *bridge.Bridge
}

// Open connects to the bridge, and changes nothing.
func Open(ctx context.Context, config Config) (*Host, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	b, err := bridge.Open(ctx, config.RunDir, config.Bridge, func() {})
	if err != nil {
		return nil, err
	}
	return &Host{config, b}, nil
}

// Close leaves the flows in place.
func (h *Host) Close() { h.bridge.Close() }

// Applied is what [Host.Apply] did.
type Applied struct {
	Flows        FlowCount    `json:"flows"`
	MarksCleared int          `json:"marks_cleared"`
	Ports        []PortStatus `json:"ports"`
	Warnings     []string     `json:"warnings"`
}

// Apply brings the bridge to the policy in one bundle, and sweeps. When it returns, packets meet
// the new policy. If the policy or the bundle is refused, the old policy stands.
func (h *Host) Apply(ctx context.Context, p *policy.Policy) (*Applied, error) {
	return asApplied(enforce.Apply(ctx, h.bridge, h.config.place(), h.config.choices().With(p)))
}

func asApplied(result enforce.Result, cleared int, err error) (*Applied, error) {
	if err != nil {
		return nil, exported(err)
	}
	c := result.Change
	warnings := append(c.Warnings(), c.Problems()...)
	for _, interference := range health.Check(c, result.Ports) {
		warnings = append(warnings, interference.Problem)
	}
	for _, name := range c.Unfiltered() {
		warnings = append(warnings, fmt.Sprintf("interface %s is no longer filtered", name))
	}
	return &Applied{Flows: FlowCount(c.Count()), MarksCleared: cleared, Ports: each(c.Ports(), asPort), Warnings: warnings}, nil
}

// Remove takes ovsfw's flows, flags, zones and stored policy off the bridge, which then forwards
// unfiltered. It returns the number of flows deleted.
func (h *Host) Remove(ctx context.Context) (int, error) {
	return enforce.Remove(ctx, h.bridge, h.config.place())
}

// StepAside goes on enforcing the last good policy from other tables, so that Neutron's driver can
// fill its own without disturbing traffic. That driver is in charge once the agent has cleaned the
// bridge, or after [Host.Remove].
func (h *Host) StepAside(ctx context.Context) error {
	return exported(enforce.StepAside(ctx, h.bridge, h.config.place()))
}

// PortIDs returns the iface-id of each interface on the bridge, sorted.
func (h *Host) PortIDs() ([]string, error) {
	view, err := h.bridge.View()
	if err != nil {
		return nil, err
	}
	return view.PortIDs(), nil
}

func (h *Host) inspector() inspect.Inspector {
	return inspect.Inspector{Bridge: h.bridge, Place: h.config.place(), Choices: h.config.choices()}
}

// Finding is one answer to the question whether ovsfw can run on a host. Its Level is "ok", "warning" if
// something will differ, or "failure" if it must be mended first. Check is a word for what was looked at.
type Finding report.Finding

// Examine looks at the switch, at other owners' flows and at the ports, and changes nothing. With a nil
// policy it supposes that every VM is to be filtered. It also says whether Neutron's agent is there.
func (h *Host) Examine(ctx context.Context, p *policy.Policy) (findings []Finding, besideAgent bool, err error) {
	e, err := h.inspector().Examine(ctx, p)
	if e == nil {
		return nil, false, exported(err)
	}
	return each(e.Findings, func(f report.Finding) Finding { return Finding(f) }), e.BesideAgent, exported(err)
}

// IsSecure reports whether the bridge has fail_mode=secure.
func (h *Host) IsSecure() bool {
	view, err := h.bridge.View()
	return err == nil && view.Secure
}

// Plan is what applying a policy would change.
type Plan struct {
	// Changes are against the last good policy.
	Changes []policy.Change `json:"changes"`
	Flows   FlowCount       `json:"flows"`
	// Cut are the live connections that pass now and would not.
	Cut []Connection `json:"cut_connections"`
	// Unfiltered are the interfaces that are filtered now and would not be.
	Unfiltered []string `json:"unfiltered_ports"`
	Warnings   []string `json:"warnings"`
	// Bundle is input for "ovs-ofctl --bundle add-flows".
	Bundle string `json:"bundle,omitempty"`
}

// Plan says what [Host.Apply] would do, and changes nothing.
func (h *Host) Plan(ctx context.Context, p *policy.Policy) (*Plan, error) {
	plan, err := h.inspector().Plan(ctx, p)
	if plan == nil {
		return nil, exported(err)
	}
	return &Plan{
		Changes: plan.Changes, Flows: FlowCount(plan.Flows), Cut: each(plan.Cut, asConnection),
		Unfiltered: plan.Unfiltered, Warnings: plan.Warnings, Bundle: plan.Bundle,
	}, exported(err)
}

// Sweep clears the invalid mark of each connection that is allowed, and changes nothing else.
// It works under ovsfw's flows and under those of Neutron's driver, and needs no lock or state.
func (h *Host) Sweep(ctx context.Context, options SweepOptions) ([]Connection, error) {
	swept, err := h.inspector().Sweep(ctx, inspect.SweepOptions(options))
	return each(swept, asConnection), exported(err)
}

// Connections lists the live connections of the named ports, or of all, each with the rule of
// the policy that admits it.
func (h *Host) Connections(ctx context.Context, p *policy.Policy, names []string) ([]Connection, error) {
	connections, err := h.inspector().Connections(ctx, p, names)
	return each(connections, asConnection), exported(err)
}

// Compare asks the live flows, whoever wrote them, about each port's connections and about
// packets at the edges of its rules. It changes nothing.
func (h *Host) Compare(ctx context.Context, p *policy.Policy) (differences []Difference, probed int, err error) {
	found, probed, err := h.inspector().Compare(ctx, p)
	return each(found, func(d inspect.Difference) Difference { return Difference(d) }), probed, exported(err)
}

// Watch reports the packets dropped at one of p's ports, or with an empty name at any, until ctx
// ends. The datapath itself holds them to a rate in packets a second. It follows the ports, and the
// policy that is enforced, also through a restart of the switch.
func (h *Host) Watch(ctx context.Context, p *policy.Policy, name string, rate int, report func(Drop)) error {
	return exported(h.inspector().Watch(ctx, p, name, rate, func(drop inspect.Drop) { report(Drop(drop)) }))
}

// Starter returns a policy to begin from, which has each interface whose platform recorded a
// MAC, and learns its addresses. Skipped are the other interfaces.
func (h *Host) Starter() (p *policy.Policy, skipped []string, err error) {
	s, err := h.inspector().Starter(context.Background(), 0, nil)
	if err != nil {
		return nil, nil, err
	}
	return s.Policy, s.Skipped, nil
}

// Propose is [Host.Starter] after listening to the VMs for the MACs and addresses that they use.
// Names may have what to call each MAC's port. The notes say what the policy would cut.
func (h *Host) Propose(ctx context.Context, listen time.Duration, names map[policy.MAC]string) (p *policy.Policy, notes []string, err error) {
	s, err := h.inspector().Starter(ctx, listen, names)
	if err != nil {
		return nil, nil, err
	}
	return s.Policy, s.Notes, nil
}
