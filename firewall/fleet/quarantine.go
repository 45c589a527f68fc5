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
	block, err := overlay.NewQuarantine(asked, port, p)
	if err != nil {
		return Refusal(err.Error())
	}
	block.Port = cmp.Or(quarantinedAs(port, p), block.Port)
	return a.Block(ctx, block)
}

// Release ends the fleet's quarantine of a VM.
func (a *Admin) Release(ctx context.Context, name string) error {
	p, err := a.Read(ctx)
	if err != nil {
		return err
	}
	request := policy.Block{Port: name}
	if port, err := a.findVM(ctx, name, p); err == nil { // Or else the VM has left the policy, and goes by what the list shows.
		request.Identify(port, p)
		request.Port = cmp.Or(quarantinedAs(port, p), request.Port)
	}
	return a.Unblock(ctx, request.ID())
}

// findVM also knows the VMs that have a port from the template on a live host. Any other has no name in the fleet.
func (a *Admin) findVM(ctx context.Context, name string, p *policy.Policy) (*policy.Port, error) {
	port, err := p.FindPort(p.NameFor(name))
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
