package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/overlay"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Quarantine cuts a VM off on whichever host it is. The block's Port is any of the VM's names.
func (a *Admin) Quarantine(ctx context.Context, asked policy.Block) error {
	p, err := a.Read(ctx)
	if err != nil {
		return err
	}
	port, err := a.findVM(ctx, asked.Port, p)
	if err != nil {
		return Refusal(err.Error())
	}
	for _, id := range quarantinesOf(port, p) {
		block, err := overlay.NewQuarantine(asked, port, p)
		if err != nil {
			return Refusal(err.Error())
		}
		block.Port = id.Port
		if err := a.Block(ctx, block); err != nil {
			return err
		}
	}
	return nil
}

// quarantinesOf returns what a VM's quarantine is called, or would be. A trunk has one for each of its MACs.
func quarantinesOf(vm *policy.Port, p *policy.Policy) (ids []policy.BlockID) {
	for _, port := range p.WithItsTrunk(vm) {
		var block policy.Block
		block.Identify(port, p)
		block.Port = cmp.Or(quarantinedAs(port, p), block.Port)
		if !slices.Contains(ids, block.ID()) {
			ids = append(ids, block.ID())
		}
	}
	return ids
}

// Release ends the fleet's quarantine of a VM.
func (a *Admin) Release(ctx context.Context, name string) error {
	p, err := a.Read(ctx)
	if err != nil {
		return err
	}
	ids := []policy.BlockID{policy.Block{Port: name}.ID()}
	if port, err := a.findVM(ctx, name, p); err == nil { // Or else the VM has left the policy, and goes by what the list shows.
		ids = quarantinesOf(port, p)
	}
	for _, id := range ids {
		err = errors.Join(err, a.Unblock(ctx, id))
	}
	return err
}

// findVM also knows the VMs that have a port from the template on a live host. Any other has no name in the fleet.
func (a *Admin) findVM(ctx context.Context, name string, p *policy.Policy) (*policy.Port, error) {
	port, err := p.FindPort(p.VMCalled(name))
	if !errors.Is(err, policy.ErrNoSuchPort) {
		return port, err
	}
	if mac, macErr := policy.ParseMAC(name); macErr == nil {
		hosts, _ := a.readHosts(ctx) // Without them, it is not found.
		if slices.ContainsFunc(hosts, func(host *Host) bool { return host.Live && host.Ports[mac.String()] != "" }) {
			return &policy.Port{Name: mac.String(), MAC: mac}, nil
		}
	}
	return nil, fmt.Errorf("%w in the fleet's policy; cut such a VM off on its host, without --etcd", err)
}

// quarantinedAs is the [policy.Block.Port] of the port's quarantine, or empty.
func quarantinedAs(port *policy.Port, p *policy.Policy) string {
	for _, block := range p.Blocks {
		if block.Holds(port) {
			return block.Port
		}
	}
	return ""
}
