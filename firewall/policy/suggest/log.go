// Package suggest writes the rules that a port needs, from what audit mode has logged.
package suggest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/text"
)

const (
	// maxLineBytes is far more than a line of the packet log has.
	maxLineBytes = 64 << 10
	// maxFlows bounds memory. A flow is a peer with a service, however many connections they have.
	maxFlows = 1_000_000
	// firstEphemeral is the first of the ports from which clients connect: Linux's, which has the others' in it.
	firstEphemeral = 32768
)

// A line is the part of the packet log that matters here.
type line struct {
	Port            string           `json:"port"`
	Direction       policy.Direction `json:"direction"`
	Verdict         string           `json:"verdict"`
	Protocol        json.RawMessage  `json:"protocol"`
	Source          netip.Addr       `json:"source"`
	SourcePort      uint16           `json:"source_port"`
	Destination     netip.Addr       `json:"destination"`
	DestinationPort uint16           `json:"destination_port"`
	ICMPType        uint8            `json:"icmp_type"`
	ICMPCode        uint8            `json:"icmp_code"`
	Answered        bool             `json:"answered"`
	LeftOut         uint64           `json:"left_out"`
}

// A service is what a rule allows, apart from its remote.
type service struct {
	direction policy.Direction
	protocol  uint8
	// number is the destination port or the ICMP type.
	number uint16
}

// A flow is the connections that differ only in the client's port.
type flow struct {
	service
	local, peer netip.Addr
	// serverPort is the source port, where that looks more like a server's than the destination port does.
	serverPort uint16
}

// A tally is what the log says of a flow.
type tally struct {
	first    policy.Packet
	lines    int
	answered bool
}

// Log gathers what one port's packet log says, from one file or several.
type Log struct {
	port    *policy.Port
	flows   map[flow]*tally
	leftOut uint64
	// warnings are about lines that were skipped.
	warnings []string
}

// NewLog returns an empty log of a port.
func NewLog(port *policy.Port) *Log { return &Log{port: port, flows: map[flow]*tally{}} }

// Read adds a file. It skips lines that it cannot read, as a full disk leaves them, unless it can read none.
func (l *Log) Read(name string, file io.Reader) error {
	reader := bufio.NewReaderSize(text.NewReader(file), maxLineBytes)
	var firstFault error
	good := 0
	bad := 0
	for number := 1; ; number++ {
		text, err := reader.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) {
			return fmt.Errorf("%s:%d: the line is longer than the limit of %d KiB; is this the packet log?", name, number, maxLineBytes>>10)
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return fmt.Errorf("%s: %w", name, err)
		}
		if len(bytes.TrimSpace(text)) > 0 {
			switch fault := l.add(text); {
			case fault == nil:
				good++
			case bad == 0:
				bad = 1
				firstFault = fmt.Errorf("%s:%d: not a line of the packet log: %.200s", name, number, fault.Error())
			default:
				bad++
			}
		}
		if len(l.flows) > maxFlows {
			return fmt.Errorf("%s:%d: the port has more pairs of peer and service than the limit of %d", name, number, maxFlows)
		}
		if err != nil {
			break
		}
	}
	if good == 0 {
		return firstFault
	}
	if bad > 0 {
		l.warnings = append(l.warnings, fmt.Sprintf("%v (%d skipped in all)", firstFault, bad))
	}
	return nil
}

func (l *Log) add(text []byte) error {
	var entry line
	if err := json.Unmarshal(text, &entry); err != nil {
		return err
	}
	if entry.Verdict == "" && entry.LeftOut == 0 {
		return errors.New("it has no verdict")
	}
	if entry.Port != l.port.Name && entry.Port != l.port.Label() {
		return nil
	}
	l.leftOut += entry.LeftOut
	if entry.Verdict != "audit" {
		return nil
	}
	packet, err := entry.packet()
	if err != nil {
		return err
	}
	key := flowOf(entry.Direction, packet)
	if l.flows[key] == nil {
		l.flows[key] = &tally{first: packet}
	}
	l.flows[key].lines++
	l.flows[key].answered = l.flows[key].answered || entry.Answered
	return nil
}

func (entry *line) packet() (policy.Packet, error) {
	protocol, err := policy.ParseProtocol(strings.Trim(string(entry.Protocol), `"`))
	switch {
	case err != nil || !protocol.Set:
		return policy.Packet{}, errors.New("it names no protocol")
	case entry.Direction != policy.Ingress && entry.Direction != policy.Egress:
		return policy.Packet{}, errors.New("it has no direction")
	case !entry.Source.IsValid() || entry.Source.BitLen() != entry.Destination.BitLen():
		return policy.Packet{}, errors.New("it has no two addresses of one IP version")
	}
	return policy.Packet{
		Protocol: protocol.Value, Source: entry.Source.WithZone(""), Destination: entry.Destination.WithZone(""),
		SourcePort: entry.SourcePort, DestinationPort: entry.DestinationPort, ICMPType: entry.ICMPType, ICMPCode: entry.ICMPCode,
	}, nil
}

func flowOf(direction policy.Direction, packet policy.Packet) flow {
	f := flow{service: service{direction: direction, protocol: packet.Protocol}, local: packet.Destination, peer: packet.Source}
	if direction == policy.Egress {
		f.local, f.peer = f.peer, f.local
	}
	switch {
	case policy.HasPorts(packet.Protocol):
		f.number = packet.DestinationPort
		if packet.SourcePort < firstEphemeral && packet.DestinationPort >= firstEphemeral {
			f.serverPort = packet.SourcePort
		}
	case policy.IsICMP(packet.Protocol):
		f.number = uint16(packet.ICMPType)
	}
	return f
}
