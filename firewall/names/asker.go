package names

import (
	"net/netip"
	"time"

	"github.com/ovsfw/ovsfw/firewall/frame"
)

// What is kept for one port, besides its addresses.
const (
	maxQuestions = 2048
	maxStreams   = 64
	// questionLife is longer than any client waits.
	questionLife = 30 * time.Second
)

// An Asker is a port that uses names, with its open questions and its connections to the resolvers.
type Asker struct {
	// Port is its name in the policy, and Patterns are those of its address groups.
	Port     string
	Patterns []string

	// A question is in recent, then in older, and then forgotten. So a flood of them costs no search.
	recent, older map[question]bool
	recentSince   time.Time
	streams       map[Ends]*stream
	fragments     frame.Joiner
}

// Ends are those of one exchange with a resolver.
type Ends struct{ client, resolver netip.AddrPort }

type question struct {
	Ends
	id   uint16
	name string
}

func source(f frame.Frame) netip.AddrPort { return netip.AddrPortFrom(f.Source, f.SourcePort) }
func destination(f frame.Frame) netip.AddrPort {
	return netip.AddrPortFrom(f.Destination, f.DestinationPort)
}

// HearCopy takes a datagram that the port has sent to a resolver, or a later fragment of an answer.
func (a *Asker) HearCopy(data []byte, now time.Time) {
	f, _ := a.fragments.Read(data)
	m, ok := readMessage(f.Payload)
	if !ok || m.isAnswer {
		return
	}
	if len(a.recent) >= maxQuestions || now.Sub(a.recentSince) > questionLife {
		a.older = a.recent
		a.recent = map[question]bool{}
		a.recentSince = now
	}
	a.recent[question{Ends{source(f), destination(f)}, m.id, m.name}] = true
}

// A Reply is one packet from a resolver.
type Reply struct {
	// Stream is zero for UDP. The packets of a stream must be delivered in their order.
	Stream Ends
	// IsUnasked is set for a datagram that answers no question which has been heard. It counts for nothing.
	IsUnasked bool
	// LacksFragments is set for a first fragment whose others have not all been heard.
	LacksFragments bool
	answers        []message
}

// HearReply takes a packet that conntrack has found to be a resolver's reply to the port.
func (a *Asker) HearReply(data []byte, now time.Time) (r Reply) {
	f, isWhole := a.fragments.Read(data)
	if !isWhole {
		return Reply{LacksFragments: true}
	}
	ends := Ends{destination(f), source(f)}
	if f.TCP() == nil {
		if m, ok := readMessage(f.Payload); ok && m.isAnswer {
			asked := question{ends, m.id, m.name}
			r.IsUnasked = !a.recent[asked] && !a.older[asked]
			r.answers = []message{m}
		}
		return r
	}
	r.Stream = ends
	for _, data := range a.followStream(ends, f, now) {
		if m, ok := readMessage(data); ok && m.isAnswer {
			r.answers = append(r.answers, m)
		}
	}
	return r
}

func (a *Asker) followStream(ends Ends, f frame.Frame, now time.Time) (messages [][]byte) {
	sequence := f.TCP().Seq
	if f.TCP().SYN {
		sequence++
		a.beginStream(ends, sequence)
	}
	s := a.streams[ends]
	if s == nil {
		return nil
	}
	s.used = now
	messages = s.add(sequence, f.Payload)
	if f.TCP().FIN && s.next == sequence+uint32(len(f.Payload)) {
		delete(a.streams, ends)
	}
	return messages
}

// beginStream makes room by forgetting the one that has been idle longest.
func (a *Asker) beginStream(ends Ends, first uint32) {
	if a.streams == nil {
		a.streams = map[Ends]*stream{}
	}
	if len(a.streams) >= maxStreams {
		var idlest Ends
		for other, s := range a.streams {
			if a.streams[idlest] == nil || s.used.Before(a.streams[idlest].used) {
				idlest = other
			}
		}
		delete(a.streams, idlest)
	}
	a.streams[ends] = &stream{next: first, early: map[uint32][]byte{}}
}
