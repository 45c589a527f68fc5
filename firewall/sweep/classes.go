package sweep

import (
	"context"
	"encoding/binary"
	"hash/maphash"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/bridge"
	"github.com/ovsfw/ovsfw/firewall/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// classes sort addresses and ports by the flows that ask for them. The members of a remote group,
// say, each have the same flows but for the address. So every table does the same to the packets
// of one class, and one trace can answer for them all.
//
// That needs no knowledge of what a flow means, only of which flows are otherwise equal.
type classes struct {
	// masks are those with which each field is matched.
	masks map[flow.OXM][]octets
	// flows stands, for each term of a match, for the flows that have it, less the term's value.
	flows map[term]digest
}

type octets [16]byte

type term struct {
	field       flow.OXM
	value, mask octets
}

func termOf(field flow.WireField) term {
	t := term{field: field.ID}
	copy(t.value[:], field.Value)
	if copy(t.mask[:], field.Mask) == 0 {
		for i := range t.mask {
			t.mask[i] = 0xff
		}
	}
	return t
}

// A digest is the sum of the hashes of a set of texts. The seeds are random, so no choice of
// rules can make two sets collide.
type digest [2]uint64

var seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

func digestOf(text []byte) digest {
	return digest{maphash.Bytes(seeds[0], text), maphash.Bytes(seeds[1], text)}
}

func (d digest) plus(other digest) digest { return digest{d[0] + other[0], d[1] + other[1]} }

func readClasses(ctx context.Context, b *bridge.Bridge) (*classes, error) {
	c := &classes{masks: map[flow.OXM][]octets{}, flows: map[term]digest{}}
	var text []byte
	err := b.EachFlow(ctx, openflow.AllTables, func(f *flow.Wire) {
		for _, field := range f.Match {
			if field.ID.IsAddressOrPort() {
				t := termOf(field)
				text = appendFlow(text[:0], f, field.ID)
				c.flows[t] = c.flows[t].plus(digestOf(text))
			}
		}
	})
	if err != nil {
		return nil, err
	}
	for t := range c.flows {
		if !slices.Contains(c.masks[t.field], t.mask) {
			c.masks[t.field] = append(c.masks[t.field], t.mask)
		}
	}
	return c, nil
}

// appendFlow writes all of a flow but the value of one field.
func appendFlow(text []byte, f *flow.Wire, without flow.OXM) []byte {
	text = binary.BigEndian.AppendUint16(append(text, f.Table), f.Priority)
	text = binary.BigEndian.AppendUint16(text, uint16(len(f.Match)))
	for _, field := range f.Match {
		if field.ID == without {
			field.Value = nil
		}
		text = append(binary.BigEndian.AppendUint32(text, uint32(field.ID)), byte(len(field.Value)), byte(len(field.Mask)))
		text = append(append(text, field.Value...), field.Mask...)
	}
	return append(text, f.Instructions...)
}

type class struct {
	flows                        digest
	is4                          bool
	protocol, icmpType, icmpCode uint8
	peer                         policy.MAC
}

var sourcePorts = map[uint8]flow.OXM{policy.TCP: flow.OXMTCPSource, policy.UDP: flow.OXMUDPSource, policy.SCTP: flow.OXMSCTPSource}

// of returns a packet's class. With nil classes no packet has one.
func (c *classes) of(p policy.Packet) (_ class, ok bool) {
	if c == nil || isAdvertisement(p) {
		return class{}, false
	}
	addresses := flow.OXMIPv6Source
	if p.Source.Is4() {
		addresses = flow.OXMIPv4Source
	}
	flows := c.matching(addresses, p.Source.AsSlice()).plus(c.matching(addresses+1, p.Destination.AsSlice()))
	if ports, hasPorts := sourcePorts[p.Protocol]; hasPorts {
		flows = flows.plus(c.matching(ports, []byte{byte(p.SourcePort >> 8), byte(p.SourcePort)}))
		flows = flows.plus(c.matching(ports+1, []byte{byte(p.DestinationPort >> 8), byte(p.DestinationPort)}))
	}
	return class{flows, p.Source.Is4(), p.Protocol, p.ICMPType, p.ICMPCode, p.PeerMAC}, true
}

// matching stands for the flows that ask for a value of the field, under any mask.
func (c *classes) matching(field flow.OXM, value []byte) (flows digest) {
	for _, mask := range c.masks[field] {
		t := term{field: field, mask: mask}
		for i, octet := range value {
			t.value[i] = octet & mask[i]
		}
		flows = flows.plus(c.flows[t])
	}
	return flows
}
