package policyfile

import (
	"fmt"
	"maps"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// holdTime is how long the files must go on leaving a port unfiltered before that is believed.
const holdTime = time.Second

// A selector is the way in which a port is found on the switch. Ports are told apart by it and not
// by name: renaming a port unfilters nothing, but changing its selector can.
type selector struct {
	iface       string
	externalIDs string
	mac         policy.MAC
	// unknownPorts stands for all the ports that the policy filters without naming them.
	unknownPorts bool
}

func selectorOf(port *policy.Port) selector {
	switch {
	case port.Interface != "":
		return selector{iface: port.Interface}
	case len(port.ExternalIDs) > 0:
		return selector{externalIDs: fmt.Sprintf("%q", port.ExternalIDs)} // Maps are printed in key order.
	}
	return selector{mac: port.MAC}
}

// droppedPorts returns the ports that one policy filters and the next does not, each with the file
// that had it.
func droppedPorts(from, to *parsed) map[selector]string {
	dropped := maps.Clone(from.filtered)
	for port := range to.filtered {
		delete(dropped, port)
	}
	return dropped
}

// A hold delays the policies that unfilter a port, because files that are being copied or written
// look just like those. It is given the time, and reads no clock.
type hold struct {
	// inForce is the policy that was admitted last.
	inForce *parsed
	// absences has the ports that inForce filters, and that the files as last read do not.
	absences map[selector]absence
	// waiting is the oldest policy on hold that still lacks only absent ports. Under a stream of
	// deletions the newest one is never old enough, so this one is admitted in its place.
	waiting *parsed
}

type absence struct{ since, believedAt time.Time }

// admit takes the files as they are now, and returns the policy to enforce, or nil if there is none yet.
func (h *hold) admit(next *parsed, now time.Time) *parsed {
	if h.inForce == nil {
		h.inForce = next
		return next
	}
	h.noteAbsences(next, now)
	if believedAt, _ := h.believedAt(next); !believedAt.After(now) {
		*h = hold{inForce: next}
		return next
	}
	believedAt, stillAbsent := h.believedAt(h.waiting)
	if !stillAbsent {
		h.waiting = next
		return nil
	}
	if believedAt.After(now) {
		return nil
	}
	h.inForce = h.waiting
	h.waiting = next
	h.noteAbsences(next, now)
	return h.inForce
}

// noteAbsences starts the wait of each port that is newly absent, and ends that of each that is back.
func (h *hold) noteAbsences(next *parsed, now time.Time) {
	// When ports vanish together and come back one by one, a writer is still at work on the rest.
	returning := map[time.Time]bool{}
	for port, old := range h.absences {
		if _, isBack := next.filtered[port]; isBack {
			returning[old.since] = true
		}
	}
	absences := map[selector]absence{}
	for port := range droppedPorts(h.inForce, next) {
		a, known := h.absences[port]
		if !known {
			a.since = now
		}
		if !known || returning[a.since] {
			a.believedAt = now.Add(holdTime)
		}
		absences[port] = a
	}
	h.absences = absences
}

// believedAt returns when every port that the candidate drops will have been absent for long enough.
// stillAbsent is false if one of them is back, or there is no candidate.
func (h *hold) believedAt(candidate *parsed) (when time.Time, stillAbsent bool) {
	if candidate == nil {
		return time.Time{}, false
	}
	for port := range droppedPorts(h.inForce, candidate) {
		a, absent := h.absences[port]
		if !absent {
			return time.Time{}, false
		}
		if a.believedAt.After(when) {
			when = a.believedAt
		}
	}
	return when, true
}

func (h *hold) active() bool { return h.waiting != nil }

// deadline returns when to call admit again if the files do not change, or zero if nothing is held.
func (h *hold) deadline() time.Time {
	when, _ := h.believedAt(h.waiting)
	return when
}

// restart forgets the time that has been waited. Broken files do not show that a port is still absent.
func (h *hold) restart() { *h = hold{inForce: h.inForce} }
