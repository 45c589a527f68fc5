package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// checkHosts refuses a policy that a live host could not read, or that would leave one of its VMs out.
func (p *push) checkHosts(current, next *policy.Policy) error {
	if err := refuseUnreadable(p.hosts, next); err != nil {
		return err
	}
	if next.SpeaksOfUnknownPorts() {
		return nil
	}
	if left := leftOut(p.hosts, cmp.Or(current, &policy.Policy{}), next); len(left) > 0 {
		return Refusal(fmt.Sprintf("the policy leaves out what is running and filtered: %s; %s", strings.Join(abridge(left), ", "), plan.LeftOutMends))
	}
	return nil
}

// closedByQuarantine is how a host reports a VM that no policy names, and that stays cut off under the next one.
const closedByQuarantine = "quarantined"

// leftOut names the ports that live hosts filter or close, and that next would not find. A host calls a port by
// its name in the current policy, or else by its MAC or its interface.
func leftOut(hosts []*Host, current, next *policy.Policy) (left []string) {
	named := map[string]bool{}
	definitions := map[string]*policy.Port{}
	for i := range next.Ports {
		for _, mark := range append(marksOf(&next.Ports[i]), "name "+next.Ports[i].Name, "interface "+next.Ports[i].Interface) {
			named[mark] = true
		}
	}
	for i := range current.Ports {
		definitions[current.Ports[i].Name] = &current.Ports[i]
	}
	for _, host := range hosts {
		for _, name := range slices.Sorted(maps.Keys(host.Ports)) {
			marks := []string{"name " + name, "mac " + name, "interface " + name}
			if port := definitions[name]; port != nil {
				marks = marksOf(port)
			}
			needsAPort := host.Ports[name] != "unfiltered" && host.Ports[name] != closedByQuarantine
			if host.Live && needsAPort && !slices.ContainsFunc(marks, func(mark string) bool { return named[mark] }) {
				left = append(left, fmt.Sprintf("port %q on host %s", name, host.ID))
			}
		}
	}
	return left
}

// marksOf returns each way by which a port can be found.
func marksOf(port *policy.Port) (marks []string) {
	if !port.MAC.IsZero() {
		marks = append(marks, "mac "+port.MAC.String())
	}
	if len(port.ExternalIDs) > 0 {
		marks = append(marks, fmt.Sprintf("external_ids %q", port.ExternalIDs))
	}
	if port.Interface != "" { // Each host may have an interface of that name, so that alone is not enough.
		marks = append(marks, fmt.Sprintf("interface %q of %q", port.Interface, port.Name))
	}
	return marks
}
