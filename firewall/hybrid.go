package firewall

import (
	"context"
	"fmt"
	"slices"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/iptables"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/sweep"
)

// These are the transaction's steps for VMs that Neutron's iptables driver has plugged. Each does nothing without any.
// In both directions the two firewalls overlap, and the one that comes is first told of the running connections.

// iptablesRules is what was read for some plugs.
type iptablesRules struct {
	iptables.Rules
	plugs []string
}

// readIptables looks again if the plugs have changed, or with afresh.
func (e *Enforcer) readIptables(ctx context.Context, view *ovsdb.View, afresh bool) iptables.Rules {
	switch plugs := plan.HybridPlugs(view); {
	case len(plugs) == 0:
		e.iptables = iptablesRules{}
	case afresh || !slices.Equal(plugs, e.iptables.plugs):
		e.iptables = iptablesRules{iptables.Read(ctx), plugs}
	}
	return e.iptables.Rules
}

// adoptConnections serves the userspace datapath. The kernel's looks them up where iptables has them.
func (e *Enforcer) adoptConnections(ctx context.Context, c *plan.Change) error {
	if !c.View.Userspace || !c.TakesOver() {
		return nil
	}
	heirs := map[uint16]pipeline.Filtered{}
	zones := map[uint16]bool{}
	for _, port := range c.Binding.Ports {
		if port.Zone == 0 || !c.Iptables.Filters(port.Interface.Name) {
			continue
		}
		if zone := c.Iptables.Zone(port.Interface.Name); zone != 0 {
			heirs[zone] = pipeline.Filtered{Port: port.Policy, OFPort: port.Interface.OFPort, Zone: port.Zone}
			zones[zone] = true
		}
	}
	if len(heirs) == 0 {
		return nil
	}
	entries := map[uint16][]ctmark.Entry{}
	err := ctmark.Kernel().Walk(ctx, ctmark.Filter{Zones: zones}, func(entry ctmark.Entry) {
		if !entry.Ended {
			entries[entry.Zone] = append(entries[entry.Zone], ctmark.Entry{Tuple: entry.Tuple, Zone: heirs[entry.Zone].Zone})
		}
	})
	for zone, connections := range entries {
		if err == nil {
			err = InsertConnections(ctx, e.bridge, c.View, heirs[zone], connections)
		}
	}
	return err
}

// retireIptables takes the old rules away, once the datapath's cache obeys the new flows.
func (e *Enforcer) retireIptables(ctx context.Context, c *plan.Change) error {
	plugs := c.ServedPlugs()
	if c.Binding.Layout.Aside || !c.Iptables.Hinder(plugs) {
		return nil
	}
	if err := e.bridge.Settle(ctx, c.View); err != nil {
		return err
	}
	e.iptables = iptablesRules{}
	if err := c.Iptables.Retire(ctx, plugs); err != nil {
		return fmt.Errorf("the old iptables rules go on filtering too: %w", err)
	}
	return nil
}

// mayGoBackToIptables is false on a host without hybrid plugs, and on one without iptables.
func mayGoBackToIptables(c *plan.Change) bool {
	return len(c.SuccessorZones) > 0 && c.Iptables.Err == nil
}

// reserveSuccessorZones comes before the bundle of a step aside, whose flows then put each allowed connection there.
func (*Enforcer) reserveSuccessorZones(ctx context.Context, c *plan.Change) error {
	if !mayGoBackToIptables(c) {
		return nil
	}
	zones := map[uint16]bool{}
	for _, zone := range c.SuccessorZones {
		zones[zone] = true
	}
	if err := ctmark.Kernel().Empty(ctx, zones); err != nil {
		return err
	}
	return c.Iptables.PrepareWayBack(ctx, c.SuccessorZones)
}

// unattendedSeconds is how long a connection waits for the iptables driver in userspace, where no packet renews the kernel's entry until then.
const unattendedSeconds = 60 * 60

// bequeathConnections comes after that bundle, for the connections that are idle. It leaves out those that are revoked,
// because iptables lets any connection that it knows go on.
func (e *Enforcer) bequeathConnections(ctx context.Context, c *plan.Change) error {
	if !mayGoBackToIptables(c) {
		return nil
	}
	judge := sweep.NewJudge(sweep.ByPolicy(c.Record.Policy, c.Binding, plan.Holdings{Installed: true}))
	var heirlooms []ctmark.Entry
	err := e.bridge.WalkConnections(ctx, c.View, ctmark.Filter{Zones: judge.Zones()}, func(entry ctmark.Entry) {
		ends := judge.Ends(entry)
		judgement, _ := judge.Decide(ctx, entry, ends) // A policy's verdict cannot fail.
		if entry.Ended || judgement.Verdict == ctmark.Denied || judgement.Verdict == ctmark.Unknown && entry.Marked() {
			return
		}
		if c.View.Userspace {
			entry.Seconds = max(entry.Seconds, unattendedSeconds)
		}
		for _, end := range ends {
			if zone := c.SuccessorZones[end.ID]; zone != 0 {
				heirlooms = append(heirlooms, ctmark.Entry{Tuple: entry.Tuple, Zone: zone, Seconds: entry.Seconds})
			}
		}
	})
	if err != nil {
		return err
	}
	return ctmark.Kernel().Insert(ctx, heirlooms)
}
