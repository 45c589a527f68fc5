package lab

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"net/netip"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// TCP flags.
const (
	FIN = 0x01
	SYN = 0x02
	RST = 0x04
	ACK = 0x10
)

// tokenSize is the payload of a packet without padding.
const tokenSize = 16

// Packet describes a frame. It is written out by hand, so that it can be as wrong as a test likes.
type Packet struct {
	policy.Packet
	From, To policy.MAC
	VLANs    []uint16
	// Ethertype, unless 0, makes a frame that is not IP. ARP and RARP use Source and Destination.
	Ethertype uint16
	// ARPSender, unless zero, replaces From inside ARP.
	ARPSender policy.MAC

	Flags    uint8
	Seq, Ack uint32
	// Body follows the ICMP header, whose ID is SourcePort.
	Body    []byte
	Padding int
}

// Between returns an IPv4 packet. TCP is a SYN, and ICMP an echo request.
func Between(from, to Address, protocol uint8, sourcePort, port uint16) Packet {
	p := Packet{From: from.MAC, To: to.MAC, Flags: SYN, Seq: 1000}
	p.Packet = policy.Packet{Protocol: protocol, Source: from.IP, Destination: to.IP, SourcePort: sourcePort, DestinationPort: port, ICMPType: 8}
	if protocol == policy.ICMPv6 {
		p.Source, p.Destination, p.ICMPType = from.IPv6, to.IPv6, 128
	}
	return p
}

// V6 returns the address with IPv6 in the place of IPv4.
func (a Address) V6() Address { return Address{a.MAC, a.IPv6, a.IPv6} }

// Reply returns the packet that answers p. For TCP, replies to replies carry on the conversation.
func (p Packet) Reply() Packet {
	r := p
	r.From, r.To, r.Source, r.Destination, r.VLANs = p.To, p.From, p.Destination, p.Source, nil
	if policy.IsICMP(p.Protocol) {
		r.ICMPType, _ = policy.ICMPReply(p.Protocol, p.ICMPType)
		return r
	}
	r.SourcePort, r.DestinationPort = p.DestinationPort, p.SourcePort
	r.Flags, r.Seq, r.Ack = ACK, p.Ack, p.Seq+tokenSize
	if p.Flags&SYN != 0 {
		r.Ack++
	}
	if p.Flags == SYN {
		r.Flags, r.Seq = SYN|ACK, 5000
	}
	return r
}

// Unreachable returns the ICMP error with which p's receiver refuses it.
func (p Packet) Unreachable() Packet {
	e := Packet{From: p.To, To: p.From, Body: p.ip(p.transport(make([]byte, tokenSize)), 0, false)}
	e.Packet = policy.Packet{Protocol: policy.ICMP, Source: p.Destination, Destination: p.Source, ICMPType: 3, ICMPCode: 3}
	if p.Source.Is6() {
		e.Protocol, e.ICMPType, e.ICMPCode = policy.ICMPv6, 1, 4
	}
	return e
}

// With returns a changed copy.
func (p Packet) With(change func(*Packet)) Packet {
	change(&p)
	return p
}

func words(values ...uint16) (data []byte) {
	for _, value := range values {
		data = binary.BigEndian.AppendUint16(data, value)
	}
	return data
}

func (p Packet) frames(token []byte) (frames [][]byte) {
	header := slices.Concat(p.To[:], p.From[:])
	for _, vlan := range p.VLANs {
		header = append(header, words(0x8100, vlan)...)
	}
	switch sender := p.ARPSender; p.Ethertype {
	case 0:
	case 0x0806, 0x8035:
		if sender.IsZero() {
			sender = p.From
		}
		return [][]byte{slices.Concat(header, words(p.Ethertype, 1, 0x0800, 0x0604, 1), sender[:], p.Source.AsSlice(), make([]byte, 6), p.Destination.AsSlice(), token)}
	default:
		return [][]byte{slices.Concat(header, words(p.Ethertype), make([]byte, 32), token)}
	}
	const fragmentSize = 1400
	segment, ethertype := p.transport(append(make([]byte, p.Padding), token...)), uint16(0x0800)
	if p.Source.Is6() {
		ethertype = 0x86dd
	}
	for offset := 0; offset < len(segment); offset += fragmentSize {
		end := min(offset+fragmentSize, len(segment))
		frames = append(frames, slices.Concat(header, words(ethertype), p.ip(segment[offset:end], offset, end < len(segment))))
	}
	return frames
}

func (p Packet) ip(payload []byte, offset int, more bool) []byte {
	addresses := slices.Concat(p.Source.AsSlice(), p.Destination.AsSlice())
	if p.Source.Is6() && (offset > 0 || more) {
		const fragmentHeader = 44
		position := uint16(offset)
		if more {
			position |= 1
		}
		payload = slices.Concat([]byte{p.Protocol, 0}, words(position, p.DestinationPort, p.SourcePort), payload)
		p.Protocol = fragmentHeader
	}
	if p.Source.Is6() {
		return slices.Concat(words(0x6000, 0, uint16(len(payload))), []byte{p.Protocol, 255}, addresses, payload)
	}
	fragment := uint16(offset / 8)
	if more {
		fragment |= 0x2000
	}
	header := slices.Concat(words(0x4500, uint16(20+len(payload)), p.SourcePort, fragment), []byte{64, p.Protocol, 0, 0}, addresses)
	return append(withChecksum(header, 10, nil), payload...)
}

func (p Packet) transport(payload []byte) []byte {
	ports := words(p.SourcePort, p.DestinationPort)
	pseudo := func(segment []byte) []byte {
		return slices.Concat(p.Source.AsSlice(), p.Destination.AsSlice(), words(uint16(p.Protocol), uint16(len(segment))))
	}
	switch p.Protocol {
	case policy.TCP:
		segment := slices.Concat(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(ports, p.Seq), p.Ack), []byte{0x50, p.Flags}, words(60000, 0, 0), payload)
		return withChecksum(segment, 16, pseudo(segment))
	case policy.UDP:
		segment := slices.Concat(ports, words(uint16(8+len(payload)), 0), payload)
		return withChecksum(segment, 6, pseudo(segment))
	case policy.SCTP: // An INIT chunk, or for a reply an INIT ACK.
		tag, chunk := words(0, 0), uint16(0x0100)
		if p.Flags == SYN|ACK {
			tag, chunk = words(0, 1), 0x0200
		}
		segment := slices.Concat(ports, tag, make([]byte, 4), words(chunk, uint16(24+len(payload)), 0, 1, 1, 0, 1, 1, 0, 1, 0x8005, uint16(4+len(payload))), payload)
		binary.LittleEndian.PutUint32(segment[8:], crc32.Checksum(segment, crc32.MakeTable(crc32.Castagnoli)))
		return segment
	case policy.ICMP:
		return withChecksum(slices.Concat([]byte{p.ICMPType, p.ICMPCode}, words(0, p.SourcePort, 0), p.Body, payload), 2, nil)
	case policy.ICMPv6:
		if p.ICMPType == 135 || p.ICMPType == 136 { // The token must be a well-formed option.
			payload = slices.Concat([]byte{14, 3}, make([]byte, 6), payload)
		}
		segment := slices.Concat([]byte{p.ICMPType, p.ICMPCode}, words(0, p.SourcePort, 0), p.Body, payload)
		return withChecksum(segment, 2, pseudo(segment))
	}
	return append(make([]byte, 8), payload...)
}

func withChecksum(data []byte, at int, pseudoHeader []byte) []byte {
	var sum uint32
	for pair := range slices.Chunk(slices.Concat(pseudoHeader, data, make([]byte, len(data)%2)), 2) {
		sum += uint32(binary.BigEndian.Uint16(pair))
	}
	for sum > 0xffff {
		sum = sum>>16 + sum&0xffff
	}
	data = bytes.Clone(data)
	binary.BigEndian.PutUint16(data[at:], ^uint16(sum))
	return data
}

// Discovery returns an ICMPv6 message of neighbour or multicast discovery, about a target.
func Discovery(from, to Address, messageType uint8, target netip.Addr) Packet {
	return Between(from, to, policy.ICMPv6, 0, 0).With(func(p *Packet) { p.ICMPType, p.Body = messageType, target.AsSlice() })
}
