// Package openstack turns what Neutron says into a policy: from its API, from its agent through
// the driver socket, and from saved output of its command line.
package openstack

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
)

// Gophercloud's own types read null as 0, which makes "ICMP type 0" any ICMP, and a missing
// "stateful" as false. These keep the difference. They also leave values as text, so that one
// bad value spoils one rule and not a whole reply.

// A value is a JSON string, number or boolean. Null is empty.
type value string

func (v *value) UnmarshalJSON(data []byte) error {
	text := string(data)
	switch quoted := data[0] == '"'; {
	case text == "null":
		text = ""
	case quoted && !strings.Contains(text, `\`):
		text = text[1 : len(text)-1]
	case quoted:
		if err := json.Unmarshal(data, &text); err != nil {
			return err
		}
	}
	*v = value(strings.TrimSpace(text))
	return nil
}

func (v value) isFalse() bool { return strings.EqualFold(string(v), "false") }

// An optional is a value that tells null from a key that is left out.
type optional struct {
	value
	present bool
}

func (o *optional) UnmarshalJSON(data []byte) error {
	o.present = true
	return o.value.UnmarshalJSON(data)
}

type neutronRule struct {
	ID                 value    `json:"id"`
	Description        value    `json:"description"`
	Group              value    `json:"security_group_id"`
	Direction          value    `json:"direction"`
	Ethertype          value    `json:"ethertype"`
	Protocol           value    `json:"protocol"`
	PortMin            value    `json:"port_range_min"`
	PortMax            value    `json:"port_range_max"`
	RemotePrefix       value    `json:"remote_ip_prefix"`
	RemoteGroup        value    `json:"remote_group_id"`
	RemoteAddressGroup optional `json:"remote_address_group_id"`

	// The agent gives its driver these as well.
	SourcePrefix      value `json:"source_ip_prefix"`
	DestinationPrefix value `json:"dest_ip_prefix"`
	SourcePortMin     value `json:"source_port_range_min"`
	SourcePortMax     value `json:"source_port_range_max"`
	Stateful          value `json:"stateful"`
}

type neutronGroup struct {
	ID          value         `json:"id"`
	Name        value         `json:"name"`
	Description value         `json:"description"`
	Stateful    value         `json:"stateful"`
	Project     value         `json:"project_id"`
	Rules       []neutronRule `json:"security_group_rules"`
}

type neutronAddressGroup struct {
	ID          value   `json:"id"`
	Name        value   `json:"name"`
	Description value   `json:"description"`
	Addresses   []value `json:"addresses"`
}

// A neutronAddress is an object in the API, and a string or an [ip, mac] pair in the agent.
type neutronAddress struct {
	IP  value `json:"ip_address"`
	MAC value `json:"mac_address"`
}

func (a *neutronAddress) UnmarshalJSON(data []byte) error {
	type object neutronAddress
	switch data[0] {
	case '{':
		return json.Unmarshal(data, (*object)(a))
	case '[':
		// A large group is mostly these pairs, and the decoder's own way costs several times as much.
		if ip, mac, found := bytes.Cut(data[1:len(data)-1], []byte(",")); found && isPlainString(ip) && isPlainString(mac) {
			return errors.Join(a.IP.UnmarshalJSON(ip), a.MAC.UnmarshalJSON(mac))
		}
		var pair [2]value
		err := json.Unmarshal(data, &pair)
		a.IP = pair[0]
		a.MAC = pair[1]
		return err
	}
	return a.IP.UnmarshalJSON(data)
}

func isPlainString(data []byte) bool {
	return len(data) >= 2 && data[0] == '"' && bytes.IndexAny(data[1:], `"\`) == len(data)-2
}

type neutronPort struct {
	ID             value            `json:"id"`
	Name           value            `json:"name"`
	Description    value            `json:"description"`
	Network        value            `json:"network_id"`
	Project        value            `json:"project_id"`
	Device         value            `json:"device_id"`
	MAC            value            `json:"mac_address"`
	FixedIPs       []neutronAddress `json:"fixed_ips"`
	AddressPairs   []neutronAddress `json:"allowed_address_pairs"`
	SecurityGroups []value          `json:"security_groups"`
	PortSecurity   value            `json:"port_security_enabled"`
	AdminStateUp   value            `json:"admin_state_up"`
	DeviceOwner    value            `json:"device_owner"`
	VIFType        value            `json:"binding:vif_type"`
	Profile        struct {
		MigratingTo value `json:"migrating_to"`
	} `json:"binding:profile"`
}

// trusted reports whether Neutron leaves the port unfiltered, whatever its groups.
func (p *neutronPort) trusted() bool {
	return p.PortSecurity.isFalse() || strings.HasPrefix(string(p.DeviceOwner), "network:")
}

func (p *neutronPort) addresses() []neutronAddress {
	all := append(append([]neutronAddress{}, p.FixedIPs...), p.AddressPairs...)
	for i := range all {
		if all[i].MAC == "" {
			all[i].MAC = p.MAC
		}
	}
	return all
}
