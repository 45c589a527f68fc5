package proxmox

import (
	"regexp"
	"strings"
)

// An fwFile is cluster.fw or a guest's file, cut into its sections.
type fwFile struct {
	options map[string]option
	aliases map[string]line
	sets    map[string]*section
	rules   []line
	// groups are in the order of the file.
	groups []*section
	// owner is the guest's label, or "" for the cluster.
	owner string
}

type option struct {
	line
	value string
}

// A section is a set or a group, under its heading.
type section struct {
	name    string
	heading line
	lines   []line
}

func (f *fwFile) is(name, value string) bool { return f.options[name].value == value }

var (
	heading = regexp.MustCompile(`(?i)^\[\s*(options|aliases|rules|ipset|group)(?:\s+(\S+))?\s*\]$`)

	flagValue   = regexp.MustCompile(`^[01]$`)
	policyValue = regexp.MustCompile(`^(accept|drop|reject)$`)
	levelValue  = regexp.MustCompile(`^(emerg|alert|crit|err|warning|notice|info|debug|nolog)?$`)
	anyValue    = regexp.MustCompile(``)

	guestOptions = map[string]*regexp.Regexp{
		"enable": flagValue, "dhcp": flagValue, "ndp": flagValue, "radv": flagValue, "macfilter": flagValue, "ipfilter": flagValue,
		"ips": flagValue, "policy_in": policyValue, "policy_out": policyValue, "log_level_in": levelValue, "log_level_out": levelValue,
		"ips_queues": anyValue, "layer2_protocols": anyValue,
	}
	// Of the cluster's, only the first is about guests.
	clusterOptions = map[string]*regexp.Regexp{
		"enable": regexp.MustCompile(`^\d+$`), "ebtables": flagValue, "log_ratelimit": anyValue,
		"policy_in": policyValue, "policy_out": policyValue, "policy_forward": policyValue,
	}
)

func (im *importer) readFirewall(name, owner string) (*fwFile, error) {
	lines, err := im.readLines(name)
	f := &fwFile{options: map[string]option{}, aliases: map[string]line{}, sets: map[string]*section{}, owner: owner}
	kind := ""
	var current *section
	for _, l := range lines {
		if found := heading.FindStringSubmatch(l.text); found != nil {
			kind = strings.ToLower(found[1])
			current = &section{name: strings.ToLower(found[2]), heading: l}
			f.open(kind, current)
			continue
		}
		switch kind {
		case "options":
			im.readOption(f, l)
		case "aliases":
			f.aliases[strings.ToLower(strings.Fields(l.text)[0])] = l
		case "rules":
			f.rules = append(f.rules, l)
		case "ipset", "group":
			current.lines = append(current.lines, l)
		default:
			im.notef(l, "skipped, as by Proxmox: the line is in no section")
		}
	}
	return f, err
}

func (f *fwFile) open(kind string, s *section) {
	switch kind {
	case "ipset":
		f.sets[s.name] = s
	case "group":
		f.groups = append(f.groups, s)
	}
}

func (im *importer) readOption(f *fwFile, l line) {
	known := guestOptions
	if f.owner == "" {
		known = clusterOptions
	}
	name, value, _ := strings.Cut(strings.ToLower(l.text), ":")
	value = strings.TrimSpace(value)
	switch {
	case known[name] == nil || !known[name].MatchString(value):
		im.notef(l, "skipped, as by Proxmox: %.64q is no option that it knows", l.text)
	case l.commented:
		im.notef(l, "skipped, as by Proxmox, which takes no comment after an option; move the comment if you meant %.64q", l.text)
	default:
		f.options[name] = option{l, value}
	}
}
