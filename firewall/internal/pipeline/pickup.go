package pipeline

import (
	"net/netip"
	"time"

	"github.com/ovsfw/ovsfw/firewall/internal/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A TCP segment without SYN that conntrack does not know is from a connection that opened before the
// port was filtered here. Its ports say which side opened: the one in the higher of three ranges. The lowest
// ends at 511, because clients such as NFS's take ports from there to 1023.
var (
	servicePorts   = flow.Block{Value: 0, Mask: 0xfe00}
	fixedPorts     = flow.Block{Value: 0, Mask: 0x8000}
	ephemeralPorts = flow.Block{Value: 0x8000, Mask: 0x8000}
)

const (
	// Window is how long after a port's arrival the answering side of such a connection may speak first.
	// That lets packets through that no connection asked for, so it must not last.
	Window = 5 * time.Minute
	// HintLife is how long the flows remember who opened a connection that conntrack cannot be told of.
	HintLife = time.Hour

	leaseCookie = 0x6f76736678
)

// sortSenders fills the table that says which side is speaking. An unsure packet passes only if the
// rules allow its connection whoever opened it.
func (c *compiler) sortSenders() {
	between := func(match flow.Match, set flow.Flags, from, to flow.Block, sender uint32) branch {
		b := whenTCP(match, set, 0, senderField.Set(sender))
		for i := range b.when {
			b.when[i] = b.when[i].FromPorts(from).ToPorts(to)
		}
		return b
	}
	anyPort, inWindow := flow.Block{}, flow.Any.Is(windowBit, 1)
	var (
		betweenServices = between(flow.Any, 0, servicePorts, servicePorts, senderUnsure)
		toService       = between(flow.Any, 0, anyPort, servicePorts, senderOpened)
		fromEphemeral   = between(flow.Any, 0, ephemeralPorts, fixedPorts, senderOpened)
		// An open port and a closed one both answer a stray ACK with a reset, so this shows nothing.
		toEphemeral = between(inWindow, flow.ACK, fixedPorts, ephemeralPorts, senderAnswers)
		// Towards the VM this would reach its services.
		fromVMsService = between(inWindow.Is(arrivingBit, 0), flow.ACK, servicePorts, anyPort, senderAnswers)
		anyOther       = when(flow.Any, senderField.Set(senderUnsure))
	)
	c.addInOrder(tableSender, 50, betweenServices, toService, fromEphemeral, toEphemeral, fromVMsService, anyOther)
}

// PortsTell reports whether pick-up finds the opener of a connection, whichever side speaks first.
func PortsTell(openersPort, answerersPort uint16) bool {
	return openersPort >= ephemeralPorts.Value && answerersPort < ephemeralPorts.Value
}

// UnsureMark is the ct_mark of a connection that either side may have opened.
const UnsureMark uint32 = 1 << unsureMark

// IsUnsure reports whether an entry with this mark is such a connection. Neutron's driver sets no such bit.
func IsUnsure(mark uint32) bool { return mark&UnsureMark != 0 }

func lease(table uint8, match flow.Match, actions flow.Actions, life time.Duration) flow.Lease {
	key := flow.Key{Table: table, Priority: 100, Match: match}
	return flow.Lease{Flow: flow.Flow{Key: key, Cookie: leaseCookie, Actions: actions}, Seconds: uint16(life.Seconds())}
}

// OpenWindow returns the lease that lets a port's connections be picked up from either side.
func OpenWindow(port uint16) flow.Lease {
	return lease(tableWindow, flow.Any.Is(portReg, uint32(port)), windowBit.Set(1), Window)
}

// Hints returns the leases that say who opened one TCP connection in a zone. The rules still judge it.
func Hints(zone uint16, opener, answerer netip.AddrPort) []flow.Lease {
	hint := func(from, to netip.AddrPort, sender uint32) flow.Lease {
		ethertype := flow.IPv4
		if from.Addr().Is6() {
			ethertype = flow.IPv6
		}
		match := flow.Any.Is(zoneField, uint32(zone)).Protocol(ethertype, policy.TCP).
			From(policy.HostPrefix(from.Addr())).FromPorts(flow.One(from.Port())).
			To(policy.HostPrefix(to.Addr())).ToPorts(flow.One(to.Port()))
		return lease(tableSender, match, senderField.Set(sender), HintLife)
	}
	return []flow.Lease{hint(opener, answerer, senderOpened), hint(answerer, opener, senderAnswers)}
}

// HintsIn is what [flow.Bundle.Purge] needs to end the hints of a zone.
func HintsIn(zone uint16) flow.Flow {
	return flow.Flow{Key: flow.Key{Table: tableSender, Match: flow.Any.Is(zoneField, uint32(zone))}, Cookie: leaseCookie}
}

// AllLeases is what [flow.Bundle.Purge] needs to end every window and every hint.
func AllLeases() []flow.Flow {
	return []flow.Flow{{Key: flow.Key{Table: tableWindow}, Cookie: leaseCookie}, {Key: flow.Key{Table: tableSender}, Cookie: leaseCookie}}
}

// IsLease reports whether a flow on the bridge is one of ours that ends by itself, and is no part of a policy.
func IsLease(f flow.Flow) bool {
	switch {
	case !f.Expires:
		return false
	case f.Table == tableWatch:
		return f.Actions == watchActions
	case f.Table == tableWindow:
		return f.Cookie == leaseCookie && f.Actions == windowBit.Set(1)
	}
	return f.Table == tableSender && f.Cookie == leaseCookie && (f.Actions == senderField.Set(senderOpened) || f.Actions == senderField.Set(senderAnswers))
}

// IsLeaseEvent is [IsLease] for the little that a flow monitor says about a flow.
func IsLeaseEvent(table uint8, cookie uint64, hardTimeout uint16) bool {
	if table == tableWatch {
		return cookie == WatchID && hardTimeout == WatchLease
	}
	return (table == tableWindow || table == tableSender) && cookie == leaseCookie && hardTimeout > 0
}
