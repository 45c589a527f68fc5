package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
)

// Count returns the size of the bundle, and of the pipeline after it.
func (c *Change) Count() report.FlowCount {
	return report.FlowCount{Added: len(c.Bundle.Add), Deleted: len(c.Bundle.Delete), Total: c.Flows.Len()}
}

// Describe puts into a status what holds once the change is in.
func (c *Change) Describe(status *report.Status) {
	status.Datapath = "kernel"
	if c.View.Userspace {
		status.Datapath = "userspace"
	}
	status.Source = c.Record.Source
	status.Flows = c.Flows.Len()
	status.Ports = c.Ports()
	status.Learned = c.learned()
	status.Resolved = c.resolved()
	status.Warnings = c.Warnings()
	status.Problems = append(status.Problems, c.Problems()...)
}

// Ports lists the policy's ports and every other VM's by name, without their connections.
func (c *Change) Ports() []report.PortStatus {
	ports := make([]report.PortStatus, 0, len(c.Binding.Ports))
	blocks := policy.NewIndex(&policy.Policy{Blocks: c.Record.Policy.Blocks})
	for _, p := range slices.Concat(c.Binding.Ports, c.Binding.Unnamed) {
		if p.Interface == nil && (p.Policy.FromTemplate || c.Record.IsShared()) { // Nobody waits for it, or it is another host's.
			continue
		}
		port := report.PortStatus{
			Name: p.Label(), State: p.State, Reason: p.Reason, Unnamed: p.Policy == nil || p.Policy.FromTemplate,
			VLAN: p.VLAN, Zone: p.Zone, ConntrackLimit: c.Binding.Zones.Limits[p.Zone],
		}
		if p.Interface != nil {
			port.Interface = p.Interface.Name
			port.OFPort = p.Interface.OFPort
			port.Tagged = p.ID().VLAN() != 0
		}
		if p.State == Filtered && p.Policy.Audit {
			port.State = report.Audit
			port.Reason = "what its rules deny passes, and is logged"
		}
		if blocked := c.blockedAddresses(p); blocked != "" {
			port.Reason = "a block cuts it off at " + blocked
		}
		if q := blocks.QuarantineOf(p.Identity()); q != nil {
			port.Quarantined = true
			if p.State != Closed {
				port.Reason = q.Describe()
			}
		}
		if port.Unnamed && !c.Record.CoversAllPorts() {
			port.Reason = cmp.Or(port.Reason, "by unknown_ports")
			if hint := c.Binding.NearestWaiting(p.Interface, c.Record.IsShared()); hint != "" {
				port.Reason += "; " + hint
			}
		}
		ports = append(ports, port)
	}
	slices.SortFunc(ports, func(a, b report.PortStatus) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Interface, b.Interface))
	})
	return ports
}

// blockedAddresses names those of a filtered port's own addresses that lie in a block.
func (c *Change) blockedAddresses(p Port) string {
	if p.State != Filtered || len(c.Record.Policy.Blocks) == 0 {
		return ""
	}
	var blocked []string
	for _, ip := range p.Policy.OwnIPs() {
		if slices.ContainsFunc(c.Record.Policy.Blocks, func(b policy.Block) bool { return b.Prefix.Contains(ip) && b.Network.Has(p.Policy) }) {
			blocked = append(blocked, ip.String())
		}
	}
	return strings.Join(blocked, " and ")
}

// learned lists the addresses that ports have learned. Of a fleet's, it has those of this host.
func (c *Change) learned() []report.LearnedAddress {
	list := []report.LearnedAddress{}
	byMAC := map[policy.MAC][]policy.Learned{}
	for _, l := range c.Record.Policy.Learned {
		byMAC[l.MAC] = append(byMAC[l.MAC], l)
	}
	listed := map[*policy.Port]bool{}
	for _, p := range c.Binding.Ports {
		if p.Policy == nil || listed[p.Policy] || p.Interface == nil && c.Record.IsShared() {
			continue
		}
		listed[p.Policy] = true
		for _, l := range byMAC[p.Policy.MAC] {
			if slices.Contains(p.Policy.LearnedIPs, l.Address) && (p.Interface == nil || l.VLAN.MayBe(policy.VLANOf(p.VLAN))) {
				list = append(list, report.LearnedAddress{Port: p.Policy.Label(), Address: l.Address, By: l.By, Until: l.Until})
			}
		}
	}
	slices.SortFunc(list, func(a, b report.LearnedAddress) int {
		return cmp.Or(cmp.Compare(a.Port, b.Port), a.Address.Compare(b.Address))
	})
	return list
}

// resolved leaves out the aliases, and the names that the policy no longer has.
func (c *Change) resolved() []report.ResolvedAddress {
	list := []report.ResolvedAddress{}
	patterns := c.Record.Policy.AllNames()
	for _, r := range c.Record.Policy.Resolved {
		if r.Address.IsValid() && policy.MatchesName(patterns, r.Name) {
			list = append(list, report.ResolvedAddress{Name: r.Name, Address: r.Address, Port: r.Port, Until: r.Until})
		}
	}
	return list
}

// Unfiltered names the interfaces that are filtered before the change, and not after it.
func (c *Change) Unfiltered() []string {
	names := []string{}
	for _, iface := range c.View.Interfaces {
		_, byPredecessor := c.Before.PredecessorZones[iface.OFPort]
		_, managed := c.Binding.NoFlood[iface.OFPort]
		if !managed && (byPredecessor || c.Before.Managed[iface.OFPort]) {
			names = append(names, iface.Name)
		}
	}
	return names
}

// Unknowable says what a plan cannot know about the connections of ports that are not filtered yet.
func (c *Change) Unknowable() (warnings []string) {
	var names []string
	for _, f := range c.Arrivals() {
		if f.InheritedZone == 0 && !c.FindsIptablesInCharge() && !slices.Contains(names, f.Port.Label()) {
			names = append(names, f.Port.Label())
		}
	}
	if len(names) == 0 {
		return nil
	}
	const shown = 5
	if len(names) > shown {
		names = append(names[:shown], fmt.Sprint("and ", len(names)-shown, " more"))
	}
	return []string{fmt.Sprintf("conntrack has not seen the running connections of %s, so plan cannot know which are cut. "+
		"TCP is picked up, and its ports tell who opened it. If both are in one range (0-511, 512-32767, 32768-65535) they cannot, "+
		"and whoever speaks first is the opener, as in other protocols. It is cut if a rule denies it either way. "+
		"A running FTP or TFTP transfer needs a rule for its own ports", strings.Join(names, ", "))}
}

// Problems are what keeps the bridge from enforcing the policy as written.
func (c *Change) Problems() []string {
	problems := append([]string{}, c.Binding.Faults...)
	if c.View.RestoreWait {
		problems = append(problems, "flow-restore-wait is set, so the switch handles no new packets")
	}
	if err := c.IptablesUnread(); err != nil {
		problems = append(problems, err.Error())
	}
	return append(problems, c.StaleLists()...)
}

// StaleLists describes the lists that could not be read.
func (c *Change) StaleLists() (problems []string) {
	for _, group := range c.Record.Policy.AddressGroups {
		if group.Stale != "" {
			problems = append(problems, fmt.Sprintf("the list of address group %q keeps its last good content: %s", group.Label(), group.Stale))
		}
	}
	return problems
}

// Warnings are what an admin should know, though the policy is enforced.
func (c *Change) Warnings() []string {
	warnings := append([]string{}, slices.Concat(c.Record.Policy.Notices, c.Binding.Doubts, c.neutronWarnings())...)
	warnf := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	if trial := c.Record.Trial; trial != nil {
		command := "fwctl confirm"
		if c.Record.IsShared() {
			command = "fwctl fleet confirm"
		}
		warnf("the policy goes back at %s unless %q comes first", trial.Until.Format(time.RFC3339), command)
	}
	if c.Record.Draft {
		warnf("the policy is not the one in the daemon's file; copy it there, or the next edit of that file replaces it")
	} else if c.Record.RolledBackFrom != "" {
		warnf(`the policy is rolled back, and not the source's, until that changes; see "fwctl history"`)
	}
	if c.View.IsOpenAtRestart() {
		warnf("bridge %s forwards unfiltered while the switch restarts; %s", c.View.Bridge, RestartMend(c.View))
	}
	if actions := c.Before.Overridden(); actions != "" && c.Binding.Layout.EntryPriority > 0 {
		warnf("another owner's catch-all flow in table 0 (actions=%.80s) gets no packets: ovsfw forwards with NORMAL", actions)
	}
	if c.View.Userspace && hasHelperAtOddPort(c.Record.Policy) {
		warnf("the userspace datapath follows FTP only at port 21, and TFTP only at port 69")
	}
	for _, port := range c.Binding.Ports {
		if port.State == Closed && port.Policy != nil && port.Policy.Closed != "" {
			warnf("port %q is closed: %s", port.Label(), port.Reason)
		} else if port.Policy != nil && port.Policy.Kept {
			warnf("the policy does not name port %q, which keeps its filter from an earlier one", port.Label())
		}
	}
	return warnings
}

// RestartMend is the mend for [ovsdb.View.IsOpenAtRestart].
func RestartMend(view *ovsdb.View) string {
	return "install ovsfw's package or, if ovs-vswitchd.service does not start this switch, run: ovs-vsctl set-fail-mode " + view.Bridge + " secure"
}

func hasHelperAtOddPort(p *policy.Policy) bool {
	usual := map[string]uint16{"ftp": 21, "tftp": 69}
	return slices.ContainsFunc(p.SecurityGroups, func(group policy.SecurityGroup) bool {
		return slices.ContainsFunc(group.Rules, func(rule policy.Rule) bool {
			port, helped := usual[rule.Helper]
			return helped && !slices.Equal(rule.Ports, []policy.PortRange{{First: port, Last: port}})
		})
	})
}
