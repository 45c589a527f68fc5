package policy

import (
	"math"
	"net/netip"
	"slices"
	"time"

	"go4.org/netipx"
)

// Remote names a security group or an address group whose addresses a rule allows.
type Remote struct {
	Name           string
	IsAddressGroup bool
}

// Remote returns the group that the rule names, or the zero value.
func (r *Rule) Remote() Remote {
	if r.RemoteAddressGroup != "" {
		return Remote{r.RemoteAddressGroup, true}
	}
	return Remote{Name: r.RemoteGroup}
}

// Index answers questions about one valid policy. It is not safe for concurrent use.
type Index struct {
	groups        map[string]*SecurityGroup
	addressGroups map[string]*AddressGroup
	portsOf       map[string][]*Port
	sets          map[Remote]memberSets
	// scans counts the questions about an address group that were answered without its set.
	scans map[Remote]int
	// namedInIPv6 has the groups that a rule for IPv6 names. It is made when it is first needed.
	namedInIPv6 map[string]bool
	// blocks is made when it is first needed, from blockList.
	blocks      map[netip.Prefix][]*Block
	blockList   []Block
	quarantines []Block
	hasNames    bool
	resolvers   []netip.Addr
	resolved    []Resolved
	// named has the results of [Index.resolvedIn].
	named map[*AddressGroup]map[netip.Addr]string
	// reasons has the words for each rule that has decided a packet.
	reasons map[*Rule]string
	// now, unless zero, is the time at which verdicts are given.
	now time.Time
}

// NewIndex indexes p, which must not change afterwards. Nil counts as an empty policy.
func NewIndex(p *Policy) *Index {
	if p == nil {
		p = &Policy{}
	}
	x := &Index{
		groups:        make(map[string]*SecurityGroup, len(p.SecurityGroups)),
		addressGroups: make(map[string]*AddressGroup, len(p.AddressGroups)),
		portsOf:       map[string][]*Port{},
		sets:          map[Remote]memberSets{},
		scans:         map[Remote]int{},
		blockList:     p.Blocks,
		hasNames:      p.HasNames(),
		resolvers:     p.Resolvers,
		resolved:      p.Resolved,
		named:         map[*AddressGroup]map[netip.Addr]string{},
		reasons:       map[*Rule]string{},
	}
	for _, block := range p.Blocks {
		if block.IsQuarantine() {
			x.quarantines = append(x.quarantines, block)
		}
	}
	for i := range p.SecurityGroups {
		x.groups[p.SecurityGroups[i].Name] = &p.SecurityGroups[i]
	}
	for i := range p.AddressGroups {
		x.addressGroups[p.AddressGroups[i].Name] = &p.AddressGroups[i]
	}
	for i := range p.Ports {
		for _, group := range p.Ports[i].SecurityGroups {
			x.portsOf[group] = append(x.portsOf[group], &p.Ports[i])
		}
	}
	return x
}

// At returns an index that judges without the rules that have expired by then.
func (x *Index) At(now time.Time) *Index {
	later := *x
	later.now = now
	return &later
}

// Group returns the security group of that name, or nil.
func (x *Index) Group(name string) *SecurityGroup { return x.groups[name] }

// AddressGroup returns the one of that name, or nil.
func (x *Index) AddressGroup(name string) *AddressGroup { return x.addressGroups[name] }

// RulesOf returns the rules of all of a port's groups.
func (x *Index) RulesOf(port *Port) (rules []GroupRule) {
	for _, name := range port.SecurityGroups {
		group := x.groups[name]
		for i := range group.Rules {
			rules = append(rules, GroupRule{group, &group.Rules[i]})
		}
	}
	return rules
}

// PortsOf returns the ports that are in a security group.
func (x *Index) PortsOf(group string) []*Port { return x.portsOf[group] }

// Describe puts a rule in one line, in the names that people know.
func (x *Index) Describe(rule *Rule) string {
	text := rule.describe(x.label(rule.Remote()))
	if rule.Action != Allow {
		return string(rule.Action) + " " + text
	}
	return text
}

// IsBlocked reports whether a block holds ip at a port.
func (x *Index) IsBlocked(port *Port, ip netip.Addr) bool { return x.blockOf(port, ip) != nil }

// blockOf returns the narrowest block that holds ip at a port, or nil.
func (x *Index) blockOf(port *Port, ip netip.Addr) *Block {
	if len(x.blockList) == 0 {
		return nil
	}
	if x.blocks == nil {
		x.blocks = make(map[netip.Prefix][]*Block, len(x.blockList))
		for i := range x.blockList {
			prefix := x.blockList[i].Prefix.Masked()
			x.blocks[prefix] = append(x.blocks[prefix], &x.blockList[i])
		}
	}
	for bits := ip.BitLen(); bits >= 0; bits-- {
		for _, block := range x.blocks[netip.PrefixFrom(ip, bits).Masked()] {
			if block.Network.Has(port) {
				return block
			}
		}
	}
	return nil
}

func (x *Index) label(remote Remote) string {
	if group := x.addressGroups[remote.Name]; group != nil && remote.IsAddressGroup {
		return group.Label()
	}
	if group := x.groups[remote.Name]; group != nil && !remote.IsAddressGroup {
		return group.Label()
	}
	return remote.Name
}

// Stateless reports whether the port's packets bypass conntrack.
func (x *Index) Stateless(port *Port) bool {
	stateful, stateless := x.groupsByKind(port)
	return stateful == nil && stateless != nil
}

// groupsByKind returns one of the port's groups of each kind. A stateful group without rules
// does not count: Neutron tells its driver a group's kind only through the rules.
func (x *Index) groupsByKind(port *Port) (stateful, stateless *SecurityGroup) {
	for _, name := range port.SecurityGroups {
		switch group := x.groups[name]; {
		case group == nil:
		case group.Stateless:
			stateless = group
		case len(group.Rules) > 0:
			stateful = group
		}
	}
	return stateful, stateless
}

// Members returns a remote's addresses, in no order and maybe with repeats. One that has a MAC
// counts only in frames from or to that MAC.
//
// That is the case for the prefixes of a MAC that claims more than any one network holds, such
// as a router's 0.0.0.0/0 or two halves of it. They would otherwise make everyone a member.
func (x *Index) Members(remote Remote) []Address {
	if remote.IsAddressGroup {
		members := x.addressGroups[remote.Name].members()
		for ip := range x.resolvedIn(x.addressGroups[remote.Name]) {
			members = append(members, Address{Prefix: HostPrefix(ip)})
		}
		return members
	}
	var members []Address
	if group := x.groups[remote.Name]; group != nil {
		members = slices.Clone(group.Members)
		for _, port := range x.portsOf[remote.Name] {
			members = append(members, port.Addresses()...)
		}
	}
	wide := wideClaims(members)
	for i := range members {
		member := &members[i]
		member.Prefix = member.Prefix.Masked()
		if member.Prefix.IsSingleIP() || !wide[claimOf(*member)] {
			member.MAC = MAC{}
		}
	}
	return members
}

// StatedMembers returns those that a security group lists itself, each with its MAC only where that can
// change a verdict: for a prefix, which may be a router's, and for the sake of its link-local address.
func (x *Index) StatedMembers(group string) []Address {
	members := append([]Address(nil), x.groups[group].Members...)
	for i := range members {
		if members[i].Prefix.IsSingleIP() && !x.isNamedInIPv6(group) {
			members[i].MAC = MAC{}
		}
	}
	return members
}

// Peers returns all that a rule matches by naming a remote: its [Index.Members], and the link-local addresses
// of those whose MAC is known. In IPv6, VRRP and OSPF speak from these alone.
func (x *Index) Peers(remote Remote) []Address {
	if remote.IsAddressGroup || !x.isNamedInIPv6(remote.Name) { // To any other rule they would only be flows.
		return x.Members(remote)
	}
	return append(x.Members(remote), x.linkLocals(x.groups[remote.Name])...)
}

func (x *Index) isNamedInIPv6(group string) bool {
	if x.namedInIPv6 == nil {
		x.namedInIPv6 = map[string]bool{}
		for _, g := range x.groups {
			for i := range g.Rules {
				if rule := &g.Rules[i]; x.groups[rule.RemoteGroup] != nil && rule.Covers(IPv6) {
					x.namedInIPv6[rule.RemoteGroup] = true
				}
			}
		}
	}
	return x.namedInIPv6[group]
}

func (x *Index) linkLocals(group *SecurityGroup) (addresses []Address) {
	var builder netipx.IPSetBuilder
	for _, member := range group.Members {
		if !member.MAC.IsZero() && !member.MAC.IsMulticast() {
			builder.Add(member.MAC.LinkLocal())
		}
	}
	for _, port := range x.portsOf[group.Name] {
		if !port.MAC.IsZero() {
			builder.Add(port.LinkLocal())
		}
	}
	set, _ := builder.IPSet() // It fails only for invalid addresses.
	for _, prefix := range set.Prefixes() {
		addresses = append(addresses, Address{Prefix: prefix})
	}
	return addresses
}

type claim struct {
	mac MAC
	is4 bool
}

func claimOf(a Address) claim { return claim{a.MAC, a.Prefix.Addr().Is4()} }

// wideClaims finds the MACs whose prefixes add up to twice an IPv4 /8 or an IPv6 /16, or more.
func wideClaims(members []Address) map[claim]bool {
	shares := map[claim]float64{}
	seen := map[Address]bool{}
	wide := map[claim]bool{}
	for _, member := range members {
		if member.Prefix.IsSingleIP() || seen[member] {
			continue
		}
		seen[member] = true
		holder := claimOf(member)
		shares[holder] += math.Ldexp(1, LargestNetwork(member.Prefix.Addr())-member.Prefix.Bits())
		wide[holder] = shares[holder] >= 2
	}
	return wide
}

// memberSets has a remote's addresses by the MAC with which they count. Those that count with any
// MAC are under the zero one.
type memberSets map[MAC]*netipx.IPSet

func newMemberSets(members []Address) memberSets {
	builders := map[MAC]*netipx.IPSetBuilder{}
	for _, member := range members {
		if builders[member.MAC] == nil {
			builders[member.MAC] = new(netipx.IPSetBuilder)
		}
		builders[member.MAC].AddPrefix(member.Prefix)
	}
	sets := make(memberSets, len(builders))
	for mac, builder := range builders {
		sets[mac], _ = builder.IPSet() // It fails only for invalid prefixes, and leaves those out.
	}
	return sets
}

func (s memberSets) contains(ip netip.Addr, mac MAC) bool {
	return s[mac] != nil && s[mac].Contains(ip.WithZone(""))
}

func (x *Index) isMember(remote Remote, ip netip.Addr, mac MAC) bool {
	const worthASet = 100 // Sorting a long list takes about as long as going through it this often.
	if remote.IsAddressGroup && x.scans[remote] < worthASet {
		x.scans[remote]++
		group := x.addressGroups[remote.Name]
		return group.contains(ip.WithZone("")) || x.resolvedIn(group)[ip] != ""
	}
	if x.sets[remote] == nil {
		x.sets[remote] = newMemberSets(x.Peers(remote))
	}
	sets := x.sets[remote]
	return sets.contains(ip, MAC{}) || sets.contains(ip, mac)
}
