package openstack

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/firewall/socket"
)

// These routes are version 1 of the protocol, which docs/openstack.md describes.
const (
	driverRoute    = "POST /v1/sync"
	healthRoute    = "GET /v1/health"
	maxDriverBytes = 64 << 20
)

// Enforcer is the daemon, as the driver socket sees it.
type Enforcer interface {
	// Enforce returns when the policy is on the switch.
	Enforce(context.Context, *policy.Policy) error
	// Current returns the latest policy, or nil.
	Current() *policy.Policy
	// PortIDs returns the iface-ids on the bridge, sorted, or nil if they are not known yet.
	PortIDs() []string
	Status() *report.Status
}

// A syncRequest is all that the agent has told the driver since it started. So a daemon that
// has restarted needs no other message, and a request can be repeated.
type syncRequest struct {
	Ports   []neutronPort            `json:"ports"`
	Trusted []value                  `json:"trusted"`
	Removed []value                  `json:"removed"`
	Rules   map[string][]neutronRule `json:"rules"`
	// Groups has their names and projects.
	Groups map[string]neutronGroup `json:"groups"`
	// Logs is nil until the driver has heard which there are.
	Logs                []neutronLog                           `json:"logs"`
	Members             map[string]map[string][]neutronAddress `json:"members"`
	PermittedEthertypes []value                                `json:"permitted_ethertypes"`
}

// ServeDriver takes policies from Neutron's agent on a socket at path, until stop is called.
func ServeDriver(path, version string, settings policy.Settings, enforcer Enforcer) (stop func(), err error) {
	var one sync.Mutex
	routes := http.NewServeMux()
	routes.HandleFunc(driverRoute, func(w http.ResponseWriter, r *http.Request) {
		var request syncRequest
		body := bytes.NewBuffer(make([]byte, 0, min(max(r.ContentLength, 0), maxDriverBytes)+bytes.MinRead))
		_, err := body.ReadFrom(http.MaxBytesReader(w, r.Body, maxDriverBytes))
		if err == nil {
			err = json.Unmarshal(body.Bytes(), &request)
		}
		if err != nil {
			http.Error(w, "malformed request: "+err.Error(), http.StatusBadRequest)
			return
		}
		one.Lock()
		defer one.Unlock()
		if err := enforcer.Enforce(r.Context(), request.policy(settings, enforcer.Current(), enforcer.PortIDs())); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.WriteHeader(http.StatusNoContent)
	})
	routes.HandleFunc(healthRoute, func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(healthOf(version, enforcer.Status())) // A client that has left needs no error.
	})
	routes.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, fmt.Sprintf("this fwctl serves only %q; upgrade it before the driver", driverRoute), http.StatusNotFound)
	})
	return socket.ServePrivate(path, routes)
}

// policy lays the request over the previous policy. An agent that has restarted tells its driver
// about ports bit by bit, and those that it has yet to mention keep what they had.
func (r *syncRequest) policy(settings policy.Settings, previous *policy.Policy, plugged []string) *policy.Policy {
	b := &builder{Policy: policy.Policy{Settings: settings}}
	r.addEthertypes(b)
	mentioned := map[value]bool{"": true}
	for _, id := range r.Trusted {
		r.Ports = append(r.Ports, neutronPort{ID: id, PortSecurity: "false"})
	}
	for i := range r.Ports {
		if !mentioned[r.Ports[i].ID] {
			b.addPort(&r.Ports[i])
		}
		mentioned[r.Ports[i].ID] = true
	}
	for _, id := range r.Removed {
		mentioned[id] = true
	}
	if previous == nil {
		previous = &policy.Policy{}
	}
	r.addLogs(b, previous)
	for _, port := range previous.Ports {
		if _, live := slices.BinarySearch(plugged, port.Name); !mentioned[value(port.Name)] && (live || plugged == nil) {
			b.Ports = append(b.Ports, port)
		}
	}
	before := policy.NewIndex(previous)
	for missing := b.missing(); len(missing) > 0; missing = b.missing() {
		for _, remote := range missing {
			r.addGroup(b, remote, before)
		}
	}
	return b.finish()
}

// addLogs leaves the ports' logging as it was, until the driver knows better.
func (r *syncRequest) addLogs(b *builder, previous *policy.Policy) {
	if r.Logs != nil {
		var groups []neutronGroup
		for id, group := range r.Groups {
			groups = append(groups, neutronGroup{ID: value(id), Project: group.Project})
		}
		b.addLogs(networkLogs{logs: activeLogs(r.Logs)}, groups)
		return
	}
	before := map[string]policy.Port{}
	for _, port := range previous.Ports {
		before[port.Name] = port
	}
	for i := range b.Ports {
		port := &b.Ports[i]
		hasLeft := func(group string) bool { return !slices.Contains(port.SecurityGroups, group) }
		port.LogDrops = before[port.Name].LogDrops
		port.LoggedGroups = slices.DeleteFunc(slices.Clone(before[port.Name].LoggedGroups), hasLeft)
	}
}

func (r *syncRequest) addEthertypes(b *builder) {
	for _, text := range r.PermittedEthertypes {
		ethertype, err := policy.ParseEthertype(string(text))
		if err == nil {
			err = (&policy.Policy{Settings: policy.Settings{PermittedEthertypes: []uint16{ethertype}}}).Validate()
		}
		if err != nil {
			b.malformedf("permitted_ethertypes: %v", err)
		} else {
			b.PermittedEthertypes = append(slices.Clip(b.PermittedEthertypes), ethertype)
		}
	}
}

func (r *syncRequest) addGroup(b *builder, remote policy.Remote, before *policy.Index) {
	families, hasMembers := r.Members[remote.Name]
	var members []neutronAddress
	for _, family := range slices.Sorted(maps.Keys(families)) {
		members = append(members, families[family]...)
	}
	if remote.IsAddressGroup {
		addresses := b.addresses("address group", remote.Name, members)
		group := policy.AddressGroup{Name: remote.Name, Alias: string(r.Groups[remote.Name].Name)}
		if !hasMembers {
			addresses = before.Members(remote)
		}
		for _, address := range addresses {
			group.Addresses = append(group.Addresses, address.Prefix)
		}
		b.AddressGroups = append(b.AddressGroups, group)
		return
	}
	rules, hasRules := r.Rules[remote.Name]
	old := before.Group(remote.Name)
	from := neutronGroup{ID: value(remote.Name), Name: r.Groups[remote.Name].Name, Rules: rules}
	if _, named := r.Groups[remote.Name]; old != nil && !named {
		from.Name = value(old.Alias)
	}
	if len(rules) > 0 {
		from.Stateful = rules[0].Stateful
	}
	b.addGroup(from, members)
	group := &b.SecurityGroups[len(b.SecurityGroups)-1]
	if old != nil && !hasRules {
		group.Rules = old.Rules
		group.Stateless = old.Stateless
	}
	if old != nil && !hasMembers {
		group.Members = old.Members
	}
}
