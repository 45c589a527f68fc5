package learn

import (
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/pipeline"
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
	// vlans has each plugged port's, by its name.
	vlans    map[string]policy.VLAN
	learners map[policy.MAC][]*policy.Port
	// holders has the ports that hold each narrow prefix, and groups a group with it for a member.
	holders map[netip.Prefix][]*policy.Port
	groups  map[netip.Prefix]*policy.SecurityGroup
}

// NewRegistry reads a policy with its template's ports. VLANs is as for [Ledger.Follow].
func NewRegistry(p *policy.Policy, vlans map[string]policy.VLAN) *Registry {
	r := &Registry{vlans, map[policy.MAC][]*policy.Port{}, map[netip.Prefix][]*policy.Port{}, map[netip.Prefix]*policy.SecurityGroup{}}
	for i := range p.Ports {
		if port := &p.Ports[i]; port.Learn != (policy.Learn{}) && !port.Unfiltered {
			r.learners[port.MAC] = append(r.learners[port.MAC], port)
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

// learner returns the port that learns for a VM, or nil. One that is plugged there comes before one that may be.
func (r *Registry) learner(vm VM) (found *policy.Port) {
	for _, port := range r.learners[vm.MAC] {
		if vlan := r.vlans[port.Name]; vlan == vm.VLAN || found == nil && vlan.MayBe(vm.VLAN) {
			found = port
		}
	}
	return found
}

func isForAVM(ip netip.Addr) bool {
	return !ip.Is4In6() && ip.Zone() == "" && (ip.IsGlobalUnicast() || ip.IsLinkLocalUnicast()) && !pipeline.ProberPrefix.Contains(ip)
}

// Check says why the policy does not let an address be learned, whatever else has been.
func (r *Registry) Check(l policy.Learned) error {
	port := r.learner(vmOf(l))
	switch {
	case port == nil:
		return fmt.Errorf("no port with the MAC %s learns its addresses", l.MAC)
	case !learnsSo(port.Learn, l):
		return fmt.Errorf("the port does not learn it by %.16q", l.By)
	case !isForAVM(l.Address):
		return errors.New("it is no address for a VM")
	case slices.Contains(port.FixedIPs, l.Address): // It is noted all the same, so that it outlasts its line in the policy.
		return nil
	}
	for prefix := range narrowPrefixesOf(l.Address) {
		if slices.Contains(r.holders[prefix], port) {
			return errHasIt
		}
		for _, holder := range r.holders[prefix] {
			if vlan := r.vlans[holder.Name]; vlan.MayBe(l.VLAN) && (!l.Apart || vlan == l.VLAN) {
				return fmt.Errorf("port %q has it", holder.Label())
			}
		}
		if group := r.groups[prefix]; group != nil {
			return fmt.Errorf("a member of group %q has it", group.Label())
		}
	}
	if maker := r.makerOf(l.Address); l.By == ByDAD && maker != nil && maker.MAC != l.MAC {
		return fmt.Errorf("it is made from the MAC of port %q", maker.Label())
	}
	return nil
}

func narrowPrefixesOf(ip netip.Addr) iter.Seq[netip.Prefix] {
	return func(yield func(netip.Prefix) bool) {
		for bits := ip.BitLen(); bits > ip.BitLen()-networkBits && yield(netip.PrefixFrom(ip, bits).Masked()); {
			bits--
		}
	}
}

// makerOf returns the port whose MAC gives an IPv6 address by EUI-64, in any prefix, or nil.
func (r *Registry) makerOf(ip netip.Addr) *policy.Port {
	local := ip.As16()
	copy(local[:], []byte{0xfe, 0x80, 0, 0, 0, 0, 0, 0})
	for _, port := range r.holders[policy.HostPrefix(netip.AddrFrom16(local))] {
		if port.LinkLocal().As16() == local {
			return port
		}
	}
	return nil
}

func (r *Registry) isFixedOnAnotherVLAN(l policy.Learned) bool {
	elsewhere := false
	for prefix := range narrowPrefixesOf(l.Address) {
		for _, holder := range r.holders[prefix] {
			if r.vlans[holder.Name].MayBe(l.VLAN) {
				return false
			}
			elsewhere = true
		}
	}
	return elsewhere
}

func learnsSo(from policy.Learn, l policy.Learned) bool {
	if l.Address.Is4() {
		return from.DHCP && l.By == ByDHCP
	}
	return from.IPv6 && (l.By == ByDHCPv6 || l.By == ByDAD)
}

// Held returns, by the port's name, those addresses of a list that are not dormant. Of two that clash, the earlier counts.
func (r *Registry) Held(list []policy.Learned) map[string][]netip.Addr {
	held := map[string][]netip.Addr{}
	takenOn := map[netip.Addr][]policy.VLAN{}
	for _, l := range list {
		if r.Check(l) != nil || slices.ContainsFunc(takenOn[l.Address], l.VLAN.MayBe) {
			continue
		}
		if port := r.learner(vmOf(l)); len(held[port.Name]) < MaxAddresses && !slices.Contains(held[port.Name], l.Address) {
			takenOn[l.Address] = append(takenOn[l.Address], l.VLAN)
			held[port.Name] = append(held[port.Name], l.Address)
		}
	}
	return held
}
