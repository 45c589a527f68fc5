package overlay

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/state"
)

func findVM(name string, inForce *state.Record, view *ovsdb.View) (plan.Port, error) {
	return plan.FindVM(inForce.Policy.VMCalled(name), inForce.Policy, view, plan.BindOptions{CoversAllPorts: inForce.CoversAllPorts(), ManyHosts: inForce.IsShared()})
}

func quarantine(blocks []policy.Block, asked policy.Block, inForce *state.Record, view *ovsdb.View) ([]policy.Block, error) {
	vm, err := findVM(asked.Port, inForce, view)
	if err != nil {
		return nil, err
	}
	if vm.Interface == nil && inForce.IsShared() {
		return nil, fmt.Errorf("port %q is not plugged on this host; run this where it is, or give --etcd", vm.Label())
	}
	for _, port := range portsOf(vm, inForce.Policy) {
		added, err := NewQuarantine(asked, port, inForce.Policy)
		if err != nil {
			return nil, err
		}
		added.Interface = vm.Identity().Interface // Not in a fleet's, where every host may have one of that name.
		blocks = append(slices.DeleteFunc(blocks, func(older policy.Block) bool { return older.Holds(port) }), added)
	}
	return blocks, nil
}

// portsOf returns more than one for a VM on a trunk.
func portsOf(vm plan.Port, p *policy.Policy) []*policy.Port {
	ports := []*policy.Port{vm.Identity()}
	if vm.Policy != nil {
		ports = append(ports, p.WithItsTrunk(vm.Policy)[1:]...)
	}
	return ports
}

// NewQuarantine returns the block that cuts one of a policy's VMs off, with the end and the exceptions that were asked for.
func NewQuarantine(asked policy.Block, port *policy.Port, p *policy.Policy) (policy.Block, error) {
	added := policy.Block{AllowFrom: asked.AllowFrom, Until: asked.Until.UTC()}
	added.Identify(port, p)
	switch {
	case !added.IsSound():
		return added, fmt.Errorf("a quarantine can spare up to %d valid prefixes", policy.MaxAllowFrom)
	case port.Unfiltered && len(added.AllowFrom) > 0:
		return added, fmt.Errorf("%q has no filter, so it can only be cut off whole; leave out --allow-from", asked.Port)
	}
	return added, nil
}

func release(blocks []policy.Block, name string, inForce *state.Record, view *ovsdb.View) ([]policy.Block, error) {
	mac, _ := policy.ParseMAC(name)
	ports := []*policy.Port{{Name: name, MAC: mac}} // The VM may be gone.
	switch vm, err := findVM(name, inForce, view); {
	case err == nil:
		ports = portsOf(vm, inForce.Policy)
	case !errors.Is(err, policy.ErrNoSuchPort):
		return nil, err
	}
	isMeant := func(b policy.Block) bool { return slices.ContainsFunc(ports, b.Holds) }
	switch {
	case slices.ContainsFunc(blocks, isMeant):
		return slices.DeleteFunc(blocks, isMeant), nil
	case slices.ContainsFunc(blocksOf(inForce.Policy, true), isMeant):
		return nil, fmt.Errorf("%.255q is in the whole fleet's quarantine; release it with --etcd", name)
	}
	return nil, fmt.Errorf(`%.255q is not in quarantine; "fwctl quarantine" lists those that are`, name)
}
