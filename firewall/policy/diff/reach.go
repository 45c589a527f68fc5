package diff

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Reach works in three steps. It sorts the ports' addresses and all others into ends, whose members no rule tells
// apart (ends.go). For each pair of ends it asks the evaluator about one packet of each service (allowed.go). And
// it joins the pairs that have the same services into routes (routes.go).

// A Question asks who can open connections to whom.
type Question struct {
	// From and To are each a port, a group, a prefix or "internet". An empty one is everybody.
	From, To string
	// Ways is nil if any two addresses may have a way between them.
	Ways Ways
}

// Ways says where a cloud's networks and routers lead.
type Ways interface {
	// Join reports whether a packet gets from one port to another with its addresses as they are.
	Join(from, to *policy.Port, source, destination netip.Addr) bool
	// FacesInternet reports whether public addresses can connect to a port's address, or for egress be connected to.
	FacesInternet(port *policy.Port, ip netip.Addr, direction policy.Direction) bool
	// FloatingTargets are the addresses for which those answers may differ from their neighbours'.
	FloatingTargets() []netip.Prefix
}

// A Route is services that each sender in From can open to each receiver in To, other than itself.
type Route struct {
	From     *Party        `json:"from"`
	To       *Party        `json:"to"`
	Family   policy.Family `json:"ethertype"`
	Services []*Service    `json:"services"`
}

// A Party is either some ports, or some addresses that no port has.
type Party struct {
	Ports []string `json:"ports,omitempty"`
	// Addresses are prefixes and ranges. With a MAC, they count only at that.
	Addresses []string   `json:"addresses,omitempty"`
	MAC       policy.MAC `json:"mac,omitzero"`
	// Names are DNS names, which stand for whatever addresses they may get.
	Names []string `json:"names,omitempty"`
	// Description says it in short.
	Description string `json:"description"`
	// World is set if the public ones among the addresses are more than any one network has.
	World bool `json:"world,omitempty"`
}

// A Service is the connections that pass for one reason.
type Service struct {
	// Traffic says Packets in short.
	Traffic string    `json:"traffic"`
	Packets []Packets `json:"packets"`
	// Reason is the receiver's, or the sender's if the receiver is no port.
	Reason string `json:"reason"`
	// NeedsNoRule is set for DHCP and discovery.
	NeedsNoRule bool `json:"needs_no_rule,omitempty"`
	// Verdict has the rule behind Reason.
	Verdict policy.Verdict `json:"-"`
}

// Packets are the first packets that have one of the protocols, and match each list that is not empty.
type Packets struct {
	Protocols   []int              `json:"protocols"`
	Ports       []policy.PortRange `json:"ports,omitempty"`
	SourcePorts []policy.PortRange `json:"source_ports,omitempty"`
	ICMPTypes   []policy.PortRange `json:"icmp_types,omitempty"`
	ICMPCodes   []policy.PortRange `json:"icmp_codes,omitempty"`
}

// A survey is the work on one question, in one family.
type survey struct {
	*comparison
	*side
	ways     Ways
	from, to *selection
	family   policy.Family

	rules    map[rulesKey]*sortedRules
	legs     map[string]*leg
	allowed  map[[2]*leg][]*Service
	services map[serviceKey]*Service
	// pairs are those with any service, and pairsOf has each service's positions among them.
	pairs   [][2]*end
	pairsOf map[*Service][]int
	// found has the services in the order in which they were met.
	found []*Service
}

// Reach returns all that a valid policy allows between two selections, as it is enforced now. An error says
// that a selection names nothing, or that ctx has ended.
func Reach(ctx context.Context, p *policy.Policy, q Question, now time.Time) ([]*Route, error) {
	withNames, standIns := policy.WithStandInsForNames(p.AllNames(), p.WithoutExpired(now))
	p = withEveryAddress(withNames[0])
	c := &comparison{sets: newSets(), standIns: standIns}
	whole := &side{p, policy.NewIndex(p), map[policy.Remote]*remote{}}
	from, fromErr := whole.selectBy(q.From)
	to, toErr := whole.selectBy(q.To)
	if err := cmp.Or(fromErr, toErr); err != nil {
		return nil, err
	}
	routes := []*Route{}
	for _, family := range []policy.Family{policy.IPv4, policy.IPv6} {
		s := &survey{
			comparison: c, side: whole, ways: q.Ways, from: from, to: to, family: family,
			rules: map[rulesKey]*sortedRules{}, legs: map[string]*leg{}, allowed: map[[2]*leg][]*Service{},
			services: map[serviceKey]*Service{}, pairsOf: map[*Service][]int{},
		}
		if err := s.tryAllPairs(ctx); err != nil {
			return nil, err
		}
		routes = append(routes, s.routes()...)
	}
	slices.SortStableFunc(routes, func(a, b *Route) int {
		return cmp.Or(cmp.Compare(a.To.Description, b.To.Description), cmp.Compare(len(a.From.Ports), len(b.From.Ports)), cmp.Compare(a.From.Description, b.From.Description))
	})
	return routes, nil
}

// WithUnknownPorts returns the policy with two ports from its template, if it has one: they may reach each other too.
func WithUnknownPorts(p *policy.Policy) *policy.Policy {
	extended := *p
	extended.Ports = slices.Clone(p.Ports)
	for i, name := range []string{UnknownPorts, "(another unknown port)"} {
		if p.UnknownPorts != nil && !p.UnknownPorts.Closed {
			port := (&side{Policy: p}).unnamed(&policy.Port{MAC: policy.MAC{2, 0, 0, 0, 0, byte(1 + i)}})
			port.Name = name
			extended.Ports = append(extended.Ports, *port)
		}
	}
	return &extended
}

// withEveryAddress gives made-up addresses to the ports that have yet to learn theirs, and to those without a filter
// that need list none.
func withEveryAddress(p *policy.Policy) *policy.Policy {
	p = WithUnknownPorts(p)
	for i := range p.Ports {
		if port := &p.Ports[i]; port.Unfiltered && len(port.Addresses()) == 0 {
			port.Learn = policy.Learn{DHCP: true, IPv6: true}
		}
	}
	return policy.WithStandIns(p)[0]
}

func (s *survey) tryAllPairs(ctx context.Context) error {
	ends := s.portEnds()
	chosen := slices.DeleteFunc(slices.Clone(ends), func(e *end) bool { return !e.isTo })
	strangers := s.strangers()
	public := append(s.commonSets(), s.sets.ofRanges(internet.Ranges()))
	senderSets := append(slices.Clip(public), s.sets.ofRanges(s.from.outside.Ranges()))
	receiverSets := append(slices.Clip(public), s.sets.ofRanges(s.to.outside.Ranges()))
	for _, e := range ends {
		if err := ctx.Err(); err != nil {
			return err
		}
		if e.isTo {
			for _, outside := range s.outsideEnds(e, policy.Ingress, s.from, senderSets, strangers) {
				s.try(outside, e)
			}
		}
		if e.isFrom {
			for _, receiver := range slices.Concat(chosen, s.outsideEnds(e, policy.Egress, s.to, receiverSets, strangers)) {
				s.try(e, receiver)
			}
		}
	}
	return nil
}

func (s *survey) try(from, to *end) {
	sender, receiver, found := distinctMembers(from, to)
	if !found || !s.hasWay(sender, receiver) {
		return
	}
	services := s.allowedBetween(sender, receiver)
	for _, service := range services {
		if s.pairsOf[service] == nil {
			s.found = append(s.found, service)
		}
		s.pairsOf[service] = append(s.pairsOf[service], len(s.pairs))
	}
	if len(services) > 0 {
		s.pairs = append(s.pairs, [2]*end{from, to})
	}
}

func (s *survey) hasWay(sender, receiver member) bool {
	isLocal := policy.LinkLocal.Contains(sender.ip)
	switch {
	case isLocal != policy.LinkLocal.Contains(receiver.ip):
		return false
	case isLocal:
		return sender.port.SharesNetworkWith(receiver.port)
	case s.ways == nil:
		return true
	case sender.port == nil:
		return !internet.Contains(sender.ip) || s.ways.FacesInternet(receiver.port, receiver.ip, policy.Ingress)
	case receiver.port == nil:
		return !internet.Contains(receiver.ip) || s.ways.FacesInternet(sender.port, sender.ip, policy.Egress)
	}
	return s.ways.Join(sender.port, receiver.port, sender.ip, receiver.ip)
}
