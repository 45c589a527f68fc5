package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// LeftOutMends are the two ways to leave a running VM unfiltered.
const LeftOutMends = `to leave it open, name it with "port_security_enabled: false", or write "unknown_ports: open"`

// LeftOut describes each VM that is running and filtered, and that the policy leaves out without saying what
// such a VM gets. One that the host has kept counts too.
func (c *Change) LeftOut() (faults []string) {
	if c.Record.CoversAllPorts() || c.Record.Policy.SpeaksOfUnknownPorts() {
		return nil
	}
	named := map[string]bool{}
	describe := func(vm string) {
		faults = append(faults, fmt.Sprintf("the policy leaves out %s, which is running and filtered; %s", vm, LeftOutMends))
	}
	for _, port := range c.Binding.Ports {
		if port.Interface == nil {
			continue
		}
		named[port.Interface.Name] = true
		if port.Policy != nil && port.Policy.Kept && !c.Record.IsShared() {
			describe(describeKept(port))
		}
	}
	for _, iface := range c.View.Interfaces { // The last policy may be lost, but its flows tell.
		if c.Before.Managed[iface.OFPort] && !c.Before.ClosedForNow[iface.OFPort] && !named[iface.Name] {
			describe("interface " + iface.Name)
		}
	}
	return faults
}

// KeptMark goes after the name of a port that a host keeps, if the new policy has another port of that name.
const KeptMark = "'"

func describeKept(port Port) string {
	if name, clashes := strings.CutSuffix(port.Label(), KeptMark); clashes {
		return fmt.Sprintf("the VM that port %q named until now (interface %s, MAC %s)", name, port.Interface.Name, port.Policy.MAC)
	}
	return fmt.Sprintf("port %q (interface %s)", port.Label(), port.Interface.Name)
}

// RefuseIfCutShort is for a file's policy that is offered after another record, which may be nil.
func RefuseIfCutShort(offered, last *state.Record) error {
	if last == nil || offered.Source != state.File || offered.Policy == nil || offered.Policy.Ports != nil {
		return nil
	}
	named := slices.DeleteFunc(slices.Clone(last.Policy.Ports), policy.Port.IsAdded)
	if len(named) > 0 && offered.Policy.LooksCutShort(len(named)) {
		return &PolicyError{[]string{"the policy " + policy.ErrCutShort.Error()}}
	}
	return nil
}
