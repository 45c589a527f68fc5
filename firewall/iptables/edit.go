package iptables

import (
	"fmt"
	"slices"
	"strings"
)

// An edit is input for "iptables-restore --noflush", which changes each table at one stroke.
type edit struct {
	*ruleset
	lines map[string][]string
}

func (s *ruleset) edit() *edit { return &edit{s, map[string][]string{}} }

func (e *edit) do(c chain, verb, rule string) {
	e.lines[c.table] = append(e.lines[c.table], strings.TrimSpace(fmt.Sprintf("%s %s %s", verb, c.name, rule)))
}

func (e *edit) deleteAbout(c chain, plug string) {
	for _, rule := range e.rulesAbout(c, plug) {
		if !strings.Contains(rule, wayBack) { // Those go by themselves.
			e.do(c, "-D", rule)
		}
	}
}

// add appends a rule to the driver's part of a built-in chain.
func (e *edit) add(table, builtIn, rule string) {
	e.addTo(e.driversChain(table, builtIn), builtIn, rule)
}

// addTo appends a rule to a chain to which a built-in one leads, and makes the chain if a reboot has taken it.
func (e *edit) addTo(c chain, builtIn, rule string) {
	if e.policies[c] == "" && !slices.Contains(e.lines[c.table], "-N "+c.name) {
		e.do(c, "-N", "")
		e.do(chain{c.table, builtIn}, "-I", "-j "+c.name)
	}
	e.do(c, "-A", rule)
}

// String has the filter table first. A packet that is no longer tracked must not meet the old rules, which would drop an answer.
func (e *edit) String() string {
	var text strings.Builder
	for _, table := range []string{"filter", "raw"} {
		if lines := e.lines[table]; len(lines) > 0 {
			fmt.Fprintf(&text, "*%s\n%s\nCOMMIT\n", table, strings.Join(lines, "\n"))
		}
	}
	return text.String()
}

// retire lets the plugs' packets through their Linux bridges. It also ends any way back. It is empty if there is nothing to do.
func (s *ruleset) retire(plugs []string) *edit {
	e := s.edit()
	e.endWayBack()
	for _, plug := range plugs {
		isAccepted := len(s.rulesAbout(s.driversChain("filter", "FORWARD"), plug)) > 0
		if len(s.chainsOf(plug)) > 0 || s.dropsByDefault() && !isAccepted {
			e.deleteFilter(plug)
			e.letThrough(plug)
		}
	}
	return e
}

func (e *edit) deleteFilter(plug string) {
	for _, name := range []string{"FORWARD", "INPUT", "sg-chain"} {
		e.deleteAbout(e.driversChain("filter", name), plug)
	}
	for _, verb := range []string{"-F", "-X"} { // One of them leads to another.
		for _, c := range e.chainsOf(plug) {
			e.do(c, verb, "")
		}
	}
	e.deleteAbout(e.driversChain("raw", "PREROUTING"), plug)
}

const comment = `-m comment --comment "ovsfw filters this port"`

// letThrough does more than to delete the rules. The host's FORWARD chain may drop by default, as Docker leaves it.
// And without a zone, all tenants' packets would be tracked together with the host's own.
func (e *edit) letThrough(plug string) {
	for _, device := range []string{tapOf(plug), qvbOf(plug)} {
		from := "-m physdev --physdev-in " + device
		e.add("filter", "FORWARD", fmt.Sprintf("%s --physdev-is-bridged %s -j ACCEPT", from, comment))
		e.add("raw", "PREROUTING", fmt.Sprintf("%s %s -j CT --notrack", from, comment))
	}
}

// reserve writes, for each plug, a rule that no packet matches. A driver that starts reads its zones from such rules.
