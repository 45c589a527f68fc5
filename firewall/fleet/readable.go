package fleet

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A fleet is upgraded host by host, and a host refuses a policy with a field that it does not know. So each host
// reports the fields that it reads, and a push looks before it writes. A new field needs no change here.

// commonFields are those that every host reads, also one that reports none. Never add to them.
var commonFields = pathsOf(map[string]string{
	"": `permitted_ethertypes conntrack_limit pass_floods log_drops unknown_ports security_groups address_groups
		ports tests learned blocks serial blocks_serial notices`,
	"unknown_ports.":   "closed security_groups learn learn.dhcp learn.ipv6 audit",
	"security_groups.": "name alias description stateless members members.prefix members.mac rules",
	"security_groups.rules.": `id description direction family protocol ports ports.first ports.last source_ports source_ports.first
		source_ports.last icmp_type icmp_code remote_prefix remote_group remote_address_group action log helper expires`,
	"address_groups.": "name alias description addresses file listed except",
	"ports.": `name alias description interface external_ids mac fixed_ips address_pairs address_pairs.prefix address_pairs.mac
		security_groups conntrack_limit learn learn.dhcp learn.ipv6 serves serves.dhcp serves.router_advertisements learned_ips
		from_template audit log_drops logged_groups unfiltered closed migrating`,
	"tests.":   "description from to family protocol port source_port icmp_type icmp_code expect",
	"learned.": "mac address by until",
	"blocks.":  "prefix until shared",
})

func pathsOf(namesByParent map[string]string) map[string]bool {
	paths := map[string]bool{}
	for parent, names := range namesByParent {
		for name := range strings.FieldsSeq(names) {
			paths[parent+name] = true
		}
	}
	return paths
}

// newerFields are those that this host reads besides the common ones.
var newerFields = slices.DeleteFunc(fieldsOfType(reflect.TypeFor[policy.Policy](), ""), func(path string) bool { return commonFields[path] })

// fieldsOfType returns the JSON path of each field below a type.
func fieldsOfType(t reflect.Type, parent string) (paths []string) {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct {
		return nil
	}
	for _, field := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
			paths = append(paths, parent+name)
			paths = append(paths, fieldsOfType(field.Type, parent+name+".")...)
		}
	}
	return paths
}

// hasField reports whether decoded JSON has a value at a path, in any item of the lists on the way.
func hasField(value any, path string) bool {
	switch value := value.(type) {
	case []any:
		return slices.ContainsFunc(value, func(item any) bool { return hasField(item, path) })
	case map[string]any:
		name, rest, goesOn := strings.Cut(path, ".")
		inner, found := value[name]
		return found && (!goesOn || hasField(inner, rest))
	}
	return false
}

// refuseUnreadable refuses a policy that one of the live hosts could not read.
func refuseUnreadable(hosts []*Host, p *policy.Policy) error {
	decoded := sync.OnceValue(func() (tree any) {
		_ = json.Unmarshal([]byte(encode(p)), &tree) // It has just been encoded.
		return tree
	})
	for _, field := range newerFields {
		old := liveHostsThat(hosts, func(host *Host) bool { return !slices.Contains(host.Reads, field) })
		if len(old) > 0 && hasField(decoded(), field) {
			return cannotRead(old, fmt.Sprintf("a policy with the field %q", field))
		}
	}
	return nil
}

// refuseOldHosts is for a write that only a host of today's format can read.
func refuseOldHosts(hosts []*Host, what string) error {
	if old := liveHostsThat(hosts, func(host *Host) bool { return host.Format < hostFormat }); len(old) > 0 {
		return cannotRead(old, what)
	}
	return nil
}

// refuseHostsWithout is for a write that needs a field which is in no policy that is pushed.
func refuseHostsWithout(hosts []*Host, field, what string) error {
	if old := liveHostsThat(hosts, func(host *Host) bool { return !slices.Contains(host.Reads, field) }); len(old) > 0 {
		return cannotRead(old, what)
	}
	return nil
}

func liveHostsThat(hosts []*Host, is func(*Host) bool) (ids []string) {
	for _, host := range hosts {
		if host.Live && host.reported && is(host) {
			ids = append(ids, host.ID)
		}
	}
	return ids
}

func cannotRead(hosts []string, what string) error {
	return Refusal(fmt.Sprintf("these hosts cannot read %s: %s; upgrade fwctl there first", what, strings.Join(abridge(hosts), ", ")))
}
