package inspect

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/bridge"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/control"
	"github.com/ovsfw/ovsfw/firewall/health"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
)

// Examination says whether ovsfw can run on a bridge, and what will differ.
type Examination struct {
	Findings []report.Finding
	// BesideAgent is set if Neutron's agent manages the bridge.
	BesideAgent bool
}

func (e *Examination) add(check, level, mend, format string, args ...any) {
	e.Findings = append(e.Findings, report.Finding{Check: check, Level: level, Message: fmt.Sprintf(format, args...), Mend: mend})
}

// Examine changes nothing. Without a policy it supposes that every VM is to be filtered.
func (in Inspector) Examine(ctx context.Context, p *policy.Policy) (*Examination, error) {
	found, err := in.read(ctx)
	if err != nil {
		return nil, err
	}
	e := &Examination{BesideAgent: found.Survey.Agent}
	if err := in.examineSwitch(ctx, found.View, e); err != nil {
		return nil, err
	}
	supposed := p == nil
	if supposed {
		p = everyVM(found)
	} else if err := plan.Validate(p); err != nil {
		return nil, err
	}
	last, _ := control.LastGood(ctx, in.Place) // Without it, only learned addresses and blocks are left out.
	c, err := found.Prepare(in.asOffered(p, last, found.View))
	if err != nil {
		return nil, err
	}
	ports, err := in.Bridge.Ports(ctx)
	if err != nil {
		return nil, err
	}
	e.examineFlows(c, health.Check(c, ports))
	if strays := len(found.Survey.Held.Flows); strays > 0 && found.Survey.Charge == plan.NoFirewall && !found.Survey.Agent {
		e.add("flows", report.Warning, "move them, if anyone needs them", "ovsfw would delete %d flows from its tables %s", strays, pipeline.OwnedTables())
	}
	if helpers := pipeline.Helpers(p, c.Binding.Layout); len(helpers) > 0 && found.View.HardwareOffload {
		e.add("switch", report.Warning, "allow the data ports by plain rules, if those connections must be fast",
			"the switch has hw-offload, which cannot take the connections of a helper (%s), so they run in software", strings.Join(helpers, ", "))
	}
	e.examinePlugs(c, supposed)
	e.examinePorts(c, supposed)
	if c.TakesOver() && !c.FindsIptablesInCharge() && !supposed {
		err = in.examineVerdicts(ctx, p, e)
	}
	return e, err
}

// everyVM returns a policy for the ports that Neutron's driver filters, or else for all with a recorded MAC.
func everyVM(found plan.Bridge) *policy.Policy {
	p := &policy.Policy{}
	for i := range found.View.Interfaces {
		iface := &found.View.Interfaces[i]
		_, isVM := found.Survey.PredecessorZones[iface.OFPort]
		if len(found.Survey.PredecessorZones) == 0 {
			isVM = iface.Type != "internal"
		}
		if mac := plan.AttachedMAC(iface); isVM && !mac.IsZero() {
			p.Ports = append(p.Ports, policy.Port{Name: iface.Name, Interface: iface.Name, MAC: mac})
		}
	}
	return p
}

const (
	noPickUp   = "nf_conntrack_tcp_loose is 0, so every TCP connection that opened before its port was filtered here is cut"
	pickUpMend = "run: sysctl net.netfilter.nf_conntrack_tcp_loose=1"
)

var neededFeatures = []string{"Recirc", "CT state", "CT zone", "CT mark", "CT orig tuple", "CT orig tuple for IPv6"}

func (in Inspector) examineSwitch(ctx context.Context, view *ovsdb.View, e *Examination) error {
	version, err := in.Bridge.Version(ctx)
	if err != nil {
		return err
	}
	e.examineVersion(version, view)
	features, err := in.Bridge.Features(ctx)
	if missing := slices.DeleteFunc(slices.Clone(neededFeatures), func(name string) bool { return features[name] }); err != nil {
		e.add("switch", report.Warning, "upgrade Open vSwitch", "the datapath's features are not known: %v", err)
	} else if len(missing) > 0 {
		e.add("switch", report.Failure, "run Linux 4.15 or later, with the nf_conntrack module", "the datapath lacks: %s", strings.Join(missing, ", "))
	}
	spare := ctmark.Filter{Zones: map[uint16]bool{in.Choices.FirstZone: true}, MarkedOnly: true}
	if err := in.Bridge.WalkConnections(ctx, view, spare, func(ctmark.Entry) {}); err != nil {
		e.add("conntrack", report.Failure, "run as root, in the switch's network namespace", "the conntrack table cannot be read: %v", err)
	}
	if !bridge.PicksUpTCP(view) {
		e.add("conntrack", report.Failure, pickUpMend, noPickUp)
	}
	if view.IsOpenAtRestart() {
		e.add("switch", report.Warning, plan.RestartMend(view), "bridge %s forwards unfiltered while the switch restarts", view.Bridge)
	}
	return nil
}

func (e *Examination) examineVersion(version string, view *ovsdb.View) {
	if view.Version.Before(3, 1) { // One that is too old to work has been refused already.
		e.add("switch", report.Warning, "upgrade to 3.1 or later", "Open vSwitch %s is older than any that ovsfw is tested with", version)
	} else {
		e.add("switch", report.OK, "", "Open vSwitch %s, with %s on the %s datapath", version, view.Bridge, view.DatapathType)
	}
}

func (e *Examination) examineFlows(c *plan.Change, interference []report.Interference) {
	for _, name := range c.Extensions() {
		e.add("extensions", report.Failure, `take it out of the agent's "extensions" and restart the agent, or leave this host to Neutron's driver`,
			"%s", plan.Unsupported(name))
	}
	for _, i := range interference {
		e.add("flows", report.Failure, "have its owner remove it, or narrow it to ports that ovsfw does not filter", "%s", i.Problem)
	}
	if len(c.Binding.NoFlood) == 0 {
		e.add("flows", report.Warning, "name the policy's source, or ask again when a VM runs here", "no port to filter is known, so other owners' flows were not checked")
	} else if len(interference) == 0 {
		e.add("flows", report.OK, "", "none of %d flows of other owners takes packets from the firewall", len(c.Before.Foreign))
	}
	if actions := c.Before.Overridden(); actions != "" && c.Binding.Layout.EntryPriority > 0 {
		e.add("flows", report.Warning, "have that flow lead to table 60", "the catch-all flow in table 0 (actions=%.80s) will get no packets", actions)
	}
}

func (e *Examination) examinePorts(c *plan.Change, supposed bool) {
	faults := c.Problems()
	if !supposed {
		faults = append(faults, c.LeftOut()...)
	}
	if c.TakesOver() {
		faults = append(faults, health.TakeoverSurprises(c)...)
	}
	for _, fault := range faults {
		e.add("ports", report.Failure, "mend the port, or its policy", "%s", fault)
	}
	for _, notice := range slices.Concat(c.Record.Policy.Notices, c.Binding.Doubts) {
		e.add("ports", report.Warning, "mend the policy", "%s", notice)
	}
	for _, name := range c.Unfiltered() {
		e.add("ports", report.Warning, "add it to the policy", "interface %s is filtered now, and would not be", name)
	}
	layout := &c.Binding.Layout
	e.add("ports", report.OK, "", "ovsfw would filter %d, close %d and leave %d alone", len(layout.Filtered), len(layout.Closed), len(layout.Open))
}

// examineVerdicts asks Neutron's driver, by its flows, about the edges of the rules.
func (in Inspector) examineVerdicts(ctx context.Context, p *policy.Policy, e *Examination) error {
	differences, probed, err := in.Compare(ctx, p)
	if len(differences) > 0 {
		d := differences[0]
		e.add("verdicts", report.Warning, `"fwctl daemon --shadow" lists them all`,
			"%d of %d packets would meet another verdict, such as %s at %s: %s now, and then %s", len(differences), probed, d.Packet, d.Port, d.Switch, d.Policy)
	} else if err == nil {
		e.add("verdicts", report.OK, "", "Neutron's driver and ovsfw agree on %d packets", probed)
	}
	return err
}
