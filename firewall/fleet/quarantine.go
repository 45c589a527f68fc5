package fleet

import (
	"context"
	"errors"
	"fmt"

	"github.com/ovsfw/ovsfw/firewall/overlay"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Quarantine cuts a VM off on whichever host it is. The block's Port is any of the VM's names.
func (a *Admin) Quarantine(ctx context.Context, asked policy.Block) error {
	p, err := a.Read(ctx)
	if err != nil {
		return err
	}
	port, err := findVM(asked.Port, p)
	if err != nil {
		return Refusal(err.Error())
	}
	block, err := overlay.NewQuarantine(asked, port, p)
	if err != nil {
		return Refusal(err.Error())
	}
	block.Port = nameInQuarantine(port, p)
	return a.Block(ctx, block)
}

// Release ends the fleet's quarantine of a VM.
func (a *Admin) Release(ctx context.Context, name string) error {
	p, err := a.Read(ctx)
	if err != nil {
		return err
	}
	if port, err := findVM(name, p); err == nil { // Or else the VM has left the policy, and has only its old name.
		name = nameInQuarantine(port, p)
	}
	return a.Unblock(ctx, policy.BlockID{Port: name})
}

// findVM takes a MAC for a VM that the policy does not name.
func findVM(name string, p *policy.Policy) (*policy.Port, error) {
	port, err := p.FindPort(name)
	if !errors.Is(err, policy.ErrNoSuchPort) {
		return port, err
	}
	mac, macErr := policy.ParseMAC(name)
	if macErr != nil {
		return nil, fmt.Errorf("%w in the fleet's policy; for any other VM, give its MAC", err)
	}
	return &policy.Port{Name: mac.String(), MAC: mac, Unfiltered: p.UnknownPorts == nil}, nil
}

// nameInQuarantine is the name that the port had when it was cut off, or else its present one.
func nameInQuarantine(port *policy.Port, p *policy.Policy) string {
	for _, block := range p.Blocks {
		if block.Holds(port) {
			return block.Port
		}
	}
	return port.Name
}
