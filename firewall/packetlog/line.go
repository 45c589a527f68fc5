package packetlog

import (
	"cmp"
	"fmt"
	"net/netip"
	"time"

	"github.com/ovsfw/ovsfw/firewall/frame"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A line describes a connection as it was opened, whichever of its packets was logged.
type line struct {
	Time time.Time `json:"time"`
	Port string    `json:"port"`
	neutronIDs
	Direction policy.Direction `json:"direction"`
	// Verdict is allow, drop, reject or audit. Reason is "rule", or one of the counters' reasons.
	Verdict string `json:"verdict"`
	Reason  string `json:"reason"`
	Group   string `json:"group"`
	Rule    string `json:"rule"`
	// Protocol is an ethertype, such as 0x0806, for a frame that is not IP.
	Protocol        string       `json:"protocol"`
	Source          netip.Addr   `json:"source"`
	SourcePort      uint16       `json:"source_port"`
	Destination     netip.Addr   `json:"destination"`
	DestinationPort uint16       `json:"destination_port"`
	ICMPType        policy.Octet `json:"icmp_type,omitzero"`
	ICMPCode        policy.Octet `json:"icmp_code,omitzero"`
	// Name is the DNS name by which the far end is in the rule's address group.
	Name string `json:"name,omitempty"`
	// VLAN is the tag of a frame that is dropped for it.
	VLAN uint16 `json:"vlan,omitempty"`
	// Answered is set on the line for the first answer in a connection that only audit mode allows.
	Answered bool `json:"answered,omitempty"`
}

// A gap counts the packets of a port that have no line.
type gap struct {
	Time time.Time `json:"time"`
	Port string    `json:"port"`
	neutronIDs
	LeftOut uint64 `json:"left_out"`
}

// neutronIDs tell a port from another tenant's that has its name.
type neutronIDs struct {
	PortID    string `json:"port_id,omitempty"`
	ProjectID string `json:"project_id,omitempty"`
}

func idsOf(port *policy.Port) neutronIDs {
	if port.ExternalIDs["iface-id"] != port.Name {
		return neutronIDs{}
	}
	return neutronIDs{port.Name, port.Project}
}

// describe takes the verdict from the switch, and asks the policy only for the rule's name.
func describe(index *policy.Index, port *policy.Port, judged pipeline.Judged, f frame.Frame) line {
	packet := f.Packet
	from, to := f.MACs()
	if judged.IsReply {
		packet = f.Opening()
		from, to = to, from
	}
	if judged.Direction == policy.Egress {
		judged.Reason = judged.Reason.ForSent(f.VLAN() != 0)
	}
	l := line{
		Port: port.Label(), neutronIDs: idsOf(port), Direction: judged.Direction, Verdict: verdictOf(judged), Reason: cmp.Or(judged.Reason.String(), "rule"),
		Protocol: policy.ProtocolName(packet.Protocol), Answered: judged.Answered,
		Source: packet.Source, SourcePort: packet.SourcePort, Destination: packet.Destination, DestinationPort: packet.DestinationPort,
	}
	if judged.Reason == pipeline.WrongVLAN {
		l.VLAN = f.VLAN()
	}
	if !packet.Source.IsValid() {
		l.Protocol = fmt.Sprintf("0x%04x", f.Ethertype())
		return l
	}
	if policy.IsICMP(packet.Protocol) {
		l.ICMPType = policy.Exactly(packet.ICMPType)
		l.ICMPCode = policy.Exactly(packet.ICMPCode)
	}
	if !judged.Allowed && judged.Reason != pipeline.Denied {
		return l
	}
	packet.PeerMAC = from
	if judged.Direction == policy.Egress {
		packet.PeerMAC = to
	}
	verdict := index.Judge(port, judged.Direction, packet)
	// An edit may have come between the packet and its line.
	if allowedByRule := judged.Allowed && !judged.Audited; verdict.Rule != nil && verdict.Denied != allowedByRule {
		l.Reason = "rule"
		l.Group = verdict.Group.Label()
		l.Rule = index.Describe(verdict.Rule)
		l.Name = index.NameFor(verdict.Rule, judged.Direction, packet)
	} else if judged.Audited {
		l.Reason = pipeline.NoRule.String()
	}
	return l
}

func verdictOf(judged pipeline.Judged) string {
	switch {
	case judged.Audited:
		return "audit"
	case judged.Allowed:
		return "allow"
	case judged.Rejected:
		return "reject"
	}
	return "drop"
}
