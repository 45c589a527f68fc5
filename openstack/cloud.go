package openstack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policy/diff"
)

// Cloud reads one host's policy from Neutron's API. Only Requests is safe for concurrent use.
type Cloud struct {
	// name is the cloud's in clouds.yaml, and may be empty.
	name        string
	credentials credentials
	settings    policy.Settings
	transport   http.RoundTripper
	network     *gophercloud.ServiceClient
	requests    atomic.Uint64
	// maxReplyBytes caps each reply of Keystone and Neutron.
	maxReplyBytes int64

	// last is the snapshot behind policy.
	last   *snapshot
	policy *policy.Policy
	// verifiedToken is the last token that was found to see every project's resources.
	verifiedToken string
	// logs are read again at logsDue.
	logs    networkLogs
	logsDue time.Time
}

// NewCloud reads credentials as the openstack client does: those of a cloud in clouds.yaml, and
// those in the OS_* variables. An empty name is that in OS_CLOUD, or none. It sends no request.
func NewCloud(name string, settings policy.Settings) (*Cloud, error) {
	found, err := readCredentials(name)
	c := &Cloud{name: name, settings: settings, maxReplyBytes: defaultMaxReplyBytes}
	c.use(found)
	return c, err
}

func (c *Cloud) use(found credentials) {
	c.credentials = found
	c.transport = &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: found.tls, IdleConnTimeout: 30 * time.Second}
	c.network = nil
}

// takeRotatedCredentials reads them again, and reports whether they have changed. A file that cannot be read
// may be half written, so the old ones stay.
func (c *Cloud) takeRotatedCredentials() bool {
	found, err := readCredentials(c.name)
	if err != nil || found.equal(c.credentials) {
		return false
	}
	c.use(found)
	return true
}

// Requests is the number of requests sent to Neutron so far.
func (c *Cloud) Requests() uint64 { return c.requests.Load() }

// A snapshot is what Neutron holds for some ports, in a fixed order.
type snapshot struct {
	portIDs       []string
	ports         []neutronPort
	groups        []neutronGroup
	remoteIDs     []string
	remotes       []neutronGroup // Only the names of remote groups that no local port uses.
	members       []neutronPort
	addressGroups []neutronAddressGroup
	logs          networkLogs
}

// errNoKnownPort is what another region's Neutron gives. To believe it would close every VM.
var errNoKnownPort = errors.New("this Neutron knows none of the bridge's ports")

// Load returns the policy for the ports with these IDs, without those that Neutron does not know.
// That it knows none is an error. It returns the same pointer for as long as nothing changes.
func (c *Cloud) Load(ctx context.Context, portIDs []string) (*policy.Policy, error) {
	return c.load(ctx, portIDs, false)
}

// load with onlyRules trusts that ports and members are as they were.
func (c *Cloud) load(ctx context.Context, portIDs []string, onlyRules bool) (*policy.Policy, error) {
	if err := c.connect(ctx); err != nil {
		return nil, err
	}
	now, err := c.read(ctx, portIDs, onlyRules && c.last != nil && slices.Equal(portIDs, c.last.portIDs))
	if err != nil {
		return nil, err
	}
	if !onlyRules && len(now.ports) > 0 {
		c.refreshLogs(ctx)
		now.logs = c.logs
	}
	if reflect.DeepEqual(now, c.last) {
		return c.policy, nil
	}
	next := now.policy(c.settings)
	shrinks := c.policy == nil || slices.ContainsFunc(diff.Changes(c.policy, next, diff.ForPlan), isRemoval)
	first := now
	now, err = c.confirm(ctx, first, shrinks)
	if err != nil {
		return nil, err
	}
	if token := c.network.Token(); shrinks || now != first || token != c.verifiedToken {
		if err := c.checkVisibility(ctx); err != nil {
			return nil, err
		}
		c.verifiedToken = token
	}
	if len(portIDs) > 0 && len(now.ports) == 0 {
		return nil, fmt.Errorf("%w (%d asked for at %s); check the cloud and its region", errNoKnownPort, len(portIDs), c.network.Endpoint)
	}
	if err := now.checkComplete(c.last); err != nil {
		return nil, err
	}
	if now != first {
		next = now.policy(c.settings)
	}
	c.last = now
	c.policy = next
	return c.policy, nil
}

func isRemoval(change diff.Change) bool { return change.Action == "remove" }

// confirm guards against a snapshot that mixes two moments, and so a policy that never existed:
// a port in its old group, say, with that group's new rules. Under churn it settles for the latest.
func (c *Cloud) confirm(ctx context.Context, first *snapshot, whole bool) (*snapshot, error) {
	if !whole {
		ports, err := c.readPorts(ctx, first.portIDs)
		if err != nil || reflect.DeepEqual(ports, first.ports) {
			return first, err
		}
	}
	for range 3 {
		again, err := c.read(ctx, first.portIDs, false)
		if err != nil || reflect.DeepEqual(again, first) {
			return again, err
		}
		first = again
	}
	return first, nil
}

var (
	memberFields = []string{"id", "mac_address", "fixed_ips", "allowed_address_pairs", "security_groups"}
	portFields   = append([]string{
		"name", "description", "network_id", "project_id", "device_id", "port_security_enabled", "admin_state_up", "device_owner",
		"binding:profile", "binding:vif_type",
	}, memberFields...)
)

func (c *Cloud) readPorts(ctx context.Context, ids []string) ([]neutronPort, error) {
	return c.portsBy(ctx, "id", ids...)
}

// portsBy returns the ports whose field has one of the values.
func (c *Cloud) portsBy(ctx context.Context, field string, values ...string) ([]neutronPort, error) {
	ports, err := list[neutronPort](ctx, c, "ports", "ports", field, values, portFields...)
	return sortPorts(ports), err
}

func (c *Cloud) read(ctx context.Context, portIDs []string, onlyRules bool) (s *snapshot, err error) {
	s = &snapshot{portIDs: portIDs, logs: c.logs}
	if onlyRules {
		s.ports = c.last.ports
	} else if s.ports, err = c.readPorts(ctx, portIDs); err != nil {
		return nil, err
	}
	used := map[string]bool{}
	for _, port := range s.ports {
		for _, id := range port.SecurityGroups {
			used[string(id)] = true
		}
	}
	s.groups, err = list[neutronGroup](ctx, c, "security-groups", "security_groups", "id", sortedKeys(used),
		"id", "name", "description", "stateful", "security_group_rules", "project_id")
	if err != nil {
		return nil, err
	}
	s.groups = sortByID(s.groups, func(g neutronGroup) value { return g.ID })
	if err := c.checkAddressGroupKeys(ctx, s.groups); err != nil {
		return nil, err
	}
	remotes := map[string]bool{}
	addressGroups := map[string]bool{}
	for i := range s.groups {
		s.groups[i].Rules = sortByID(s.groups[i].Rules, func(r neutronRule) value { return r.ID })
		for _, rule := range s.groups[i].Rules {
			remotes[string(rule.RemoteGroup)] = true
			addressGroups[string(rule.RemoteAddressGroup.value)] = true
		}
	}
	s.remoteIDs = sortedKeys(remotes)
	if err := c.readRemotes(ctx, s, used, onlyRules); err != nil {
		return nil, err
	}
	s.addressGroups, err = list[neutronAddressGroup](ctx, c, "address-groups", "address_groups", "id", sortedKeys(addressGroups),
		"id", "name", "description", "addresses")
	s.addressGroups = sortByID(s.addressGroups, func(g neutronAddressGroup) value { return g.ID })
	for _, group := range s.addressGroups {
		slices.Sort(group.Addresses)
	}
	return s, err
}

func (c *Cloud) readRemotes(ctx context.Context, s *snapshot, used map[string]bool, onlyRules bool) (err error) {
	same := c.last != nil && slices.Equal(s.remoteIDs, c.last.remoteIDs)
	if same && len(s.groups) == len(c.last.groups) { // A name is not worth a request in every poll.
		s.remotes = c.last.remotes
	} else {
		unused := slices.DeleteFunc(slices.Clone(s.remoteIDs), func(id string) bool { return used[id] })
		if s.remotes, err = list[neutronGroup](ctx, c, "security-groups", "security_groups", "id", unused, "id", "name"); err != nil {
			return err
		}
		s.remotes = sortByID(s.remotes, func(g neutronGroup) value { return g.ID })
	}
	if same && onlyRules {
		s.members = c.last.members
		return nil
	}
	s.members, err = list[neutronPort](ctx, c, "ports", "ports", "security_groups", s.remoteIDs, memberFields...)
	s.members = sortPorts(s.members)
	return err
}

func sortedKeys(set map[string]bool) []string {
	delete(set, "")
	return slices.Sorted(maps.Keys(set))
}

// sortByID also drops repeats, which chunks and shifting pages can bring.
func sortByID[T any](items []T, id func(T) value) []T {
	slices.SortStableFunc(items, func(a, b T) int { return cmp.Compare(id(a), id(b)) })
	return slices.CompactFunc(items, func(a, b T) bool { return id(a) == id(b) && id(a) != "" })
}

func sortPorts(ports []neutronPort) []neutronPort {
	byAddress := func(a, b neutronAddress) int { return cmp.Or(cmp.Compare(a.IP, b.IP), cmp.Compare(a.MAC, b.MAC)) }
	for _, port := range ports {
		slices.SortFunc(port.FixedIPs, byAddress)
		slices.SortFunc(port.AddressPairs, byAddress)
		slices.Sort(port.SecurityGroups)
	}
	return slices.DeleteFunc(sortByID(ports, func(p neutronPort) value { return p.ID }), func(p neutronPort) bool { return p.ID == "" })
}

func (s *snapshot) policy(settings policy.Settings) *policy.Policy {
	b := &builder{Policy: policy.Policy{Settings: settings}}
	local := map[value]bool{}
	for i := range s.ports {
		b.addPort(&s.ports[i])
		local[s.ports[i].ID] = true
	}
	members := map[value][]neutronAddress{}
	for _, port := range s.members {
		for _, group := range port.SecurityGroups {
			if _, isRemote := slices.BinarySearch(s.remoteIDs, string(group)); isRemote && !local[port.ID] {
				members[group] = append(members[group], port.addresses()...)
			}
		}
	}
	names := map[string]value{}
	for _, remote := range s.remotes {
		names[string(remote.ID)] = remote.Name
	}
	for _, group := range s.groups {
		b.addGroup(group, members[group.ID])
	}
	for _, remote := range b.missing() {
		if _, isRemote := slices.BinarySearch(s.remoteIDs, remote.Name); isRemote && !remote.IsAddressGroup {
			b.addGroup(neutronGroup{ID: value(remote.Name), Name: names[remote.Name]}, members[value(remote.Name)])
		}
	}
	for _, group := range s.addressGroups {
		b.addAddressGroup(group)
	}
	b.addLogs(s.logs, s.groups)
	return b.finish()
}
