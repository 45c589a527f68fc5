package suggest

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// notesOnBreadth names each rule that admits much more than the needs from which it was made.
func notesOnBreadth(index *policy.Index, rules []policy.Rule, needs map[service]map[netip.Addr]bool) (notes []string) {
	for i := range rules {
		rule := &rules[i]
		ports, peers := seenFor(index, rule, needs)
		var excess []string
		if admitted := countPorts(rule.Ports); admitted > ports {
			excess = append(excess, fmt.Sprintf("%d ports, of which the log has %d", admitted, ports))
		}
		if isWide(index, rule) {
			excess = append(excess, fmt.Sprintf("far more addresses than the %d in the log", peers))
		}
		if len(excess) > 0 {
			notes = append(notes, fmt.Sprintf("check the rule %q: it admits %s", index.Describe(rule), strings.Join(excess, ", and ")))
		}
	}
	return notes
}

// seenFor counts the ports and the peers of the needs that a rule meets.
func seenFor(index *policy.Index, rule *policy.Rule, needs map[service]map[netip.Addr]bool) (ports, peers int) {
	seenPorts := map[uint16]bool{}
	seenPeers := map[netip.Addr]bool{}
	for s, users := range needs {
		hasPort := len(rule.Ports) == 0 || slices.ContainsFunc(rule.Ports, func(r policy.PortRange) bool { return r.First <= s.number && s.number <= r.Last })
		if s.direction != rule.Direction || s.protocol != rule.Protocol.Value || !hasPort {
			continue
		}
		for peer := range users {
			if index.AdmitsPeer(rule, peer) {
				seenPorts[s.number] = true
				seenPeers[peer] = true
			}
		}
	}
	return len(seenPorts), len(seenPeers)
}

func countPorts(ranges []policy.PortRange) (count int) {
	for _, r := range ranges {
		count += int(r.Last-r.First) + 1
	}
	return count
}

func isWide(index *policy.Index, rule *policy.Rule) bool {
	prefixes := []policy.Address{{Prefix: rule.RemotePrefix}}
	if remote := rule.Remote(); remote.Name != "" {
		prefixes = index.Members(remote)
	}
	return slices.ContainsFunc(prefixes, func(a policy.Address) bool {
		return a.MAC.IsZero() && (!a.Prefix.IsValid() || a.Prefix.Bits() < subnetBits(a.Prefix.Addr()))
	})
}

func subnetBits(ip netip.Addr) int {
	if ip.Is4() {
		return 24
	}
	return 64
}
