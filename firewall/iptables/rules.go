// Package iptables reads and retires the rules of Neutron's iptables_hybrid driver.
//
// Under that driver a VM is plugged through a Linux bridge, and the rules filter on that bridge:
//
//	VM -- tapX -- qbrX -- qvbX -- qvoX -- br-int
//
// X is the start of the port's ID. A plug goes by the name of its qvo interface here, which is all that the switch sees.
//
// What lets a port's packets through goes into the driver's own chains, which the driver rewrites whenever it starts.
package iptables

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	plugPrefix = "qvo"
	// usualOwner begins the names of the driver's chains. It is the start of the name of the agent's program.
	usualOwner = "neutron-openvswi"
	// fallbackChain is one that only the driver has.
	fallbackChain = "-sg-fallback"
	// idInChain is how much of a port's ID the names of its chains have.
	idInChain = 10
)

// IsPlug reports whether an interface of the switch, which has an iface-id, leads to its VM through a Linux bridge.
func IsPlug(name, id string) bool {
	return len(name) > len(plugPrefix) && strings.HasPrefix(plugPrefix+id, name) && isPlain(name)
}

// isPlain reports whether text, as part of an interface's name, is only that to iptables.
var isPlain = regexp.MustCompile(`^[a-zA-Z0-9-]+$`).MatchString

func tapOf(plug string) string { return "tap" + strings.TrimPrefix(plug, plugPrefix) }
func qvbOf(plug string) string { return "qvb" + strings.TrimPrefix(plug, plugPrefix) }

// Rules is what iptables holds. The zero value holds nothing.
type Rules struct {
	// Err is why they could not be read.
	Err  error
	sets []*ruleset
}

// A ruleset is one backend's rules for one IP version.
type ruleset struct {
	// program is such as "ip6tables-nft".
	program string
	// owner begins the names of the driver's chains. It is empty if there are none.
	owner string
	// policies has each chain's. That of a chain which is not built in is "-".
	policies map[chain]string
	rules    map[chain][]string
}

type chain struct{ table, name string }

// parse reads the output of iptables-save.
func parse(program, saved string) *ruleset {
	set := &ruleset{program: program, policies: map[chain]string{}, rules: map[chain][]string{}}
	table := ""
	for line := range strings.Lines(saved) {
		first, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		second, rest, _ := strings.Cut(rest, " ")
		switch {
		case strings.HasPrefix(first, "*"):
			table = first[1:]
		case strings.HasPrefix(first, ":"):
			set.policies[chain{table, first[1:]}] = second
			if owner, isFallback := strings.CutSuffix(first[1:], fallbackChain); isFallback {
				set.owner = owner
			}
		case first == "-A":
			set.rules[chain{table, second}] = append(set.rules[chain{table, second}], rest)
		}
	}
	return set
}

// driversChain is the driver's own part of a built-in chain, such as FORWARD.
func (s *ruleset) driversChain(table, name string) chain {
	if s.owner == "" {
		return chain{table, usualOwner + "-" + name}
	}
	return chain{table, s.owner + "-" + name}
}

// chainsOf returns those of a port's chains that exist: for ingress, for egress and against spoofing.
func (s *ruleset) chainsOf(plug string) (chains []chain) {
	id := strings.TrimPrefix(plug, plugPrefix)
	for _, kind := range []string{"i", "o", "s"} {
		if c := s.driversChain("filter", kind+id[:min(len(id), idInChain)]); s.policies[c] != "" {
			chains = append(chains, c)
		}
	}
	return chains
}

// rulesAbout returns the rules of a chain that name one of the plug's interfaces.
func (s *ruleset) rulesAbout(c chain, plug string) (rules []string) {
	tap := " " + tapOf(plug) + " "
	qvb := " " + qvbOf(plug) + " "
	for _, rule := range s.rules[c] {
		if strings.Contains(rule, tap) || strings.Contains(rule, qvb) {
			rules = append(rules, rule)
		}
	}
	return rules
}

func (s *ruleset) dropsByDefault() bool { return s.policies[chain{"filter", "FORWARD"}] == "DROP" }

// Filters reports whether the driver's rules filter a plug.
func (r Rules) Filters(plug string) bool {
	return strings.HasPrefix(plug, plugPrefix) && slices.ContainsFunc(r.sets, func(s *ruleset) bool { return len(s.chainsOf(plug)) > 0 })
}

// Zone returns the conntrack zone in which the driver has, or will look for, a plug's connections. Without one it is 0.
func (r Rules) Zone(plug string) uint16 {
	for _, s := range r.sets {
		for _, rule := range s.rulesAbout(s.driversChain("raw", "PREROUTING"), plug) {
			if zone := zoneOf(rule); zone != 0 {
				return zone
			}
		}
	}
	return 0
}

func zoneOf(rule string) uint16 {
	_, number, _ := strings.Cut(rule, " -j CT --zone ")
	zone, err := strconv.ParseUint(number, 10, 16)
	if err != nil {
		return 0
	}
	return uint16(zone)
}
