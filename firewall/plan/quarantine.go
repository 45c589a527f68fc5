package plan

import (
	"slices"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// closedByQuarantine is the reason for a VM that has no filter with which to spare anyone.
const closedByQuarantine = "in quarantine"

// Identity returns what a quarantine knows the port by. A VM that the policy does not name goes by its
// MAC, because its interface's name may pass to another VM.
func (p Port) Identity() *policy.Port {
	switch {
	case p.Policy != nil:
		return p.Policy
	case AttachedMAC(p.Interface).IsZero():
		return &policy.Port{Name: p.Interface.Name, Interface: p.Interface.Name, Unfiltered: true}
	}
	mac := AttachedMAC(p.Interface)
	return &policy.Port{Name: mac.String(), MAC: mac, Unfiltered: true}
}

// FindVM returns the port that a user means by text, which may also be a VM that the policy does not name.
func FindVM(text string, p *policy.Policy, view *ovsdb.View, options BindOptions) (Port, error) {
	b := binder{Binding: &Binding{}, policy: p, index: policy.NewIndex(p), view: view, options: options}
	b.findPorts()
	found, err := policy.Called(text, slices.Concat(b.Ports, b.Unnamed), Port.Names)
	if err != nil {
		return Port{}, err
	}
	return found[0], nil
}
