package policy

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/idna"
)

// DNSPort is where resolvers answer, over UDP and TCP.
const DNSPort = 53

// Resolved is one thing that a resolver has told a VM about a name: an address, or an alias at which its addresses are.
type Resolved struct {
	Name    string     `json:"name"`
	Address netip.Addr `json:"address,omitzero"`
	Alias   string     `json:"alias,omitempty"`
	// Until is when it may end. Only a daemon ends it, and not while a connection has the address.
	Until time.Time `json:"until"`
	// Port is the name of the one that asked first, and whose limit it counts against.
	Port string `json:"port"`
}

// Equal reports whether two records say the same.
func (r Resolved) Equal(other Resolved) bool {
	sameEnd := r.Until.Equal(other.Until)
	r.Until = other.Until
	return sameEnd && r == other
}

// IsSound reports whether the record has a name, and either an address or an alias.
func (r Resolved) IsSound() bool {
	if r.Alias != "" {
		return IsName(r.Name) && IsName(r.Alias) && !r.Address.IsValid()
	}
	return IsName(r.Name) && isPlain(r.Address)
}

const (
	wildcard       = "*."
	longestDNSName = 253
)

var dnsName = regexp.MustCompile(`^([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}$`)

// IsName reports whether text is a DNS name in its usual form: in lower case, and without the last dot.
func IsName(text string) bool { return len(text) <= longestDNSName && dnsName.MatchString(text) }

func isNamePattern(text string) bool { return IsName(strings.TrimPrefix(text, wildcard)) }

var toASCII = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false))

// ParseNamePattern reads a DNS name as people write it, or "*." and one, which is every name below that.
func ParseNamePattern(text string) (string, error) {
	if _, err := ParsePrefix(text); err == nil {
		return "", fmt.Errorf("%.64q is an address; put it in addresses", text)
	}
	pattern, err := toASCII.ToASCII(text)
	if pattern = strings.TrimSuffix(pattern, "."); err != nil || !isNamePattern(pattern) {
		return "", fmt.Errorf(`%.64q is not a DNS name such as deb.debian.org or "*.example.org"; it can have no scheme, port or path, and a * only as its first label`, text)
	}
	return pattern, nil
}

// MatchesName reports whether any of the patterns has a name.
func MatchesName(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		return name == pattern || strings.HasPrefix(pattern, wildcard) && strings.HasSuffix(name, pattern[1:])
	})
}

// HasNames reports whether any address group has DNS names.
func (p *Policy) HasNames() bool {
	return slices.ContainsFunc(p.AddressGroups, func(group AddressGroup) bool { return len(group.Names) > 0 })
}

// NamesOf returns the patterns of the address groups that a port's rules name.
func (x *Index) NamesOf(port *Port) (patterns []string) {
	if !x.hasNames {
		return nil
	}
	seen := map[*AddressGroup]bool{nil: true}
	for _, rule := range x.RulesOf(port) {
		if group := x.addressGroups[rule.RemoteAddressGroup]; !seen[group] {
			seen[group] = true
			patterns = append(patterns, group.Names...)
		}
	}
	return patterns
}

// resolvedIn returns the addresses that a group has by its names, each with one of those.
func (x *Index) resolvedIn(group *AddressGroup) map[netip.Addr]string {
	if group == nil || len(group.Names) == 0 {
		return nil
	}
	if x.named[group] == nil {
		x.named[group] = map[netip.Addr]string{}
		for _, r := range x.resolved {
			isExcepted := slices.ContainsFunc(group.Except, func(prefix netip.Prefix) bool { return prefix.Contains(r.Address) })
			if r.Address.IsValid() && !isExcepted && x.named[group][r.Address] == "" && MatchesName(group.Names, r.Name) {
				x.named[group][r.Address] = r.Name
			}
		}
	}
	return x.named[group]
}

// NameFor returns the DNS name by which a packet's far end is in a rule's address group, or "". The rule may be nil.
func (x *Index) NameFor(rule *Rule, direction Direction, packet Packet) string {
	if rule == nil {
		return ""
	}
	return x.resolvedIn(x.addressGroups[rule.RemoteAddressGroup])[packet.peer(direction)]
}

// CouldForge reports whether a port may use a resolver's address, though the policy does not say that it is that resolver,
// or forwards for it. It must then not answer in that resolver's name, or it could open any address.
func (p *Port) CouldForge(resolver netip.Addr) bool {
	isInPair := slices.ContainsFunc(p.AddressPairs, func(pair Address) bool { return pair.Prefix.Contains(resolver) })
	return p.Owns(resolver) && !p.Serves.DNS && !isInPair && !slices.Contains(p.FixedIPs, resolver)
}

func (x *Index) isForgedAnswer(port *Port, p Packet) bool {
	return p.SourcePort == DNSPort && (p.Protocol == UDP || p.Protocol == TCP) && slices.Contains(x.resolvers, p.Source) && port.CouldForge(p.Source)
}

// maxResolvers bounds the flows that each port with names needs for them.
const maxResolvers = 16

func (c *checker) names(p *Policy) {
	for i, ip := range p.Resolvers {
		if !isPlain(ip) || ip.IsUnspecified() || ip.IsMulticast() || ip.IsLoopback() {
			c.failf(at("resolvers", 0, i), "resolvers: %s is no address at which a VM can reach a DNS server", ip)
		}
	}
	if len(p.Resolvers) > maxResolvers {
		c.failf(at("resolvers", 0), "there are %d resolvers, and the limit is %d", len(p.Resolvers), maxResolvers)
	}
	for i, group := range p.AddressGroups {
		switch {
		case slices.ContainsFunc(group.Names, func(name string) bool { return !isNamePattern(name) }):
			c.failf(at("address_groups", i, "names"), "address group %.255q has a name that is not valid", group.Label())
		case len(group.Names) > 0 && len(p.Resolvers) == 0 && !group.Kept:
			c.failf(at("address_groups", i, "names"), `address group %.255q has names, so the policy needs "resolvers": the DNS servers that the VMs ask`, group.Label())
		}
	}
	for i, r := range p.Resolved {
		if !r.IsSound() {
			c.failf(at("resolved", i), "resolved address %d is not valid", i+1)
		}
	}
}

// namesFault says why a rule cannot have an address group with names, or is "".
func (c *checker) namesFault(group *SecurityGroup, r *Rule) string {
	switch named := c.index.addressGroups[r.RemoteAddressGroup]; {
	case named == nil || len(named.Names) == 0:
		return ""
	case r.Action != Allow:
		return fmt.Sprintf("address group %.255q has names, so only a rule that allows can use it: a VM can reach an address without asking for it", named.Label())
	case group.Stateless:
		return fmt.Sprintf("address group %.255q has names, which need a stateful group", named.Label())
	}
	return ""
}
