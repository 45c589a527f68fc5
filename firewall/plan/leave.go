package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/state"
)

const awaitCleanUp = `"fwctl remove --wait 10m" waits until the agent is ready`

// OnTheWayBack returns an error for a bridge that ovsfw has left to Neutron's driver, wholly or in part.
// A stored policy that nobody updates must not take it over again.
func (b Bridge) OnTheWayBack() error {
	const mend = `"fwctl remove" ends the way back`
	switch b.Survey.Charge {
	case SteppedAside:
		return errors.New("ovsfw has stepped aside for Neutron's driver, and follows no change; " + mend)
	case ByNeutron, Shared:
		return errors.New("the bridge has the flows of Neutron's driver, and ovsfw follows no change; " + mend)
	}
	if iptablesIsInCharge(b.View, b.Survey.Holdings, b.Iptables) {
		return errors.New("the VMs are filtered by Neutron's iptables driver, and ovsfw follows no change; " + mend)
	}
	return nil
}

// StepAside returns the change that goes on enforcing a policy, and makes room for Neutron's driver.
func (b Bridge) StepAside(record *state.Record, forIptables bool) (*Change, error) {
	if b.Survey.Replaced != nil || b.Survey.Charge == Shared {
		return nil, errors.New("the bridge has the flows of Neutron's driver already; " + awaitCleanUp)
	}
	if slices.ContainsFunc(record.Policy.WithoutExpiredRules(time.Now()).Blocks, policy.Block.IsQuarantine) {
		return nil, errors.New(`a VM is in quarantine, which Neutron's driver would end; see "fwctl quarantine", and release it first`)
	}
	p := *record.Policy
	p.PassFloods = true // As that driver does. It would not clear the ports' no-flood flags.
	c := b.Bind(record.With(&p))
	if forIptables {
		if err := cmp.Or(c.checkForIptables(), b.Iptables.Err); err != nil {
			return nil, err
		}
	}
	c.Binding.Layout.Aside = true
	c.Binding.Layout.Cookie = asideCookie
	b.giveSuccessorZones(c)
	if _, err := b.compile(c); err != nil {
		return nil, err
	}
	for i, f := range c.Bundle.Add {
		if pipeline.SharesTable(f.Table) {
			c.Bundle.Add[i].Cookie = defaultCookie
		}
	}
	return c, nil
}

// asideCookie is for the flows that the agent must not see. An older one that finds a stale cookie in table 60 deletes
// it from every table, and so would lose the packets that are inside conntrack.
const asideCookie = defaultCookie + 2

// Removal returns the change that takes ovsfw off the bridge, and leaves the flows of Neutron's driver.
// Last is the last good policy, or nil.
func (b Bridge) Removal(last *state.Record) (*Change, error) {
	// Under an empty policy no port keeps a flag or a zone.
	c := b.Bind(&state.Record{Source: state.File, Policy: &policy.Policy{}, LastZone: 1})
	c.Binding = &Binding{Zones: c.Binding.Zones}
	if last != nil {
		bound := b.Bind(last).Binding
		for port := range bound.NoFlood { // The flags outlive flows that were wiped.
			c.noFlood[port] = false
		}
		if err := b.checkSuccessor(bound); err != nil {
			return nil, err
		}
	}
	c.Bundle = flow.Diff(b.Survey.Held, c.Flows)
	if b.Survey.Charge != ByOvsfw {
		// Its agent cleans only the tables that it knows, so the others are left to us.
		c.Bundle.Delete = slices.DeleteFunc(c.Bundle.Delete, func(key flow.Key) bool { return !b.isOurs(key) })
		c.Bundle.Purge = nil
	}
	c.Bundle.Purge = append(c.Bundle.Purge, pipeline.AllTimed()...)
	if b.Survey.Installed && b.Survey.CatchAll == nil && !b.Survey.Agent && !b.View.HasController {
		c.Bundle.Add = append(c.Bundle.Add, pipeline.PlainForwarding)
	}
	return c, nil
}

// isOurs tells our held flows from those of Neutron's driver, which has another cookie in shared tables.
func (b Bridge) isOurs(key flow.Key) bool {
	_, planted := b.Survey.Held.Planted[key]
	return pipeline.IsHelperTable(key.Table) || pipeline.OwnsSharedFlow(key) ||
		b.Survey.Charge == Shared && pipeline.OwnsTable(key.Table) && !planted
}

// checkSuccessor refuses to end a step aside before Neutron's driver has all of the filtered ports.
func (b Bridge) checkSuccessor(bound *Binding) error {
	for _, port := range bound.Ports {
		if port.State != Filtered || b.Survey.Charge != SteppedAside {
			continue
		}
		if _, taken := b.Survey.PredecessorZones[port.Interface.OFPort]; !taken && !b.Iptables.Filters(port.Interface.Name) {
			return fmt.Errorf("port %q has no flows of Neutron's driver yet, and no iptables rules; %s. To leave the bridge unfiltered, apply a policy first",
				port.Label(), awaitCleanUp)
		}
	}
	return nil
}

// SplitBundle sets apart the deletions that must wait until the datapath's cache obeys the rest. The cache holds a
// packet's way to conntrack and its way on from there as two flows, and forgets them one by one. So for a moment
// after the pipeline has moved or left, packets still come out of conntrack in its old tables.
func (c *Change) SplitBundle() (now, later flow.Bundle) {
	now = c.Bundle
	isRemoval := c.Flows.Len() == 0
	wasAside := c.Before.Charge == SteppedAside
	var mustWait func(flow.Key) bool
	switch {
	case c.Before.Charge != ByOvsfw && !wasAside: // Neutron's driver uses the same tables.
		return now, later
	case isRemoval:
		mustWait = func(key flow.Key) bool { return !pipeline.LeadsIn(key) }
	case c.Binding.Layout.Aside != wasAside:
		mustWait = func(key flow.Key) bool { return pipeline.MovesAside(key.Table) }
	default:
		return now, later
	}
	now.Delete = nil
	now.Purge, later.Purge = nil, now.Purge
	for _, key := range c.Bundle.Delete {
		if mustWait(key) {
			later.Delete = append(later.Delete, key)
		} else {
			now.Delete = append(now.Delete, key)
		}
	}
	if later.Len() == 0 {
		return c.Bundle, flow.Bundle{}
	}
	return now, later
}
