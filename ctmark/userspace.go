package ctmark

import (
	"bytes"
	"context"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// Switch is the way to a userspace datapath.
type Switch interface {
	// Control runs an ovs-appctl command.
	Control(ctx context.Context, command string, arguments ...string) (string, error)
	// OFCtl runs an ovs-ofctl command on a bridge of the datapath, with input as its file.
	OFCtl(ctx context.Context, input []byte, command ...string) (string, error)
	// FlushZone deletes a zone's entries. In OVS 3.1 the ovs-appctl command cannot name a datapath.
	FlushZone(ctx context.Context, zone uint16) error
}

type userspace struct {
	Switch
	datapath string
}

// Userspace returns the conntrack table of a datapath such as netdev@ovs-netdev.
func Userspace(s Switch, datapath string) Table { return userspace{s, datapath} }

// fewZones are those of one port. Each is asked for alone, which spares the switch printing all the others.
const fewZones = 3

func (u userspace) Walk(ctx context.Context, filter Filter, visit func(Entry)) error {
	if filter.Zones == nil || len(filter.Zones) > fewZones {
		return u.list(ctx, filter, visit, u.datapath)
	}
	for zone := range filter.Zones {
		if err := u.list(ctx, filter, visit, u.datapath, fmt.Sprint("zone=", zone)); err != nil {
			return err
		}
	}
	return nil
}

func (u userspace) list(ctx context.Context, filter Filter, visit func(Entry), arguments ...string) error {
	if !filter.MarkedOnly {
		arguments = append([]string{"-s"}, arguments...) // For the time-outs, which a sweep does without.
	}
	dump, err := u.Control(ctx, "dpctl/dump-conntrack", arguments...)
	if err != nil {
		return err
	}
	sessions := ftpSessions(dump)
	for line := range strings.Lines(dump) {
		if filter.MarkedOnly && !strings.Contains(line, "mark=") {
			continue
		}
		entry, err := parseEntry(strings.TrimSpace(line))
		if err != nil {
			return fmt.Errorf("cannot read the conntrack entry %.200q: %w", line, err)
		}
		if !entry.HasHelper {
			entry.ControlPorts = sessions[sessionOf(entry)]
		}
		if filter.admits(entry) {
			visit(entry)
		}
	}
	return nil
}

func (u userspace) Empty(ctx context.Context, zones map[uint16]bool) error {
	if len(zones) > 1 { // One listing is quicker than a flush for each of many empty zones.
		occupied := map[uint16]bool{}
		if err := u.Walk(ctx, Filter{Zones: zones}, func(e Entry) { occupied[e.Zone] = true }); err != nil {
			return err
		}
		zones = occupied
	}
	for zone := range zones {
		if err := u.FlushZone(ctx, zone); err != nil {
			return err
		}
	}
	return nil
}

type identity struct {
	Tuple
	zone uint16
}

func (u userspace) stillMarked(ctx context.Context) (map[identity]bool, error) {
	marked := map[identity]bool{}
	return marked, u.Walk(ctx, Filter{MarkedOnly: true}, func(e Entry) { marked[identity{e.Tuple, e.Zone}] = true })
}

// unmark has no command to change an entry, and deleting one would lose its direction and its
// TCP state. So it passes a packet of the connection through ct(commit), and sends it nowhere.
func (u userspace) unmark(ctx context.Context, entries []Entry) ([]Action, error) {
	before, err := u.stillMarked(ctx)
	if err != nil {
		return nil, err
	}
	var packets bytes.Buffer
	for _, entry := range entries {
		if !before[identity{entry.Tuple, entry.Zone}] {
			continue
		}
		if err := entry.writePacketOut(&packets, "exec(load:0->NXM_NX_CT_MARK[0])"); err != nil {
			return nil, err
		}
	}
	if _, err := u.OFCtl(ctx, append([]byte{}, packets.Bytes()...), "bundle"); err != nil {
		return nil, err
	}
	after, err := u.stillMarked(ctx)
	if err != nil {
		return nil, err
	}
	actions := make([]Action, len(entries))
	for i, entry := range entries {
		switch id := (identity{entry.Tuple, entry.Zone}); {
		case !before[id]:
			actions[i] = Gone
		case after[id]:
			actions[i] = Kept // The flows marked it again at once.
		default:
			actions[i] = Cleared
		}
	}
	return actions, nil
}

// writePacketOut writes the line of a bundle that commits a packet of the connection, with more arguments for ct.
func (e Entry) writePacketOut(bundle *bytes.Buffer, arguments string) error {
	frame, err := e.frame()
	if err == nil {
		fmt.Fprintf(bundle, "packet-out in_port=controller packet=%x actions=ct(commit,zone=%d,%s)\n", frame, e.Zone, arguments)
	}
	return err
}

var protocolNumbers = map[string]uint8{
	"icmp": 1, "igmp": 2, "tcp": 6, "udp": 17, "dccp": 33, "gre": 47, "icmpv6": 58, "sctp": 132, "udplite": 136,
}

// parseEntry reads a line such as "tcp,orig=(src=A,dst=B,sport=1,dport=2),reply=(...),zone=3,mark=1".
func parseEntry(line string) (Entry, error) {
	protocol, rest, _ := strings.Cut(line, ",orig=(")
	original, rest, _ := strings.Cut(rest, "),reply=(")
	_, rest, _ = strings.Cut(rest, ")")
	values := map[string]string{"protocol": protocol}
	if number, named := protocolNumbers[protocol]; named {
		values["protocol"] = strconv.Itoa(int(number))
	}
	for term := range strings.SplitSeq(original+rest, ",") {
		if name, value, _ := strings.Cut(term, "="); values[name] == "" {
			values[name] = value
		}
	}
	var err error
	number := func(name string, bits int) uint64 {
		value, failure := strconv.ParseUint(values[name], 10, bits)
		if failure != nil && (values[name] != "" || name == "protocol") {
			err = failure
		}
		return value
	}
	address := func(name string) netip.Addr {
		ip, failure := netip.ParseAddr(values[name])
		if failure != nil {
			err = failure
		}
		return ip
	}
	entry := Entry{Zone: uint16(number("zone", 16)), Mark: uint32(number("mark", 32)), Tuple: Tuple{
		Protocol: uint8(number("protocol", 8)), Source: address("src"), Destination: address("dst"),
		SourcePort: uint16(number("sport", 16)), DestinationPort: uint16(number("dport", 16)),
		ICMPID: uint16(number("id", 16)), ICMPType: uint8(number("type", 8)), ICMPCode: uint8(number("code", 8)),
	}}
	entry.Seconds = uint32(number("timeout", 32))
	entry.HasHelper = values["helper"] != ""
	entry.Ended = strings.Contains(rest, "state=TIME_WAIT") || strings.Contains(rest, "state=CLOSED")
	if state, isTCP := strings.CutPrefix(values["protoinfo"], "(state="); isTCP {
		entry.State = strings.ToLower(strings.TrimSuffix(state, ")"))
	}
	return entry, err
}
