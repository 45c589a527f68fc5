package diff

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Anywhere describes a [Party] that has every address.
const Anywhere = "anywhere"

// A selection is one side of a [Question].
type selection struct {
	// ports count with all of their addresses. Any other port counts with those that are in portAddresses.
	ports         map[*policy.Port]bool
	portAddresses *netipx.IPSet
	// outside counts as far as no port has it.
	outside *netipx.IPSet
	// word is what to call all of outside.
	word string
}

var (
	noAddresses = &netipx.IPSet{}
	unicast     = subtract(setOfText("0.0.0.0/0 ::/0"), setOfText("0.0.0.0/32 224.0.0.0/3 ::/128 ff00::/8"))
	// The ranges for documentation count as public, since that is what they stand for. That for benchmarks has the stand-ins.
	internet = subtract(setOfText("0.0.0.0/0 2000::/3"),
		setOfText("0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.168.0.0/16 198.18.0.0/15 224.0.0.0/3 2001:2::/48"))
)

func setOfText(prefixes string) *netipx.IPSet {
	var builder netipx.IPSetBuilder
	for prefix := range strings.FieldsSeq(prefixes) {
		builder.AddPrefix(netip.MustParsePrefix(prefix))
	}
	return build(&builder)
}

func setOfRanges(ranges []netipx.IPRange) *netipx.IPSet {
	var builder netipx.IPSetBuilder
	for _, r := range ranges {
		builder.AddRange(r)
	}
	return build(&builder)
}

func setOfAddresses(addresses []policy.Address) *netipx.IPSet {
	var builder netipx.IPSetBuilder
	for _, address := range addresses {
		builder.AddPrefix(address.Prefix)
	}
	return build(&builder)
}

func subtract(from, these *netipx.IPSet) *netipx.IPSet {
	var builder netipx.IPSetBuilder
	builder.AddSet(from)
	builder.RemoveSet(these)
	return build(&builder)
}

func intersect(a, b *netipx.IPSet) *netipx.IPSet { return subtract(a, subtract(a, b)) }

func build(builder *netipx.IPSetBuilder) *netipx.IPSet {
	built, _ := builder.IPSet() // A valid policy has no invalid prefix.
	return built
}

// selectBy reads what a user has typed. Where a name means several things, "port:", "group:" or "address-group:" says which.
func (s *side) selectBy(text string) (*selection, error) {
	switch prefix, err := policy.ParsePrefix(text); {
	case text == "":
		return &selection{portAddresses: unicast, outside: unicast, word: Anywhere}, nil
	case text == "internet":
		return &selection{portAddresses: noAddresses, outside: internet, word: "the internet"}, nil
	case err == nil:
		prefix = policy.Unmap(prefix)
		return selectAddresses([]policy.Address{{Prefix: prefix}}, policy.FormatPrefix(prefix)), nil
	}
	meanings, err := s.meaningsOf(text)
	if kind, name, isQualified := strings.Cut(text, ":"); len(meanings) == 0 && err == nil && isQualified {
		meanings, err = s.meaningsOf(name)
		meanings = slices.DeleteFunc(meanings, func(m meaning) bool { return m.kind != kind })
	}
	switch {
	case err != nil:
		return nil, err
	case len(meanings) == 0:
		return nil, fmt.Errorf(`%.255q is no port or group of the policy, no address or prefix, and not "internet"`, text)
	case len(meanings) > 1:
		return nil, fmt.Errorf("%.255q names several things; say %q or %q", text, meanings[0].kind+":"+meanings[0].id, meanings[1].kind+":"+meanings[1].id)
	}
	return meanings[0].selection, nil
}

// A meaning is one thing that has a name.
type meaning struct {
	kind, id string
	*selection
}

func (s *side) meaningsOf(name string) (meanings []meaning, err error) {
	port, err := s.FindPort(name)
	if err == nil {
		meanings = append(meanings, meaning{"port", port.Name, &selection{ports: map[*policy.Port]bool{port: true}, portAddresses: noAddresses, outside: noAddresses}})
	} else if !errors.Is(err, policy.ErrNoSuchPort) {
		return nil, err
	}
	for _, group := range s.SecurityGroups {
		if group.Name == name || group.Alias == name {
			meanings = append(meanings, meaning{"group", group.Name, s.selectGroup(&group)})
		}
	}
	for _, group := range s.AddressGroups {
		if group.Name == name || group.Alias == name {
			addresses := s.index.Members(policy.Remote{Name: group.Name, IsAddressGroup: true})
			meanings = append(meanings, meaning{"address-group", group.Name, selectAddresses(addresses, "address group "+group.Label())})
		}
	}
	return meanings, nil
}

func selectAddresses(addresses []policy.Address, word string) *selection {
	set := intersect(setOfAddresses(addresses), unicast)
	return &selection{portAddresses: set, outside: set, word: word}
}

// selectGroup takes a router's wide prefix for no member, as the evaluator does without that router's MAC.
func (s *side) selectGroup(group *policy.SecurityGroup) *selection {
	members := slices.DeleteFunc(s.index.Members(policy.Remote{Name: group.Name}), func(a policy.Address) bool { return !a.MAC.IsZero() })
	chosen := selectAddresses(members, "the other members of "+group.Label())
	chosen.portAddresses = noAddresses
	chosen.ports = map[*policy.Port]bool{}
	for i := range s.Ports {
		chosen.ports[&s.Ports[i]] = slices.Contains(s.Ports[i].SecurityGroups, group.Name)
	}
	return chosen
}
