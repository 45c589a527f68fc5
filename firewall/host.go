package firewall

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ovsfw/ovsfw/firewall/bridge"
	"github.com/ovsfw/ovsfw/firewall/control"
	"github.com/ovsfw/ovsfw/firewall/health"
	"github.com/ovsfw/ovsfw/firewall/inspect"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
)

// Host is a connection to a bridge, for a command that runs once. It is not safe for concurrent use.
type Host struct {
	inspect.Inspector
	Config Config
}

// Open connects to the bridge, and changes nothing.
func Open(ctx context.Context, config Config) (*Host, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	b, err := bridge.Open(ctx, config.RunDir, config.Bridge, func() {})
	if err != nil {
		return nil, err
	}
	return &Host{inspect.Inspector{Bridge: b, Place: config.Place(), Choices: config.Choices()}, config}, nil
}

// Close leaves the flows in place.
func (h *Host) Close() { h.Bridge.Close() }

// Apply brings the bridge to the policy in one bundle, and sweeps. When it returns, packets meet
// the new policy. If the policy or the bundle is refused, the old policy stands.
//
// With a time to confirm within, the policy gives way to the one before it unless [Confirm] comes in
// time. A daemon sees to that, and so does [AwaitConfirmation].
func (h *Host) Apply(ctx context.Context, p *policy.Policy, confirmWithin time.Duration) (*report.Applied, error) {
	if confirmWithin > 0 && control.IsRunning(ctx, h.Place) {
		return h.tryUnderDaemon(ctx, p, confirmWithin)
	}
	result, cleared, err := Apply(ctx, h.Bridge, h.Place, h.Choices.With(p), confirmWithin)
	if err != nil {
		return nil, err
	}
	c := result.Change
	warnings := append(c.Warnings(), c.Problems()...)
	for _, interference := range health.Check(c, result.Ports) {
		warnings = append(warnings, interference.Problem)
	}
	for _, name := range c.Unfiltered() {
		warnings = append(warnings, fmt.Sprintf("interface %s is no longer filtered", name))
	}
	return &report.Applied{Flows: c.Count(), MarksCleared: cleared, Ports: c.Ports(), Warnings: warnings}, nil
}

// Remove takes ovsfw's flows, flags, zones and stored policy off the bridge, which then forwards
// unfiltered. It returns the number of flows deleted.
func (h *Host) Remove(ctx context.Context) (int, error) {
	return Remove(ctx, h.Bridge, h.Place)
}

// StepAside goes on enforcing the last good policy from other tables, so that Neutron's driver can
// fill its own without disturbing traffic. That driver is in charge once the agent has cleaned the
// bridge, or after [Host.Remove].
func (h *Host) StepAside(ctx context.Context, forIptables bool) error {
	return StepAside(ctx, h.Bridge, h.Place, forIptables)
}

// AwaitSuccessor waits until the agent has deleted the flows that lead into the pipeline. It does that when its driver has every port.
func (h *Host) AwaitSuccessor(ctx context.Context, longest time.Duration) error {
	const pause = 250 * time.Millisecond
	for start := time.Now(); ; time.Sleep(pause) {
		classifiers, err := h.Bridge.Outline(ctx, pipeline.TableClassify)
		switch {
		case ctx.Err() != nil:
			return errors.New("the wait was interrupted, so ovsfw goes on filtering")
		case err != nil || !plan.NewSurvey(classifiers).Installed:
			return err
		case time.Since(start) > longest:
			return fmt.Errorf("the agent has not cleaned %s in %s, so ovsfw goes on filtering; look at the agent's log", h.Config.Bridge, longest)
		}
	}
}

// PortIDs returns the iface-id of each interface on the bridge, sorted.
func (h *Host) PortIDs() ([]string, error) {
	view, err := h.Bridge.View()
	if err != nil {
		return nil, err
	}
	return view.PortIDs(), nil
}

// IsSecure reports whether the bridge has fail_mode=secure.
func (h *Host) IsSecure() bool {
	view, err := h.Bridge.View()
	return err == nil && view.Secure
}
