package flow

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/digitalocean/go-openvswitch/ovs"
)

// Actions is a list of actions, spelled exactly as "ovs-ofctl -O OpenFlow14" prints them.
type Actions string

// Actions without arguments.
const (
	Drop    Actions = "drop"
	Normal  Actions = "NORMAL"
	PopVLAN Actions = "pop_vlan"
)

// MarkBit is the number of a bit of ct_mark.
type MarkBit uint8

// InvalidMark is the one that Neutron's driver has too.
const InvalidMark MarkBit = 0

// Set is for use inside [Commit]. It changes no other bit.
func (b MarkBit) Set() Actions { return marshal(ovs.Load("0x1", fmt.Sprintf("NXM_NX_CT_MARK[%d]", b))) }

// SetMark and ClearMark change [InvalidMark] inside [Commit].
var (
	SetMark   = InvalidMark.Set()
	ClearMark = marshal(ovs.Load("0", "NXM_NX_CT_MARK[0]"))
)

// SourceToDestination addresses a frame to its own sender.
var SourceToDestination = marshal(ovs.Move("NXM_OF_ETH_SRC[]", "NXM_OF_ETH_DST[]"))

func marshal(action ovs.Action) Actions {
	text, err := action.MarshalText()
	if err != nil {
		panic(err) // Only an empty argument fails, and arguments come from this file alone.
	}
	return Actions(text)
}

// Contains reports whether part occurs in a.
func (a Actions) Contains(part Actions) bool { return strings.Contains(string(a), string(part)) }

// Do joins actions. No action at all is a drop.
func Do(actions ...Actions) Actions {
	var joined strings.Builder
	size := len(actions)
	for _, action := range actions {
		size += len(action)
	}
	joined.Grow(size)
	for _, action := range actions {
		if action != "" && joined.Len() > 0 {
			joined.WriteByte(',')
		}
		joined.WriteString(string(action))
	}
	if joined.Len() == 0 {
		return Drop
	}
	return Actions(joined.String())
}

var resubmits = func() (all [255]Actions) {
	for table := 1; table < len(all); table++ {
		all[table] = marshal(ovs.Resubmit(0, table))
	}
	return all
}()

// Resubmit runs another table, and then carries on.
func Resubmit(table uint8) Actions { return resubmits[table] }

// ResubmitAsConnection looks the packet up as if it were the first of its connection.
func ResubmitAsConnection(table uint8) Actions {
	return Actions(fmt.Sprintf("resubmit(,%d,ct)", table))
}

// Clone runs actions on a copy of the packet.
func Clone(actions ...Actions) Actions { return "clone(" + Do(actions...) + ")" }

// Output sends the packet to a port, unless it came from there.
func Output(port uint16) Actions {
	if port == LocalPort {
		return "LOCAL"
	}
	return marshal(ovs.Output(int(port)))
}

// PushVLAN tags the frame.
func PushVLAN(vlan uint16) Actions {
	return Do("push_vlan:0x8100", marshal(ovs.SetField(strconv.Itoa(int(vlan|vlanPresent)), "vlan_vid")))
}

// Track looks the packet up in conntrack, and continues with a copy of it in table.
func Track(zone Bits, table uint8) Actions {
	return marshal(ovs.ConnectionTracking(fmt.Sprintf("table=%d,zone=%s", table, zone.subfield())))
}

// TrackIn is [Track] in a zone that is given by its number.
func TrackIn(zone uint16, table uint8) Actions {
	if zone == 0 { // The switch does not print that one.
		return marshal(ovs.ConnectionTracking(fmt.Sprintf("table=%d", table)))
	}
	return marshal(ovs.ConnectionTracking(fmt.Sprintf("table=%d,zone=%d", table, zone)))
}

// Show lets conntrack follow the packet's connection, if it knows it.
func Show(zone Bits) Actions { return marshal(ovs.ConnectionTracking("zone=" + zone.subfield())) }

// Retargeter returns a function that has the jumps of [Resubmit] and [Track] lead to other tables.
func Retargeter(tables map[uint8]uint8) func(Actions) Actions {
	var pairs []string
	for from, to := range tables {
		pairs = append(pairs, string(Resubmit(from)), string(Resubmit(to)), fmt.Sprintf("ct(table=%d,", from), fmt.Sprintf("ct(table=%d,", to))
	}
	replacer := strings.NewReplacer(pairs...)
	return func(a Actions) Actions { return Actions(replacer.Replace(string(a))) }
}

// Commit records the packet's connection. Mark, unless empty, writes to its mark or its label.
func Commit(zone Bits, mark Actions) Actions {
	arguments := "commit,zone=" + zone.subfield()
	if mark != "" {
		arguments += ",exec(" + string(mark) + ")"
	}
	return marshal(ovs.ConnectionTracking(arguments))
}

// CommitAndTrack is [Commit] and [Track] in one pass.
func CommitAndTrack(zone Bits, table uint8) Actions {
	return marshal(ovs.ConnectionTracking(fmt.Sprintf("commit,table=%d,zone=%s", table, zone.subfield())))
}

// Spoil gives a packet a port or a type that conntrack calls invalid. It returns "" for a protocol that has neither.
func Spoil(protocol uint8) Actions {
	return map[uint8]Actions{
		1: "set_field:255->icmp_type", 58: "set_field:255->icmpv6_type",
		6: "set_field:0->tcp_dst", 17: "set_field:0->udp_dst", 132: "set_field:0->sctp_dst",
	}[protocol]
}

// CommitWithHelper also has conntrack read the connection, for the data connections that it announces.
func CommitWithHelper(zone Bits, mark Actions, helper string) Actions {
	return marshal(ovs.ConnectionTracking(fmt.Sprintf("commit,zone=%s,exec(%s),alg=%s", zone.subfield(), mark, helper)))
}

// CommitAsOriginator replaces the connection with one that this packet opens. The kernel looks for the
// old one of an invalid packet only if that packet's state has been cleared.
func CommitAsOriginator(zone Bits) Actions {
	return Do("ct_clear", marshal(ovs.ConnectionTracking("commit,force,zone="+zone.subfield())))
}

// Bits is part of a 32-bit register, or all of it.
type Bits struct{ Register, Offset, Width uint8 }

func (b Bits) mask() uint64 { return (1<<b.Width - 1) << b.Offset }

func (b Bits) subfield() string {
	name := "NXM_NX_REG" + strconv.Itoa(int(b.Register))
	switch b.Width {
	case 32:
		return name + "[]"
	case 1:
		return fmt.Sprintf("%s[%d]", name, b.Offset)
	}
	return fmt.Sprintf("%s[%d..%d]", name, b.Offset, b.Offset+b.Width-1)
}

// With returns the whole register's value when these bits hold value and the others are clear.
func (b Bits) With(value uint32) uint32 { return value << b.Offset }

// Set stores value in the bits.
func (b Bits) Set(value uint32) Actions {
	if b.Width == 32 {
		return marshal(ovs.SetField(hex(uint64(value)), "reg"+strconv.Itoa(int(b.Register))))
	}
	return marshal(ovs.Load(hex(uint64(value)), b.subfield()))
}

// CopyFrom stores other bits of the same width in b.
func (b Bits) CopyFrom(source Bits) Actions {
	return marshal(ovs.Move(source.subfield(), b.subfield()))
}

// Lowest is the lowest of the bits.
func (b Bits) Lowest() Bits { return Bits{b.Register, b.Offset, 1} }

// ShiftRight halves the number that the bits hold.
func (b Bits) ShiftRight() Actions {
	low := Bits{b.Register, b.Offset, b.Width - 1}
	high := Bits{b.Register, b.Offset + 1, b.Width - 1}
	top := Bits{b.Register, b.Offset + b.Width - 1, 1}
	return Do(low.CopyFrom(high), top.Set(0))
}

// CopyUDPPorts stores a datagram's two ports.
func CopyUDPPorts(source, destination Bits) Actions {
	return Do(marshal(ovs.Move("NXM_OF_UDP_SRC[]", source.subfield())), marshal(ovs.Move("NXM_OF_UDP_DST[]", destination.subfield())))
}

// CopySCTPPorts stores a packet's two ports.
func CopySCTPPorts(source, destination Bits) Actions {
	return Do(marshal(ovs.Move("OXM_OF_SCTP_SRC[]", source.subfield())), marshal(ovs.Move("OXM_OF_SCTP_DST[]", destination.subfield())))
}

// Learn has the switch add a timed flow that matches everything, or renew it. Its actions are one load.
func Learn(timed Timed) Actions {
	return Actions(fmt.Sprintf("learn(table=%d,hard_timeout=%d,priority=%d,cookie=%#x,%s)", timed.Table, timed.Seconds, timed.Priority, timed.Cookie, timed.Actions))
}

// LearnSCTPAnswers has the switch add a timed flow for the packets that answer this one, in the same zone. The
// template has the timed flow's table, priority, cookie and time, and one load for its actions.
func LearnSCTPAnswers(template Timed, limit int, zone Bits, ethertype uint16) Actions {
	source := "NXM_OF_IP_SRC[]"
	destination := "NXM_OF_IP_DST[]"
	if ethertype == IPv6 {
		source = "NXM_NX_IPV6_SRC[]"
		destination = "NXM_NX_IPV6_DST[]"
	}
	mirrored := func(a, b string) string { return a + "=" + b + "," + b + "=" + a }
	return Actions(fmt.Sprintf("learn(table=%d,hard_timeout=%d,priority=%d,cookie=%#x,limit=%d,%s,eth_type=%#x,nw_proto=132,%s,%s,%s)",
		template.Table, template.Seconds, template.Priority, template.Cookie, limit, zone.subfield(), ethertype,
		mirrored(source, destination), mirrored("OXM_OF_SCTP_SRC[]", "OXM_OF_SCTP_DST[]"), template.Actions))
}

// SetToVLAN stores the frame's VLAN ID, or 0, in 12 bits.
func (b Bits) SetToVLAN() Actions { return marshal(ovs.Move("NXM_OF_VLAN_TCI[0..11]", b.subfield())) }

const tagPriority = "NXM_OF_VLAN_TCI[13..15]"

// SetToTagPriority stores the priority of the frame's tag in 3 bits.
func (b Bits) SetToTagPriority() Actions { return marshal(ovs.Move(tagPriority, b.subfield())) }

// ToTagPriority is the reverse of [Bits.SetToTagPriority].
func (b Bits) ToTagPriority() Actions { return marshal(ovs.Move(b.subfield(), tagPriority)) }

// SetToFirstLive stores the first of the ports that is up.
func (b Bits) SetToFirstLive(ports []uint16) Actions {
	numbers := make([]string, len(ports))
	for i, port := range ports {
		numbers[i] = strconv.Itoa(int(port))
	}
	return Actions("bundle_load(eth_src,0,active_backup,ofport," + b.subfield() + ",members:" + strings.Join(numbers, ",") + ")")
}

// Output sends the packet to the port whose number the bits hold.
func (b Bits) Output() Actions { return marshal(ovs.OutputField(b.subfield())) }

// Wide is a 64-bit register: number n overlays the 32-bit registers 2n and 2n+1.
type Wide uint8

// Set stores value in the register.
func (w Wide) Set(value uint64) Actions {
	return marshal(ovs.SetField(hex(value), "xreg"+strconv.Itoa(int(w))))
}

func (w Wide) subfield() string { return "OXM_OF_PKT_REG" + strconv.Itoa(int(w)) + "[]" }

// CopyFrom stores another register in w.
func (w Wide) CopyFrom(source Wide) Actions {
	return marshal(ovs.Move(source.subfield(), w.subfield()))
}

// ToLabel is for use inside [Commit]. It writes the half of ct_label that is ever other than 0.
func (w Wide) ToLabel() Actions { return marshal(ovs.Move(w.subfield(), "NXM_NX_CT_LABEL[0..63]")) }

func hex(value uint64) string {
	if value == 0 {
		return "0"
	}
	return "0x" + strconv.FormatUint(value, 16)
}
