package policy

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// A Network is the ID of one of Neutron's networks, or the number of a VLAN. The empty one stands for all.
type Network string

// HighestVLAN is the last tag that a network can have.
const HighestVLAN = 4094

var neutronID = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// IsNeutronID reports whether text has the form of one.
func IsNeutronID(text string) bool { return neutronID.MatchString(text) }

// ParseNetwork reads what a user types.
func ParseNetwork(text string) (Network, error) {
	if tag, err := strconv.ParseUint(text, 10, 16); err == nil && tag >= 1 && tag <= HighestVLAN {
		return Network(fmt.Sprint(tag)), nil
	}
	if id := strings.ToLower(text); IsNeutronID(id) {
		return Network(id), nil
	}
	return "", fmt.Errorf("%.64q is neither the ID of a Neutron network nor a VLAN from 1 to %d", text, HighestVLAN)
}

// VLAN returns the network's tag, or 0 if it is not a VLAN.
func (n Network) VLAN() uint16 {
	tag, err := strconv.ParseUint(string(n), 10, 12)
	if err != nil {
		return 0
	}
	return uint16(tag)
}

// Has reports whether a port is on the network. One whose driver is too old to name its network may be on any of Neutron's.
func (n Network) Has(port *Port) bool {
	if tag := n.VLAN(); tag != 0 {
		return port.Tag == tag
	}
	return n == "" || port.Network == "" || port.Network == string(n)
}

// Describe is for a sentence.
func (n Network) Describe() string {
	if n.VLAN() != 0 {
		return "VLAN " + string(n)
	}
	return "network " + string(n)
}
