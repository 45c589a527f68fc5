package names

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/frametest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

// A scene is one port and its host's ledger.
type scene struct {
	*Ledger
	asker *Asker
	now   time.Time
}

func newScene() *scene {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	return &scene{NewLedger(nil, time.Minute, now), &Asker{Port: "vm", Patterns: []string{"deb.debian.org", "*.example.org"}}, now}
}

func lookupOf(name string) frametest.Lookup {
	return frametest.Lookup{
		Client: frametest.End{IP: netip.MustParseAddr("10.0.0.1")}, Resolver: frametest.End{IP: netip.MustParseAddr("10.0.0.53")}, Port: 5000, ID: 7, Name: name,
	}
}

func (s *scene) hear(frame []byte) ([]Key, error) {
	return s.Note(s.asker, s.asker.HearReply(frame, s.now), s.now)
}

func (s *scene) resolve(name string, records ...string) ([]Key, error) {
	s.asker.HearCopy(lookupOf(name).Question(), s.now)
	return s.hear(lookupOf(name).Answer(records...))
}

func (s *scene) String() (text string) {
	for _, r := range s.Resolved() {
		if r.Alias == "" {
			text += fmt.Sprintf("%s %s; ", r.Name, r.Address)
		}
	}
	return text
}

func TestOnlyWhatAnAnswerSaysOfTheNameCounts(t *testing.T) {
	for _, c := range []struct {
		name    string
		records []string
		opens   string
	}{
		{"DEB.Debian.ORG", []string{"deb.debian.org. A 192.0.2.1", "Deb.debian.org. AAAA 2001:db8::1"}, "deb.debian.org 192.0.2.1; deb.debian.org 2001:db8::1; "},
		{"a.b.example.org", []string{"y. A 192.0.2.1", "x. CNAME y.", "a.b.example.org. CNAME x.", "z. A 192.0.2.2"}, "a.b.example.org 192.0.2.1; "},
		{"a.example.org", []string{"a.example.org. CNAME x.", "x. CNAME a.example.org."}, ""},
		{"a.example.org", []string{"a.example.org. A 0.0.0.0", "a.example.org. A 127.0.0.1", "a.example.org. A 224.0.0.1", "a.example.org. AAAA ::ffff:192.0.2.1"}, ""},
		{"a.example.org", []string{"a.example.org. CH A 192.0.2.1"}, ""},
		{"example.org", []string{"example.org. A 192.0.2.1"}, ""},
		{"badexample.org", []string{"badexample.org. A 192.0.2.1"}, ""},
		{`a\.example.org`, []string{`a\.example.org. A 192.0.2.1`}, ""},
		{"evil.test", []string{"evil.test. CNAME deb.debian.org.", "deb.debian.org. A 192.0.2.1"}, ""},
	} {
		s := newScene()
		want.Got(s.resolve(c.name, c.records...))(t)
		want.Equal(t, fmt.Sprint(c.name, c.records), s.String(), c.opens)
	}
}

func TestAnAnswerNeedsItsQuestion(t *testing.T) {
	s := newScene()
	asked := lookupOf("deb.debian.org")
	s.asker.HearCopy(asked.Question(), s.now)
	for _, change := range []func(*frametest.Lookup){
		func(l *frametest.Lookup) { l.ID++ }, func(l *frametest.Lookup) { l.Port++ }, func(l *frametest.Lookup) { l.Name = "a.example.org" },
		func(l *frametest.Lookup) { l.Resolver.IP = l.Resolver.IP.Next() },
	} {
		other := asked
		change(&other)
		reply := s.asker.HearReply(other.Answer(other.Name+". A 192.0.2.1"), s.now)
		want.Equal(t, "it is unasked, and would count", reply.IsUnasked && s.Concerns(s.asker, reply), true)
		want.Got(s.Note(s.asker, reply, s.now))(t)
	}
	for _, flags := range []uint16{0x8001, 0xa800, 0x0000} { // A refusal and an update may echo what the guest wrote.
		message := asked.Message("deb.debian.org. A 192.0.2.1")
		binary.BigEndian.PutUint16(message[2:], flags)
		want.Got(s.hear(frametest.UDP(asked.Resolver, asked.Client, 53, asked.Port, message)))(t)
	}
	want.Equal(t, "addresses", s.String(), "")
}

func TestAnAnswerWaitsUntilItsAddressIsEnforced(t *testing.T) {
	s := newScene()
	for range 2 {
		want.Equal(t, "awaited", len(want.Got(s.resolve("deb.debian.org", "deb.debian.org. A 192.0.2.1"))(t)), 1)
	}
	s.Enforced(nil)
	want.Equal(t, "pending after a commit without it", s.HasPending(), true)
	s.Enforced(s.Resolved())
	want.Equal(t, "awaited once it is known", want.Got(s.resolve("deb.debian.org", "deb.debian.org. A 192.0.2.1"))(t), nil)
}

func TestAnAliasIsRememberedThroughARestart(t *testing.T) {
	s := newScene()
	want.Got(s.resolve("deb.debian.org", "deb.debian.org. 3600 CNAME cdn.test."))(t)
	s.Ledger = NewLedger(s.Resolved(), time.Minute, s.now)
	want.Got(s.resolve("cdn.test", "cdn.test. A 192.0.2.1"))(t)
	s.asker = &Asker{Port: "other", Patterns: []string{"*.example.org"}}
	want.Got(s.resolve("cdn.test", "cdn.test. A 192.0.2.2"))(t)
	want.Equal(t, "addresses", s.String(), "deb.debian.org 192.0.2.1; ")
}

func TestAnAddressLastsItsTimeAndWhileItIsInUse(t *testing.T) {
	s := newScene()
	want.Got(s.resolve("a.example.org", "a.example.org. 1 A 192.0.2.1", "a.example.org. 1 A 192.0.2.2", "a.example.org. 3600 A 192.0.2.3", "a.example.org. 999999 A 192.0.2.4"))(t)
	inUse := map[netip.Addr]bool{netip.MustParseAddr("192.0.2.2"): true}
	for _, c := range []struct {
		after         time.Duration
		overdue, left int
	}{{59 * time.Second, 0, 4}, {time.Minute, 2, 3}, {time.Hour, 2, 2}, {24 * time.Hour, 2, 1}} {
		want.Equal(t, fmt.Sprint("overdue after ", c.after), len(s.Overdue(s.now.Add(c.after))), c.overdue)
		s.End(inUse, s.now.Add(c.after))
		want.Equal(t, fmt.Sprint("left after ", c.after), len(s.Resolved()), c.left)
	}
}

func TestAGuestUsesUpOnlyItsOwnLimits(t *testing.T) {
	s := newScene()
	var err error
	next := func() {
		_, err = s.resolve(fmt.Sprintf("n%d.example.org", len(s.entries)), fmt.Sprintf("n%d.example.org. 9999 A 192.0.2.1", len(s.entries)))
	}
	for err == nil {
		next()
	}
	want.Equal(t, "at once", fmt.Sprint(len(s.entries), err), fmt.Sprint(newBurst, errTooFast))
	for err = nil; err == nil; next() {
		s.now = s.now.Add(time.Second)
	}
	want.Equal(t, "in all", fmt.Sprint(len(s.entries), err), fmt.Sprint(maxPerPort, errPortFull))
	for n := range 3 * maxQuestions {
		s.asker.HearCopy(lookupOf(fmt.Sprint("q", n)).Question(), s.now)
		segment := lookupOf("")
		segment.Client.IP = netip.AddrFrom4([4]byte{10, 1, byte(n >> 8), byte(n)})
		s.asker.HearReply(segment.Segment(0, true, nil), s.now)
	}
	want.Equal(t, "what is kept of its exchanges", len(s.asker.recent)+len(s.asker.older) <= 2*maxQuestions && len(s.asker.streams) == maxStreams, true)

	s.asker = &Asker{Port: "neighbour", Patterns: s.asker.Patterns}
	next()
	want.NoError(t, err)
}

func TestOnlyAPortsOwnNamesAreAdopted(t *testing.T) {
	s := newScene()
	ip := netip.MustParseAddr("192.0.2.1")
	want.NoError(t, s.Adopt(s.asker, []policy.Resolved{
		{Name: "a.example.org", Address: ip, Port: "vm"}, {Name: "b.example.org", Address: ip, Port: "other"}, {Name: "c.test", Address: ip, Port: "vm"}, {Name: "d.example.org", Port: "vm"},
	}, s.now))
	want.Equal(t, "addresses", s.String(), "a.example.org 192.0.2.1; ")
}

func withLength(message []byte) []byte {
	return append(binary.BigEndian.AppendUint16(nil, uint16(len(message))), message...)
}

func TestAStreamIsReadHoweverItIsCut(t *testing.T) {
	l := lookupOf("deb.debian.org")
	data := slices.Concat(withLength(l.Message("deb.debian.org. A 192.0.2.1")), withLength(l.Message("deb.debian.org. A 192.0.2.2")))
	for seed := range uint64(50) {
		r, s := rand.New(rand.NewPCG(seed, 0)), newScene()
		first := -uint32(r.IntN(200)) // The numbers wrap round.
		var segments [][]byte
		for start := 0; start < len(data); start += 10 {
			segments = append(segments, l.Segment(first+1+uint32(start), false, data[start:min(start+10+r.IntN(20), len(data))]))
		}
		r.Shuffle(len(segments), func(i, j int) { segments[i], segments[j] = segments[j], segments[i] })
		for _, segment := range append([][]byte{l.Segment(first, true, nil)}, segments...) {
			want.Got(s.hear(segment))(t)
		}
		want.Equal(t, fmt.Sprint("seed ", seed), s.String(), "deb.debian.org 192.0.2.1; deb.debian.org 192.0.2.2; ")
	}
	s := newScene()
	want.Got(s.hear(l.Segment(1, false, data)))(t)
	want.Equal(t, "from the middle of a stream", s.String(), "")
}

func FuzzReplies(f *testing.F) {
	l := lookupOf("deb.debian.org")
	message := l.Message("deb.debian.org. CNAME x.", "x. A 192.0.2.1", "x. AAAA 2001:db8::1")
	f.Add(message, uint32(1))
	f.Add(withLength(message), uint32(1))
	f.Add(l.Answer("deb.debian.org. A 192.0.2.1"), uint32(9))
	f.Fuzz(func(t *testing.T, data []byte, sequence uint32) {
		data = data[:min(len(data), 60000)]
		s := newScene()
		s.asker.HearCopy(l.Question(), s.now)
		s.asker.HearCopy(data, s.now)
		for _, frame := range [][]byte{data, frametest.UDP(l.Resolver, l.Client, 53, l.Port, data), l.Segment(0, true, nil), l.Segment(sequence, false, data), l.Segment(1, false, data)} {
			_, _ = s.hear(frame)
		}
		for _, r := range s.Resolved() {
			if !r.IsSound() || !policy.MatchesName(s.asker.Patterns, r.Name) {
				t.Errorf("%+v", r)
			}
		}
	})
}
