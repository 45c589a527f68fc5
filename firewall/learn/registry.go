package learn

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// MaxAddresses is the most that one port learns.
const MaxAddresses = 32

// A prefix with fewer host bits than a network names particular machines. A larger one, such as a
// router's address pair, holds every VM's address, and so cannot keep them from it.
const networkBits = 8

// errHasIt is no refusal to speak of: the port has the address as a pair, or by its MAC.
var errHasIt = errors.New("the policy gives the port that address")

// A Registry knows which ports learn, and which addresses a policy has given away.
type Registry struct {
	learners map[policy.MAC]*policy.Port
	// holders has the ports that hold each narrow prefix, and groups a group with it for a member.
	holders map[netip.Prefix][]*policy.Port
	groups  map[netip.Prefix]*policy.SecurityGroup
}

// NewRegistry reads a policy with its template's ports.
func NewRegistry(p *policy.Policy) *Registry {
	r := &Registry{map[policy.MAC]*policy.Port{}, map[netip.Prefix][]*policy.Port{}, map[netip.Prefix]*policy.SecurityGroup{}}
	for i := range p.Ports {
		if port := &p.Ports[i]; port.Learn != (policy.Learn{}) && !port.Unfiltered {
			r.learners[port.MAC] = port
		}
	}
	if len(r.learners) == 0 {
		return r
	}
	for i := range p.Ports {
		port := &p.Ports[i]
		hold := func(prefix netip.Prefix) { r.holders[prefix] = append(r.holders[prefix], port) }
		hold(policy.HostPrefix(port.LinkLocal()))
		for _, ip := range port.FixedIPs {
			hold(policy.HostPrefix(ip))
		}
		for _, pair := range port.AddressPairs {
			hold(pair.Prefix.Masked())
		}
	}
	for i := range p.SecurityGroups {
		for _, member := range p.SecurityGroups[i].Members {
			r.groups[member.Prefix.Masked()] = &p.SecurityGroups[i]
		}
	}
	return r
}

// Check says why the policy does not let an address be learned, whatever else has been.
func (r *Registry) Check(l policy.Learned) error {
	port := r.learners[l.MAC]
	ip := l.Address
	switch {
	case port == nil:
		return fmt.Errorf("no port with the MAC %s learns its addresses", l.MAC)
	case !learnsSo(port.Learn, l):
		return fmt.Errorf("the port does not learn it by %.16q", l.By)
	case ip.Is4In6() || ip.Zone() != "" || !ip.IsGlobalUnicast() && !ip.IsLinkLocalUnicast():
		return errors.New("it is no address for a VM")
	}
	if slices.Contains(port.FixedIPs, ip) { // It is noted all the same, so that it outlasts its line in the policy.
		return nil
	}
	for bits := ip.BitLen(); bits > ip.BitLen()-networkBits; bits-- {
		prefix := netip.PrefixFrom(ip, bits).Masked()
		for _, holder := range r.holders[prefix] {
			if holder == port {
				return errHasIt
			}
		}
		if holders := r.holders[prefix]; len(holders) > 0 {
			return fmt.Errorf("port %q has it", holders[0].Label())
		}
		if group := r.groups[prefix]; group != nil {
			return fmt.Errorf("a member of group %q has it", group.Label())
		}
	}
	return nil
}

func learnsSo(from policy.Learn, l policy.Learned) bool {
	if l.Address.Is4() {
		return from.DHCP && l.By == ByDHCP
	}
	return from.IPv6 && (l.By == ByDHCPv6 || l.By == ByDAD)
}

// Admitted returns those of a list that may stand together. Of two that clash, the earlier does.
func (r *Registry) Admitted(list []policy.Learned) (admitted []policy.Learned) {
	taken := map[netip.Addr]bool{}
	counts := map[policy.MAC]int{}
	for _, l := range list {
		if !taken[l.Address] && counts[l.MAC] < MaxAddresses && r.Check(l) == nil {
			taken[l.Address] = true
			admitted = append(admitted, l)
			counts[l.MAC]++
		}
	}
	return admitted
}
