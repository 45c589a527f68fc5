package flow

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/digitalocean/go-openvswitch/ovs"
)

const defaultPriority = 0x8000

var fieldsByName = func() map[string]field {
	byName := map[string]field{"icmpv6_type": icmpType, "icmpv6_code": icmpCode, "ip_frag": fragment}
	for f, info := range fields {
		byName[info.name] = field(f)
	}
	return byName
}()

// ParseDump is [ReadDump] for a string.
func ParseDump(dump string) ([]Flow, error) { return ReadDump(strings.NewReader(dump)) }

// ReadDump reads the output of "ovs-ofctl dump-flows". A match with fields that this package
// does not know is kept as text, so that anyone's flow can be deleted.
func ReadDump(dump io.Reader) ([]Flow, error) {
	flows := []Flow{}
	lines := bufio.NewScanner(dump)
	lines.Buffer(nil, math.MaxInt)
	var last Actions // Most flows have their neighbour's, and no flow should keep its whole line in memory.
	for lines.Scan() {
		head, actions, found := strings.Cut(strings.TrimSpace(lines.Text()), "actions=")
		if !found {
			continue // A reply's header.
		}
		f, err := parseFlow(head)
		if err != nil {
			return nil, fmt.Errorf("cannot read the switch's flow %.200q: %w", lines.Text(), err)
		}
		if Actions(actions) != last {
			last = Actions(strings.Clone(actions))
		}
		f.Actions = last
		flows = append(flows, f)
	}
	return flows, lines.Err()
}

func parseFlow(head string) (Flow, error) {
	f := Flow{Key: Key{Priority: defaultPriority}}
	var buffer [16]string
	terms := buffer[:0]
	known := true
	for term := range strings.FieldsFuncSeq(head, func(r rune) bool { return r == ',' || r == ' ' }) {
		name, text, _ := strings.Cut(term, "=")
		var number uint64
		var err error
		switch name {
		case "table":
			number, err = strconv.ParseUint(text, 10, 8)
			f.Table = uint8(number)
		case "priority":
			number, err = strconv.ParseUint(text, 10, 16)
			f.Priority = uint16(number)
		case "cookie":
			f.Cookie, err = strconv.ParseUint(text, 0, 64)
		case "n_packets":
			f.Packets, err = strconv.ParseUint(text, 10, 64)
		case "n_bytes":
			f.Bytes, err = strconv.ParseUint(text, 10, 64)
		case "idle_timeout", "hard_timeout":
			f.Expires = f.Expires || text != "0"
		case "duration", "idle_age", "hard_age", "importance",
			"send_flow_rem", "check_overlap", "reset_counts", "no_packet_counts", "no_byte_counts":
		default:
			terms = append(terms, term)
			if known {
				f.Match, known = f.Match.parseTerm(name, text)
			}
		}
		if err != nil {
			return f, err
		}
	}
	if !known {
		f.Match = Match([]byte{foreign}) + Match(strings.Join(terms, ","))
	}
	return f, nil
}

func (m Match) parseTerm(name, text string) (parsed Match, ok bool) {
	if shorthand, ok := shorthands[name]; ok && text == "" {
		ethertype, _ := shorthand.number(ethType)
		if protocol, ok := shorthand.number(ipProtocol); ok {
			m = m.withNumber(ipProtocol, protocol, 0xff)
		}
		return m.withNumber(ethType, ethertype, 0xffff), true
	}
	if name == "dl_vlan" {
		id, err := strconv.ParseUint(text, 10, 12)
		return m.Tagged().VLAN(uint16(id)), err == nil
	}
	f, ok := fieldsByName[name]
	switch {
	case !ok:
		return m, false
	case f == ctState:
		return m.parseSigned(f, stateNames, text)
	case f == tcpFlags:
		return m.parseSigned(f, flagNames, text)
	case f == fragment && text == "yes":
		return m.Fragmented(), true
	case f == fragment && text == "later":
		return m.LaterFragment(), true
	case f == fragment:
		return m.unfragmented(), text == "no"
	case f == inPort && (text == portNames[LocalPort]):
		return m.InPort(LocalPort), true
	case f == inPort && (text == portNames[ControllerPort]):
		return m.InPort(ControllerPort), true
	}
	valueText, maskText, masked := strings.Cut(text, "/")
	value := fields[f].parse(valueText)
	mask := fullMask
	if masked {
		if f == inPort || f == ethType || f == ipProtocol || f == ctProtocol || f == ctLabel || f == icmpType || f == icmpCode {
			return m, false
		}
		mask = fields[f].parse(maskText)
		if length, err := strconv.Atoi(maskText); err == nil && fields[f].syntax == asIP {
			mask = net.CIDRMask(length, 8*fields[f].size)
		}
	}
	if value == nil || mask == nil {
		return m, false
	}
	return m.with(f, value, mask), true
}

// parse returns the field's octets, or nil.
func (f fieldInfo) parse(text string) []byte {
	var octets []byte
	switch f.syntax {
	case asMAC:
		octets, _ = net.ParseMAC(text)
	case asIP:
		ip, _ := netip.ParseAddr(text)
		octets = ip.AsSlice()
	case asNumber:
		if number, err := strconv.ParseUint(text, 0, 8*f.size); err == nil {
			octets = wire.AppendUint64(nil, number)[8-f.size:]
		}
	}
	if len(octets) != f.size {
		return nil
	}
	return octets
}

// parseSigned reads flags such as "+new-rel".
func (m Match) parseSigned(f field, names []ovs.CTState, text string) (parsed Match, ok bool) {
	for text != "" {
		end := 1 + strings.IndexAny(text[1:]+"+", "+-")
		bit := slices.Index(names, ovs.CTState(text[1:end]))
		switch {
		case bit >= 0 && text[0] == '+':
			m = m.withNumber(f, 1<<bit, 1<<bit)
		case bit >= 0 && text[0] == '-':
			m = m.withNumber(f, 0, 1<<bit)
		default:
			return m, false
		}
		text = text[end:]
	}
	return m, true
}
