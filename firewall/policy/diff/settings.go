package diff

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Setting is a change that no single IP packet shows.
type Setting struct {
	// Port is empty for a setting of the whole policy.
	Port string `json:"port,omitempty"`
	Key  string `json:"key"`
	Old  string `json:"old"`
	New  string `json:"new"`
}

func (c *comparison) compareSettings(pairs []pair) {
	note := func(port string, old, next map[string]string) {
		for _, key := range slices.Sorted(maps.Keys(old)) {
			if value, applies := next[key]; applies && value != old[key] {
				c.report.Settings = append(c.report.Settings, Setting{port, key, cmp.Or(old[key], "none"), cmp.Or(value, "none")})
			}
		}
	}
	note("", c.sides[0].settings(), c.sides[1].settings())
	for _, p := range pairs {
		note(p.name, c.sides[0].portSettings(p.ports[0]), c.sides[1].portSettings(p.ports[1]))
	}
}

func sorted(items []string) string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(items))), ", ")
}

func (s *side) settings() map[string]string {
	var ethertypes, joined []string
	for _, ethertype := range s.PermittedEthertypes {
		ethertypes = append(ethertypes, fmt.Sprintf("0x%04x", ethertype))
	}
	for _, group := range s.SecurityGroups { // Nobody knows the addresses that unknown VMs will bring to a group.
		for i := range group.Rules {
			if remote := group.Rules[i].RemoteGroup; s.UnknownPorts != nil && slices.Contains(s.UnknownPorts.SecurityGroups, remote) {
				joined = append(joined, remote)
			}
		}
	}
	flood := "filter"
	if s.PassFloods {
		flood = "pass"
	}
	settings := otherFields(&s.Settings, knownSettings)
	settings["flood"] = flood
	settings["permitted_ethertypes"] = sorted(ethertypes)
	settings["remote groups of unknown ports"] = sorted(joined)
	return settings
}

// portSettings has only those that apply to the port.
func (s *side) portSettings(port *policy.Port) map[string]string {
	if port.Unfiltered || port.Closed != "" {
		return nil
	}
	var macs []string
	for _, source := range port.HeldSources() {
		if source.MAC != port.MAC {
			macs = append(macs, policy.FormatPrefix(source.Prefix)+" at "+source.MAC.String())
		}
	}
	settings := map[string]string{
		"mac_address": port.MAC.String(), "address pairs at other MACs": sorted(macs), "learn": sorted(port.Learn.Words()),
		"stateful": fmt.Sprint(!s.index.Stateless(port)), "conntrack_limit": "", "anti_spoofing": "ip",
	}
	if port.AnyAddress {
		settings["anti_spoofing"] = "mac"
	}
	maps.Copy(settings, otherFields(port, knownPortFields))
	if limit := cmp.Or(port.ConntrackLimit, s.ConntrackLimit); limit > 0 {
		settings["conntrack_limit"] = fmt.Sprint(limit)
	}
	if !port.FromTemplate {
		var ids []string
		for key, value := range port.ExternalIDs {
			ids = append(ids, key+"="+value)
		}
		settings["interface"] = port.Interface
		settings["external_ids"] = sorted(ids)
	}
	return settings
}

// The fields that the comparison has dealt with in its own way, or that change no verdict.
var (
	knownSettings   = strings.Fields("permitted_ethertypes conntrack_limit pass_floods floods_follow_plugs log_drops unknown_ports opens_unknown_ports")
	knownPortFields = strings.Fields(`name alias description interface external_ids network project tag mac fixed_ips address_pairs security_groups
		conntrack_limit learn serves learned_ips from_template kept audit log_drops logged_groups unfiltered closed any_address`)
)

// otherFields returns the JSON of each field of a struct that is not among the known ones, or "" if it is unset.
// So a new key is a difference until someone decides otherwise.
func otherFields(item any, known []string) map[string]string {
	others := map[string]string{}
	for field, value := range reflect.ValueOf(item).Elem().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "-" || slices.Contains(known, name) {
			continue
		}
		others[name] = ""
		if encoded, _ := json.Marshal(value.Interface()); !value.IsZero() {
			others[name] = string(encoded)
		}
	}
	return others
}
