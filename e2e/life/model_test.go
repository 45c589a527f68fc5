package life

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
)

const (
	guests     = 3
	guestsVLAN = 5
	// Each policy opens some of the UDP ports from firstService on, at each guest.
	firstService, services = 1000, 2
	// borrowedPort is opened only by a rule that expires, and shutPort by none.
	borrowedPort, shutPort = 1100, 1200
)

// The outside world has two addresses. Only the suspect is ever listed or blocked.
var (
	friend  = netip.MustParseAddr("10.0.0.100")
	suspect = netip.MustParseAddr("10.0.0.66")
)

// An edition is one policy that the admin wrote.
type edition struct {
	number int
	open   [guests][services]bool
	// borrowedUntil, unless zero, is when the rule for borrowedPort expires.
	borrowedUntil time.Time
	// before is what a rollback leads to, or nil if the admin cannot count on one.
	before *edition
}

func guestName(n int) string { return fmt.Sprint("vm", n) }

func guestAddress(n int) lab.Address { return lab.Numbered(byte(1 + n)) }

// title is how the edition can be told in what fwctl exports.
func (e *edition) title() string { return fmt.Sprintf("edition-%d-end", e.number) }

// text is the policy file, with the ports of the first few guests.
func (e *edition) text(ports int) string {
	top, browsersGroup, browsersPort := namesText()
	text := "version: 1\nlog_drops: true\n" + top + "security_groups:\n" + browsersGroup
	text += fmt.Sprintf("  - {name: rest, rules: [{direction: ingress, action: drop, priority: %d}]}\n", -1-e.number%3)
	for n := range guests {
		text += fmt.Sprintf("  - name: %s\n    description: %s\n    rules:\n", guestName(n), e.title())
		text += fmt.Sprintf("      - {direction: egress}\n      - {direction: ingress, action: drop, remote_address_group: abusers, priority: %d}\n", e.number%2)
		for service, open := range e.open[n] {
			if open {
				text += fmt.Sprintf("      - {direction: ingress, protocol: udp, ports: %d}\n", firstService+service)
			}
		}
		if !e.borrowedUntil.IsZero() {
			text += fmt.Sprintf("      - {direction: ingress, protocol: udp, ports: %d, expires: %q}\n", borrowedPort, e.borrowedUntil.Format(time.RFC3339))
		}
	}
	text += "  - {name: learners, rules: [{direction: egress, ethertype: both}]}\nports:\n" + browsersPort + learnerPorts()
	for n := range ports {
		address := guestAddress(n)
		text += fmt.Sprintf("  - {name: %s, mac_address: %q, fixed_ips: [%s], security_groups: [%[1]s, rest]}\n", guestName(n), address.MAC, address.IP)
	}
	return text
}

func (m model) list() string {
	if m.listed {
		return "192.0.2.1\n" + suspect.String() + "\n"
	}
	return "192.0.2.1\n"
}

// A model is what the admin means to be so.
type model struct {
	// written is in the file, and inForce differs from it while a rollback holds.
	written, inForce *edition
	// listed says that the drop list has the suspect. A rollback leaves that alone.
	listed bool
	// jails are the owners that block the suspect.
	jails [2]bool
	// blockedOn says whether the suspect is blocked on the guests' VLAN, and on the next, where none is.
	blockedOn [2]bool
	// cutOff are the guests whose own address is blocked.
	cutOff [guests]bool
	// quarantined are the guests that only the friend may connect to.
	quarantined [guests]bool

	daemonRuns, inFleet, diskIsFull bool
}

type verdict int

const (
	either verdict = iota
	allow
	deny
)

func allowIf(allowed bool) verdict {
	if allowed {
		return allow
	}
	return deny
}

// judge says what must become of a stream's packets.
func (m model) judge(s *stream) verdict {
	to := s.to.Addr()
	for n, cutOff := range m.cutOff {
		if own := guestAddress(n).IP; cutOff && (s.from.Addr() == own || to == own) {
			return deny
		}
	}
	for n, quarantined := range m.quarantined {
		if quarantined && (s.sender == n || s.receiver == n && (s.from.Addr() != friend || s.answers)) {
			return deny
		}
	}
	switch {
	case s.forged:
		return deny
	case s.receiver == outside || s.receiver == unnamed || s.answers:
		return allow
	case s.from.Addr() == suspect && (m.listed || m.jails[0] || m.jails[1] || m.blockedOn[0]):
		return deny
	case s.to.Port() == borrowedPort && time.Now().Before(m.inForce.borrowedUntil):
		return either
	case s.to.Port() >= borrowedPort:
		return deny
	}
	return allowIf(m.inForce.open[s.receiver][s.to.Port()-firstService])
}

// mustBeHealthy and mustBeUnhealthy leave a full disk open: it is a problem only once a write has failed.
func (m model) mustBeHealthy() bool   { return !m.diskIsFull && !m.mustBeUnhealthy() }
func (m model) mustBeUnhealthy() bool { return !m.daemonRuns }
