package openstack

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
)

// In a reply null means "any", and a key that is left out would read the same. So a reply without
// a key that decides what passes is refused whole, and the last good policy stays.

// A shape is the keys that every Neutron gives for a kind of resource.
type shape struct {
	notNull, nullable []string
	// lists has the shape of the items under a key.
	lists map[string]shape
}

var (
	ruleShape = shape{
		notNull:  []string{"direction", "ethertype"},
		nullable: []string{"protocol", "port_range_min", "port_range_max", "remote_ip_prefix", "remote_group_id"},
	}
	// shapes are by the key of a listing.
	shapes = map[string]shape{
		"security_groups": {notNull: []string{"id"}, lists: map[string]shape{"security_group_rules": ruleShape}},
		"address_groups":  {notNull: []string{"id", "addresses"}},
		"logs":            {notNull: []string{"id", "resource_type", "event", "enabled"}, nullable: []string{"resource_id", "target_id"}},
		"ports": {
			notNull:  []string{"id", "fixed_ips", "security_groups", "admin_state_up"},
			nullable: []string{"mac_address", "device_owner"},
			lists: map[string]shape{
				"fixed_ips":             {nullable: []string{"ip_address"}},
				"allowed_address_pairs": {nullable: []string{"ip_address", "mac_address"}},
			},
		},
	}
)

// only leaves out the keys that a request did not ask for.
func (s shape) only(fields []string) shape {
	isLeftOut := func(key string) bool { return !slices.Contains(fields, key) }
	s.notNull = slices.DeleteFunc(slices.Clone(s.notNull), isLeftOut)
	s.nullable = slices.DeleteFunc(slices.Clone(s.nullable), isLeftOut)
	return s
}

func (s shape) check(items []any) error {
	for i, item := range items {
		object, _ := item.(map[string]any)
		if err := s.checkObject(object); err != nil {
			id, _ := object["id"].(string)
			return fmt.Errorf("%.40q %w", cmp.Or(id, fmt.Sprint("item ", i+1)), err)
		}
	}
	return nil
}

func (s shape) checkObject(object map[string]any) error {
	for _, key := range s.notNull {
		if object[key] == nil {
			return fmt.Errorf("lacks the key %s", key)
		}
	}
	for _, key := range s.nullable {
		if _, found := object[key]; !found {
			return fmt.Errorf("lacks the key %s", key)
		}
	}
	for key, inner := range s.lists {
		items, _ := object[key].([]any)
		if err := inner.check(items); err != nil {
			return fmt.Errorf("has %s in which %w", key, err)
		}
	}
	return nil
}

// checkAddressGroupKeys lets a rule lack remote_address_group_id only where it cannot have one.
// That is so before Wallaby, whose rules do not know the key.
func (c *Cloud) checkAddressGroupKeys(ctx context.Context, groups []neutronGroup) error {
	for _, group := range groups {
		for _, rule := range group.Rules {
			if rule.RemoteAddressGroup.present {
				continue
			}
			exist, err := c.seesAny(ctx, "address-groups", "address_groups")
			if exist {
				return fmt.Errorf("rule %.40q of security group %.40q lacks the key remote_address_group_id", rule.ID, group.ID)
			}
			if hasStatus(err, http.StatusNotFound) {
				return nil
			}
			return err
		}
	}
	return nil
}

// checkExtensionKeys is for the keys that a Neutron without their extension never gives. One that
// a port or group had a moment ago must still be there.
func (s *snapshot) checkExtensionKeys(last *snapshot) error {
	had := last.extensionKeys()
	for key, has := range s.extensionKeys() {
		if had[key] && !has {
			return fmt.Errorf("the reply has %.40q without the key %s; if its extension was turned off, restart the daemon", key.id, key.name)
		}
	}
	return nil
}

type resourceKey struct {
	id   value
	name string
}

func (s *snapshot) extensionKeys() map[resourceKey]bool {
	has := map[resourceKey]bool{}
	for _, group := range s.groups {
		has[resourceKey{group.ID, "stateful"}] = group.Stateful != ""
	}
	for _, port := range s.members {
		has[resourceKey{port.ID, "allowed_address_pairs"}] = port.AddressPairs != nil
	}
	for _, port := range s.ports {
		has[resourceKey{port.ID, "allowed_address_pairs"}] = port.AddressPairs != nil
		has[resourceKey{port.ID, "port_security_enabled"}] = port.PortSecurity != ""
	}
	return has
}

// checkComplete finds replies that would erase rules. Neutron deletes no group that is in use.
func (s *snapshot) checkComplete(last *snapshot) error {
	for _, group := range s.groups {
		if group.Rules == nil {
			return fmt.Errorf("the reply has security group %s without its rules", group.ID)
		}
	}
	if last == nil {
		return nil
	}
	if err := s.checkExtensionKeys(last); err != nil {
		return err
	}
	known := last.groupIDs()
	for id := range s.groupIDs() {
		delete(known, id)
	}
	var used []value
	for _, port := range s.ports {
		used = append(used, port.SecurityGroups...)
	}
	for _, group := range s.groups {
		for _, rule := range group.Rules {
			used = append(used, rule.RemoteAddressGroup.value)
		}
	}
	if i := slices.IndexFunc(used, func(id value) bool { return known[id] }); i >= 0 {
		return fmt.Errorf("the reply leaves out group %s, which is still in use", used[i])
	}
	return nil
}

func (s *snapshot) groupIDs() map[value]bool {
	ids := map[value]bool{}
	for _, group := range s.groups {
		ids[group.ID] = true
	}
	for _, group := range s.addressGroups {
		ids[group.ID] = true
	}
	return ids
}
