package proxmox

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// beyondUs is the error for a rule that Proxmox may enforce, and that cannot be carried over. Proxmox itself skips a rule
// with any other error.
type beyondUs string

func (e beyondUs) Error() string { return string(e) }

// A statement is a line of rules, cut into its words.
type statement struct {
	line
	// kind is "in", "out" or "group", and target is the action or the group's name.
	kind, target string
	macro        string
	// flags are by their long names.
	flags map[string]string
}

var (
	withMacro = regexp.MustCompile(`^(\S+)\((ACCEPT|DROP|REJECT)\)$`)
	flagNames = map[string]string{
		"i": "iface", "p": "proto", "proto": "proto", "dport": "dport", "sport": "sport", "source": "source", "dest": "dest",
		"log": "log", "icmp-type": "icmp-type",
	}
	actions    = map[string]policy.Action{"ACCEPT": policy.Allow, "DROP": policy.Drop, "REJECT": policy.Reject}
	directions = map[string]policy.Direction{"in": policy.Ingress, "out": policy.Egress}
)

func readStatement(l line) (s statement, err error) {
	words := strings.Fields(l.text)
	if len(words) < 2 || len(words)%2 != 0 {
		return s, fmt.Errorf("%.64q is not a rule", l.text)
	}
	s = statement{line: l, kind: strings.ToLower(words[0]), target: words[1], flags: map[string]string{}}
	if found := withMacro.FindStringSubmatch(s.target); found != nil {
		s.macro = strings.ToLower(found[1])
		s.target = found[2]
	}
	for i := 2; i < len(words); i += 2 {
		name := flagNames[strings.TrimLeft(words[i], "-")]
		if name == "" || !strings.HasPrefix(words[i], "-") || s.kind == "group" && name != "iface" {
			return s, fmt.Errorf("%.64q is no flag of such a rule", words[i])
		}
		s.flags[name] = words[i+1]
	}
	_, isAction := actions[s.target]
	switch iface := s.flags["iface"]; {
	case iface != "" && !nicID.MatchString(iface):
		return s, fmt.Errorf("%.64q is no NIC of a guest, such as net0", iface)
	case !levelValue.MatchString(s.flags["log"]):
		return s, fmt.Errorf("%.64q is no level of the log", s.flags["log"])
	case s.kind == "group":
	case directions[s.kind] == "":
		return s, fmt.Errorf("a guest has no rules of the kind %.64q", words[0])
	case !isAction:
		return s, fmt.Errorf("%.64q is not ACCEPT, DROP or REJECT", s.target)
	}
	return s, nil
}

// readStatements leaves out the lines that are turned off, or have an error.
func (im *importer) readStatements(lines []line) (statements []statement) {
	for _, l := range lines {
		switch s, err := readStatement(l); {
		case strings.HasPrefix(l.text, "|"):
			im.notef(l, "left out, because it is turned off: %.200s", strings.TrimSpace(l.text[1:]))
		case err != nil:
			im.notef(l, "skipped, as by Proxmox: %v", err)
		default:
			statements = append(statements, s)
		}
	}
	return statements
}

// rulesOf returns none for a statement that is not carried over, and notes why.
func (im *importer) rulesOf(s statement, own *fwFile) []*rule {
	rules, err := im.translate(s, own)
	switch {
	case err == nil:
		return rules
	case !errors.As(err, new(beyondUs)):
		im.notef(s.line, "skipped, as by Proxmox: %v", err)
	case actions[s.target] == policy.Allow:
		im.notef(s.line, "left out, so what it accepts may be dropped: %v", err)
	default:
		im.allowsMoref(s.line, "this %s is left out: %v", s.target, err)
	}
	return nil
}

func (im *importer) translate(s statement, own *fwFile) (rules []*rule, err error) {
	source, sourceErr := im.readEnd(s.flags["source"], s.line, own)
	destination, destinationErr := im.readEnd(s.flags["dest"], s.line, own)
	services, serviceErr := s.services()
	if err := cmp.Or(sourceErr, destinationErr, serviceErr); err != nil {
		return nil, err
	}
	common := rule{remote: source, local: destination}
	if s.kind == "out" {
		common = rule{remote: destination, local: source}
	}
	common.Rule = policy.Rule{
		Direction: directions[s.kind], Action: actions[s.target], Description: s.comment, Log: cmp.Or(s.flags["log"], "nolog") != "nolog",
	}
	if common.local.set != nil && len(common.local.set.Ranges()) == 0 {
		im.notef(s.line, "left out, because its set is empty")
		return nil, nil
	}
	for _, service := range services {
		r := common
		if err := service.narrow(&r.Rule); err != nil {
			return nil, err
		}
		if r.settleAddresses(macroFamilies[s.macro]) {
			rules = append(rules, &r)
		}
	}
	if len(rules) == 0 {
		return nil, errors.New("it mixes IPv4 and IPv6")
	}
	isDoubtful := source.isDoubtful || destination.isDoubtful || isTooLong(s.flags["dport"]) || isTooLong(s.flags["sport"])
	im.noteDoubts(s, rules[0], isDoubtful)
	return rules, nil
}

func (im *importer) noteDoubts(s statement, r *rule, isDoubtful bool) {
	isUnseen := r.Covers(policy.IPv6) && !r.CanMatch(policy.IPv6)
	if r.Action != policy.Allow {
		if isUnseen {
			im.allowsMoref(s.line, "in IPv6 the switch skips this header, so the rule denies nothing there")
		}
		return
	}
	if isDoubtful {
		im.allowsMoref(s.line, "carried over, though Proxmox skips a rule with such a list unless it uses nftables")
	}
	if _, isRequest := policy.ICMPReply(r.Protocol.Value, r.ICMPType.Value); r.ICMPType.Set && !isRequest && s.macro == "" {
		im.notef(s.line, "this ICMP type opens no connection, so it passes only as part of one")
	}
}

// services returns those of the statement's macro, or the one that its flags describe.
func (s statement) services() (services []service, err error) {
	written := service{s.flags["proto"], cmp.Or(s.flags["icmp-type"], s.flags["dport"]), s.flags["sport"]}
	switch {
	case s.flags["icmp-type"] != "" && (s.flags["dport"] != "" || !strings.Contains(written.protocols, "icmp")):
		return nil, errors.New("-icmp-type goes with the protocol icmp, and without -dport")
	case strings.Contains(written.protocols, ","):
		return nil, errors.New("it has a list of protocols")
	case s.macro == "":
		return []service{written}, nil
	case macros[s.macro] == nil:
		return nil, beyondUs(fmt.Sprintf("the macro %.64q is not known here", s.macro))
	}
	clashes := func(a, b string) bool { return a != "" && b != "" && a != b }
	for _, own := range macros[s.macro] {
		if clashes(own.protocols, written.protocols) || clashes(own.ports, written.ports) || clashes(own.sourcePorts, written.sourcePorts) {
			return nil, errors.New("it gives its macro another protocol or port")
		}
		services = append(services, service{own.protocols, cmp.Or(own.ports, written.ports), cmp.Or(own.sourcePorts, written.sourcePorts)})
	}
	return services, nil
}

// settleAddresses gives the rule its IP versions and its prefixes, and reports whether any packet has them all.
func (r *rule) settleAddresses(ofMacro policy.Family) bool {
	ofProtocol := map[policy.Octet]policy.Family{policy.Exactly(policy.ICMP): policy.IPv4, policy.Exactly(policy.ICMPv6): policy.IPv6}
	r.Family = policy.Both
	for _, only := range []policy.Family{r.remote.family, r.local.family, ofMacro, ofProtocol[r.Protocol]} {
		if only != "" && r.Family != policy.Both && r.Family != only {
			return false
		}
		r.Family = cmp.Or(only, r.Family)
	}
	if r.remote.set != nil && r.remote.group == nil {
		r.SetRemotePrefixes(r.remote.set.Prefixes())
	}
	if r.local.set == nil {
		return true
	}
	r.LocalPrefixes = r.local.set.Prefixes()
	if r.Family != policy.Both {
		r.LocalPrefixes = policy.PrefixesIn(r.Family, r.LocalPrefixes)
	}
	return len(r.LocalPrefixes) > 0
}
