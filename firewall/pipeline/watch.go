package pipeline

import (
	"fmt"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

const (
	// WatchID is the controller ID, the meter and the cookie by which "fwctl watch" gets dropped packets.
	WatchID = 0x6677
	// WatchSeconds is how many seconds its flow lasts, so that it goes away even if the watcher is killed.
	WatchSeconds = 10
)

var watchActions = flow.Actions(fmt.Sprintf("meter:%d,controller(max_len=128,id=%d)", WatchID, WatchID))

// WatchFlow returns the flow that copies dropped packets to a watcher, in ovs-ofctl's syntax.
// Port 0 stands for all ports.
func WatchFlow(port PortID) string {
	match := ""
	if port != 0 {
		match = fmt.Sprintf("reg%d=%d,", portReg.Register, port)
	}
	return fmt.Sprintf("table=%d,cookie=%#x,hard_timeout=%d,%sactions=%s", tableWatch, WatchID, WatchSeconds, match, watchActions)
}

// Dropped reads the registers that came with a watched packet.
func Dropped(registers [16]uint32) (port PortID, reason Reason, direction policy.Direction) {
	isSet := func(bit flow.Bits) bool { return registers[bit.Register]&bit.With(1) != 0 }
	direction = policy.Egress
	if !isSet(fromFilteredBit) || isSet(arrivingBit) {
		direction = policy.Ingress
	}
	return PortID(registers[portReg.Register]), Reason(registers[reasonReg.Register]), direction
}
