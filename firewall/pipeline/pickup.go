package pipeline

import (
	"net/netip"
	"time"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A TCP segment without SYN that conntrack does not know is from a connection that opened before the
// port was filtered here. Its ports say which side opened: the one in the higher of three ranges. The lowest
// ends at 511, because clients such as NFS's take ports from there to 1023.
var (
	servicePorts   = flow.Block{Value: 0, Mask: 0xfe00}
	reservedPorts  = flow.Block{Value: 0, Mask: 0xfc00}
	fixedPorts     = flow.Block{Value: 0, Mask: 0x8000}
	ephemeralPorts = flow.Block{Value: 0x8000, Mask: 0x8000}
)

const (
	// Window is how long after a port's arrival the answering side of such a connection may speak first.
	// That lets packets through that no connection asked for, so it must not last.
	Window = 5 * time.Minute
	// HintLife is how long the flows remember who opened a connection that conntrack cannot be told of.
	HintLife = time.Hour

	timedCookie = 0x6f76736678
)

// sortSenders fills the table that says which side is speaking.
func (c *compiler) sortSenders() {
	between := func(match flow.Match, set flow.Flags, from, to flow.Block, sender uint32) branch {
		b := whenTCP(match, set, 0, senderField.Set(sender), guessedBit.Set(1))
		for i := range b.when {
			b.when[i] = b.when[i].FromPorts(from).ToPorts(to)
		}
		return b
	}
	needsBothRules := func(b branch) branch { return branch{b.when, senderField.Set(senderUnsure)} }
	anyPort := flow.Block{}
	inWindow := flow.Any.Is(windowBit, 1)
	var (
		betweenServices = between(flow.Any, 0, servicePorts, servicePorts, senderUnsure)
		toService       = between(flow.Any, 0, anyPort, servicePorts, senderOpened)
		fromEphemeral   = between(flow.Any, 0, ephemeralPorts, fixedPorts, senderOpened)
		// An open port and a closed one both answer a stray ACK with a reset, so this shows nothing.
		toEphemeral = between(inWindow, flow.ACK, fixedPorts, ephemeralPorts, senderAnswers)
		// Towards the VM this would reach its services.
		fromVMsService = between(inWindow.Is(arrivingBit, 0), flow.ACK, servicePorts, anyPort, senderAnswers)
		fromService    = needsBothRules(between(flow.Any, 0, servicePorts, anyPort, senderUnsure))
		// This is more likely a server's answer, as NFS's would be.
		toReserved       = needsBothRules(between(flow.Any, 0, fixedPorts, reservedPorts, senderUnsure))
		betweenFixed     = between(flow.Any, 0, fixedPorts, fixedPorts, senderUnsure)
		betweenEphemeral = between(flow.Any, 0, ephemeralPorts, ephemeralPorts, senderUnsure)
		anyOther         = when(flow.Any, senderField.Set(senderUnsure))
	)
	c.addInOrder(tableSender, priorityUsual,
		betweenServices, toService, fromEphemeral, toEphemeral, fromVMsService, fromService, toReserved, betweenFixed, betweenEphemeral, anyOther)
}

// readOtherWay is for the first visit to a side's table. A guess may be wrong, and then a rule that denies must
// still cut the connection. So the segment is first judged as if the other side had the role that was guessed.
func (c *compiler) readOtherWay(s side, unknown flow.Match) []branch {
	guessed := unknown.Is(guessedBit, 1)
	anyDenies := c.anyRule(denies)
	quietly := otherReadingBit.With(1) | loggedBit.With(1)
	return []branch{
		onlyIf(anyDenies, when(guessed.Is(senderField, senderOpened), s.judge(!s.arriving, asReply, quietly|senderField.With(senderOpened), tablePortGroups))),
		onlyIf(anyDenies, when(guessed.Is(senderField, senderAnswers), s.judge(s.arriving, asRequest, quietly|senderField.With(senderAnswers), tablePortGroups))),
	}
}

// obeyOtherReading is for the second visit. Unless a rule has denied the segment, it starts again under the guess.
func (c *compiler) obeyOtherReading(s side) []branch {
	read := judged.Is(otherReadingBit, 1)
	anyDenies := c.anyRule(denies)
	branches := []branch{onlyIf(anyDenies, when(read.Is(allowedBit, 0).Is(deniedBit, 1), loggedBit.Set(0), drop(Denied)))}
	for _, sender := range []uint32{senderOpened, senderAnswers} {
		afresh := verdictReg.Set(arrivingBit.With(bit(s.arriving)) | senderField.With(sender))
		branches = append(branches, onlyIf(anyDenies, when(read.Is(senderField, sender), afresh, flow.Resubmit(s.table))))
	}
	return branches
}

// PortsTell reports whether pick-up finds the opener of a connection, whichever side speaks first.
func PortsTell(openersPort, answerersPort uint16) bool {
	return openersPort >= ephemeralPorts.Value && answerersPort < ephemeralPorts.Value
}

// UnsureMark is the ct_mark of a connection that either side may have opened.
const UnsureMark uint32 = 1 << unsureMark

// IsUnsure reports whether an entry with this mark is such a connection. Neutron's driver sets no such bit.
func IsUnsure(mark uint32) bool { return mark&UnsureMark != 0 }

func timedFlow(table uint8, match flow.Match, actions flow.Actions, life time.Duration) flow.Timed {
	key := flow.Key{Table: table, Priority: priorityFirst, Match: match}
	return flow.Timed{Flow: flow.Flow{Key: key, Cookie: timedCookie, Actions: actions}, Seconds: uint16(life.Seconds())}
}

// OpenWindow returns the timed flow that lets a port's connections be picked up from either side.
func OpenWindow(port PortID) flow.Timed {
	return timedFlow(tableWindow, flow.Any.Is(portReg, uint32(port)), windowBit.Set(1), Window)
}

// Hints returns the timed flows that say who opened one TCP connection in a zone. The rules still judge it.
func Hints(zone uint16, opener, answerer netip.AddrPort) []flow.Timed {
	hint := func(from, to netip.AddrPort, sender uint32) flow.Timed {
		match := flow.Any.Is(zoneField, uint32(zone)).Protocol(ethertypeOf(from.Addr()), policy.TCP).
			From(policy.HostPrefix(from.Addr())).FromPorts(flow.One(from.Port())).
			To(policy.HostPrefix(to.Addr())).ToPorts(flow.One(to.Port()))
		return timedFlow(tableSender, match, senderField.Set(sender), HintLife)
	}
	return []flow.Timed{hint(opener, answerer, senderOpened), hint(answerer, opener, senderAnswers)}
}

// HintsIn is what [flow.Bundle.Purge] needs to end the hints of a zone.
func HintsIn(zone uint16) flow.Flow {
	return flow.Flow{Key: flow.Key{Table: tableSender, Match: flow.Any.Is(zoneField, uint32(zone))}, Cookie: timedCookie}
}

// AllTimed is what [flow.Bundle.Purge] needs to end every timed flow.
func AllTimed() []flow.Flow {
	return []flow.Flow{{Key: flow.Key{Table: tableWindow}, Cookie: timedCookie}, {Key: flow.Key{Table: tableSender}, Cookie: timedCookie}, Listening}
}

// IsTimed reports whether a flow on the bridge is one of ours that ends by itself, and is no part of a policy.
func IsTimed(f flow.Flow) bool {
	switch {
	case !f.Expires:
		return false
	case f.Table == tableWatch:
		return f.Actions == watchActions
	case f.Table == tableListening:
		return f.Cookie == timedCookie && f.Actions == listening.Actions
	case f.Table == tableWindow:
		return f.Cookie == timedCookie && f.Actions == windowBit.Set(1)
	}
	return f.Table == tableSender && f.Cookie == timedCookie && (f.Actions == senderField.Set(senderOpened) || f.Actions == senderField.Set(senderAnswers))
}

// IsTimedEvent is [IsTimed] for the little that a flow monitor says about a flow.
func IsTimedEvent(table uint8, cookie uint64, hardTimeout uint16) bool {
	if table == tableWatch {
		return cookie == WatchID && hardTimeout == WatchSeconds
	}
	return (table == tableWindow || table == tableSender || table == tableListening) && cookie == timedCookie && hardTimeout > 0
}
