package frame

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/mdlayher/packet"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// headers is enough of a frame. The kernel copies no more, so that a busy VM costs little.
const headers = 128

// macsOnly is what the kernel copies of a frame with a VLAN tag. It takes the tag off, so only the size tells.
const macsOnly = 12

// fromTheVM leaves out what the host sends to the VM.
var fromTheVM = []bpf.Instruction{
	bpf.LoadExtension{Num: bpf.ExtType},
	bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: unix.PACKET_OUTGOING, SkipTrue: 1},
	bpf.RetConstant{},
	bpf.LoadExtension{Num: bpf.ExtVLANTagPresent},
	bpf.JumpIf{Cond: bpf.JumpEqual, Val: 0, SkipTrue: 1},
	bpf.RetConstant{Val: macsOnly},
	bpf.RetConstant{Val: headers},
}

// Overhear returns what a VM sends through the host's end of its interface, until the time or ctx ends.
func Overhear(ctx context.Context, name string, until time.Time) (Heard, error) {
	device, err := net.InterfaceByName(name)
	if err != nil {
		return nil, errors.New("it is no network device of this host")
	}
	filter, err := bpf.Assemble(fromTheVM)
	if err != nil {
		return nil, err
	}
	conn, err := packet.Listen(device, packet.Raw, unix.ETH_P_ALL, &packet.Config{Filter: filter})
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if err := conn.SetReadDeadline(until); err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Now()) })()
	var heard Heard
	for frame := make([]byte, headers); ; {
		size, _, err := conn.ReadFrom(frame)
		if err != nil { // The time is up, or the VM has stopped.
			return heard, nil
		}
		if size == macsOnly {
			heard.addTagged(policy.MAC(frame[macsOnly/2:]))
		} else {
			heard.Add(frame[:size])
		}
	}
}
