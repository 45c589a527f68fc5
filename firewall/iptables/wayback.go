package iptables

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// wayBack is on the rules that last from a step aside until ovsfw has left, or has come back.
const wayBack = `-m comment --comment "for the way back from ovsfw"`

// topChain comes before the driver's own, and the driver leaves others' rules in it alone.
var topChain = chain{"filter", "neutron-filter-top"}

// idInName is how much of a port's ID the names of its interfaces have.
const idInName = 11

func cutID(id string) string { return id[:min(len(id), idInName)] }

// prepareWayBack readies a set for the driver's start. Zones has the one for each port's ID.
func (s *ruleset) prepareWayBack(zones map[string]uint16, isReadByDriver bool) *edit {
	e := s.edit()
	e.endWayBack()
	for _, id := range slices.Sorted(maps.Keys(zones)) {
		if isReadByDriver {
			e.reserveZone(id, zones[id])
		}
		e.bridgeTheGap(plugPrefix + cutID(id))
	}
	return e
}

// reserveZone writes rules that no packet matches. A driver that starts reads its zones from such rules.
//
// It takes a port's key from the name of the tap there, but looks the port up by its ID without the first three characters.
// So one rule has that in the name's place, and another the true name, for a release that mends this.
func (e *edit) reserveZone(id string, zone uint16) {
	const skipped = 3
	for _, key := range []string{cutID(id), cutID(id[min(skipped, len(id)):])} {
		if isPlain(key) {
			e.add("raw", "PREROUTING", fmt.Sprintf("-s 255.255.255.255/32 -m physdev --physdev-in tap%s %s -j CT --zone %d", key, wayBack, zone))
		}
	}
}

// bridgeTheGap is for the moment in which the driver has written its filter table, and not yet its raw one. Packets are
// still untracked then, so its rules would drop every answer. ovsfw still filters them.
func (e *edit) bridgeTheGap(plug string) {
	if len(e.rulesAbout(e.driversChain("raw", "PREROUTING"), plug)) == 0 {
		return
	}
	for _, device := range []string{tapOf(plug), qvbOf(plug)} {
		e.addTo(topChain, "FORWARD", fmt.Sprintf("-m physdev --physdev-in %s --physdev-is-bridged -m conntrack --ctstate UNTRACKED %s -j ACCEPT", device, wayBack))
	}
}

func (e *edit) endWayBack() {
	for _, c := range []chain{topChain, e.driversChain("raw", "PREROUTING")} {
		for _, rule := range e.rules[c] {
			if strings.Contains(rule, wayBack) {
				e.do(c, "-D", rule)
			}
		}
	}
}
