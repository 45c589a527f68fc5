package proxmox

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// An end is a rule's -source or -dest. The zero one is anywhere.
type end struct {
	set *netipx.IPSet
	// group is nil for addresses that stand in the rule itself.
	group *policy.AddressGroup
	// family is empty unless the rule is for one alone. A set may have both.
	family policy.Family
	// isDoubtful is set for a list that only Proxmox's firewall for nftables takes.
	isDoubtful bool
}

var reference = regexp.MustCompile(`^(\+?)(?:(dc|guest|sdn)/)?([A-Za-z][A-Za-z0-9_-]+)$`)

// readEnd takes the file that has the rule. Proxmox knows only the names that it has read before a line.
func (im *importer) readEnd(text string, at line, own *fwFile) (end, error) {
	found := reference.FindStringSubmatch(text)
	switch {
	case text == "":
		return end{}, nil
	case found == nil:
		return readList(text)
	case found[1] == "":
		return im.findAlias(found[2], found[3], at, own)
	}
	for _, f := range im.scopes(found[2], own) {
		if s := f.sets[found[3]]; s != nil && comesBefore(s.heading, at) {
			return im.setEnd(s, f), nil
		}
	}
	if found[2] == "sdn" || found[2] == "" && sdnSet.MatchString(found[3]) {
		return end{}, beyondUs(fmt.Sprintf("the set %.64q is one that SDN makes", text))
	}
	return end{}, fmt.Errorf("there is no set %.64q before this line", text)
}

var sdnSet = regexp.MustCompile(`^guest-ipam-\d+$|-(all|gateway|dhcp)$`)

func comesBefore(definition, use line) bool {
	return definition.file != use.file || definition.number < use.number
}

func (im *importer) scopes(scope string, own *fwFile) (files []*fwFile) {
	if own != im.cluster && (scope == "" || scope == "guest") {
		files = append(files, own)
	}
	if scope == "" || scope == "dc" {
		files = append(files, im.cluster)
	}
	return files
}

func (im *importer) findAlias(scope, name string, at line, own *fwFile) (end, error) {
	name = strings.ToLower(name)
	for _, f := range im.scopes(scope, own) {
		definition, found := f.aliases[name]
		if !found || !comesBefore(definition, at) {
			continue
		}
		if known, done := im.ends[definition]; done {
			return known, nil
		}
		words := strings.Fields(definition.text)
		prefix, err := policy.ParsePrefix(words[len(words)-1])
		if err != nil || len(words) != 2 {
			return end{}, fmt.Errorf("the alias %.64q, on line %d of %s, is not an address or a prefix", name, definition.number, definition.file)
		}
		im.ends[definition] = end{
			set: setOf(prefix), family: policy.FamilyOf(prefix.Addr()),
			group: &policy.AddressGroup{Name: f.qualify(name), Description: definition.comment, Addresses: []netip.Prefix{prefix}},
		}
		return im.ends[definition], nil
	}
	return end{}, fmt.Errorf("there is no alias %.64q before this line", name)
}

// qualify puts a guest's label before the name of its own set or alias.
func (f *fwFile) qualify(name string) string {
	if f.owner == "" {
		return name
	}
	return f.owner + "-" + name
}

func setOf(prefixes ...netip.Prefix) *netipx.IPSet {
	var builder netipx.IPSetBuilder
	for _, prefix := range prefixes {
		builder.AddPrefix(prefix)
	}
	set, _ := builder.IPSet() // They have been parsed.
	return set
}

func readList(text string) (e end, err error) {
	var prefixes []netip.Prefix
	for item := range strings.SplitSeq(text, ",") {
		if span, err := netipx.ParseIPRange(item); err == nil {
			prefixes = span.AppendPrefixes(prefixes)
			e.isDoubtful = item != text
			continue
		}
		prefix, err := policy.ParsePrefix(item)
		if err != nil {
			return e, beyondUs(err.Error()) // Proxmox takes some odd spellings, such as 10/8.
		}
		prefixes = append(prefixes, prefix)
	}
	e.set = setOf(prefixes...)
	e.family = policy.FamilyOf(prefixes[0].Addr())
	if len(policy.PrefixesIn(e.family, prefixes)) < len(prefixes) {
		return e, errors.New("its list has both IPv4 and IPv6")
	}
	return e, nil
}

// An entry is one line of a set.
type entry struct {
	prefix      netip.Prefix
	isException bool
}

func (im *importer) readEntries(s *section, own *fwFile) (entries []entry) {
	for _, l := range s.lines {
		text, isException := strings.CutPrefix(l.text, "!")
		text = strings.TrimSpace(text)
		prefix, err := policy.ParsePrefix(text)
		if found := reference.FindStringSubmatch(text); found != nil && found[1] == "" {
			var alias end
			if alias, err = im.findAlias(found[2], found[3], l, own); err == nil {
				prefix = alias.group.Addresses[0]
			}
		} else if err == nil && prefix.Bits() == 0 {
			err = errors.New("a set cannot have all addresses")
		}
		if err != nil {
			im.notef(l, "skipped, as by Proxmox: %v", err)
		} else {
			entries = append(entries, entry{prefix, isException})
		}
	}
	return entries
}

// members works out a set, in which the longest prefix decides. So an exception can have exceptions.
func members(entries []entry) *netipx.IPSet {
	var builder netipx.IPSetBuilder
	for _, e := range slices.SortedStableFunc(slices.Values(entries), func(a, b entry) int { return cmp.Compare(a.prefix.Bits(), b.prefix.Bits()) }) {
		if e.isException {
			builder.RemovePrefix(e.prefix)
		} else {
			builder.AddPrefix(e.prefix)
		}
	}
	set, _ := builder.IPSet() // They have been parsed.
	return set
}

func (im *importer) setEnd(s *section, own *fwFile) end {
	if known, done := im.ends[s.heading]; done {
		return known
	}
	entries := im.readEntries(s, own)
	e := end{set: members(entries), group: &policy.AddressGroup{Name: own.qualify(s.name), Description: s.heading.comment}}
	var except netipx.IPSetBuilder
	for _, entry := range entries {
		if !entry.isException {
			e.group.Addresses = append(e.group.Addresses, entry.prefix)
			except.AddPrefix(entry.prefix)
		}
	}
	except.RemoveSet(e.set)
	holes, _ := except.IPSet() // They have been parsed.
	e.group.Except = append(e.group.Except, holes.Prefixes()...)
	im.ends[s.heading] = e
	return e
}
