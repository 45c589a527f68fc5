package frame

import (
	"net/netip"

	"github.com/gopacket/gopacket/layers"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// What a Joiner keeps. Conntrack hands on the fragments of one packet together, and no more than 32.
const (
	maxDatagrams = 4
	maxPieces    = 32
)

// A piece is what one fragment carries of its packet.
type piece struct {
	id     uint32
	offset int
	isLast bool
	data   []byte
}

// A Joiner puts datagrams together from fragments that conntrack has found valid. Its zero value is ready.
type Joiner struct {
	datagrams []*partial
}

type partial struct {
	source netip.Addr
	id     uint32
	// pieces are by their offsets.
	pieces map[int]piece
}

// Read is like the function of that name, but for a fragment of UDP it returns the whole datagram.
// It reports false while a fragment is missing.
func (j *Joiner) Read(data []byte) (f Frame, isWhole bool) {
	f = Read(data)
	if f.piece == nil || f.Protocol != policy.UDP {
		return f, true
	}
	d := j.datagramOf(f)
	if len(d.pieces) < maxPieces {
		d.pieces[f.piece.offset] = *f.piece
	}
	var whole []byte
	for p := d.pieces[0]; len(p.data) > 0; p = d.pieces[len(whole)] {
		if whole = append(whole, p.data...); p.isLast {
			f.takeAll(whole, layers.LayerTypeUDP)
			return f, true
		}
	}
	return f, false
}

func (j *Joiner) datagramOf(f Frame) *partial {
	for _, d := range j.datagrams {
		if d.source == f.Source && d.id == f.piece.id {
			return d
		}
	}
	d := &partial{f.Source, f.piece.id, map[int]piece{}}
	j.datagrams = append(j.datagrams[max(len(j.datagrams)+1-maxDatagrams, 0):], d)
	return d
}
