package migrate

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/inspect"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/firewall/sweep"
)

// Export writes the connections of a port, which may have been unplugged. Revoked ones are among them,
// so that they stay dead. Name is the port's, its interface's, or its MAC.
func Export(ctx context.Context, in inspect.Inspector, p *policy.Policy, name string, out io.Writer) (int, error) {
	c, err := in.BindOutline(ctx, p)
	if err != nil {
		return 0, err
	}
	port, err := onePort(c.Binding, name, name)
	if err != nil {
		return 0, err
	}
	own, shared := plan.ZonesOf(c.View, port.Policy)
	zones := map[uint16]bool{own: true, shared: true, port.InheritedZone: true}
	delete(zones, 0)

	learned := slices.DeleteFunc(slices.Clone(p.Learned), func(l policy.Learned) bool {
		return l.MAC != port.Policy.MAC || !l.VLAN.MayBe(policy.VLAN(port.Policy.VLAN))
	})
	resolved, err := resolvedFor(ctx, in, c, port.Policy, zones)
	if err != nil {
		return 0, err
	}
	file := NewWriter(out, Header{Port: port.Policy.Name, MAC: port.Policy.MAC, Learned: learned, Resolved: resolved})
	sources := port.Policy.Sources()
	err = in.Bridge.WalkConnections(ctx, c.View, ctmark.Filter{Zones: zones}, func(e ctmark.Entry) {
		if slices.ContainsFunc(sources, func(a policy.Address) bool { return a.Prefix.Contains(e.Source) || a.Prefix.Contains(e.Destination) }) {
			file.Add(e)
		}
	})
	if err != nil {
		return 0, err
	}
	return file.Close()
}

// resolvedFor returns what the host knows of a port's names, as far as the header has room. First come the addresses to
// which the port has a connection, and then those that last longest.
func resolvedFor(ctx context.Context, in inspect.Inspector, c *plan.Change, port *policy.Port, zones map[uint16]bool) ([]policy.Resolved, error) {
	patterns := policy.NewIndex(c.Record.Policy).NamesOf(port)
	known := slices.DeleteFunc(slices.Clone(c.Record.Policy.Resolved), func(r policy.Resolved) bool { return !policy.MatchesName(patterns, r.Name) })
	if len(known) == 0 {
		return nil, nil
	}
	peers := map[netip.Addr]int{}
	err := in.Bridge.WalkConnections(ctx, c.View, ctmark.Filter{Zones: zones}, func(e ctmark.Entry) {
		peers[e.Source] = 1
		peers[e.Destination] = 1
	})
	slices.SortFunc(known, func(a, b policy.Resolved) int {
		return cmp.Or(peers[b.Address]-peers[a.Address], b.Until.Compare(a.Until))
	})
	room := maxLine * 3 / 4
	for i := range known {
		known[i].Port = port.Name
		encoded, _ := json.Marshal(known[i]) // It holds no type whose encoding can fail.
		if room -= len(encoded) + 1; room < 0 {
			return known[:i], err
		}
	}
	return known, err
}

// onePort finds the port of the policy that is called name, and that an error shows as another text.
func onePort(bound *plan.Binding, name, shown string) (plan.Port, error) {
	found, err := bound.Called(name)
	if errors.Is(err, policy.ErrNoSuchPort) {
		return plan.Port{}, &plan.PolicyError{Faults: []string{fmt.Sprintf("the policy of this bridge has no port %.255q", shown)}}
	}
	if err != nil {
		return plan.Port{}, err
	}
	return found[0], nil
}

// arrival is a file as this host's policy judges it. Without a Zone in Port, there is nothing to do.
type arrival struct {
	report.Imported
	View    *ovsdb.View
	Port    pipeline.Filtered
	Entries []ctmark.Entry
}

// judgeImport finds the file's port by its MAC, and judges each connection. It uses up the file's entries.
func judgeImport(ctx context.Context, in inspect.Inspector, p *policy.Policy, file *File) (*arrival, error) {
	c, err := in.BindOutline(ctx, p)
	if err != nil {
		return nil, err
	}
	name := file.MAC.String()
	if slices.ContainsFunc(p.Ports, func(port policy.Port) bool { return port.MAC == file.MAC && port.Name == file.Port }) {
		name = file.Port // Tenants may have the same MAC, and then the name tells.
	}
	withMAC := slices.DeleteFunc(slices.Clone(c.Binding.Ports), func(port plan.Port) bool { return port.Policy == nil || port.Policy.MAC != file.MAC })
	port, err := onePort(&plan.Binding{Ports: withMAC}, name, fmt.Sprintf("%s, at %s", file.Port, file.MAC))
	if err != nil {
		return nil, err
	}
	a := &arrival{Imported: report.Imported{Port: port.Label(), Skipped: len(file.Entries)}, View: c.View}
	switch {
	case port.State == plan.Waiting || port.State == plan.Closed:
		return nil, fmt.Errorf("port %q takes no connections: %s", port.Label(), port.Reason)
	case port.OwnZone == 0:
		return a, nil
	case port.Zone == 0 || !c.Before.Filtered[port.ID()]:
		return nil, fmt.Errorf("port %q is not filtered yet; apply the policy first", port.Label())
	}
	a.Port = pipeline.Filtered{Port: port.Policy, OFPort: port.Interface.OFPort, Zone: port.Zone}
	a.Entries = file.Entries[:0]
	j := sweep.NewJudge(sweep.ByPolicy(p, &plan.Binding{Ports: []plan.Port{port}}, c.Before.Holdings))
	for _, entry := range file.Entries {
		entry.Zone = port.Zone
		ends := j.Ends(entry)
		if len(ends) == 0 {
			continue
		}
		if judgement, _ := j.Decide(ctx, entry, ends); judgement.Verdict == ctmark.Denied { // A policy's verdict cannot fail.
			entry = entry.WithMark()
			a.Denied++
		}
		a.Entries = append(a.Entries, entry)
	}
	a.Allowed = len(a.Entries) - a.Denied
	a.Skipped -= len(a.Entries)
	return a, nil
}
