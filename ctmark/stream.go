package ctmark

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"syscall"

	"github.com/mdlayher/netlink"
	"github.com/ti-mo/conntrack"
	"github.com/ti-mo/netfilter"
	"golang.org/x/sys/unix"
)

// datagramSize is the least that every kernel respects. With more room a dump fills more at a time,
// and holds its processor for milliseconds on end.
const datagramSize = 8 << 10

// streamTable visits the entries that the kernel finds for a filter, as they arrive. The library's own dump holds
// the whole table first, over 300 MiB for 250,000 entries. It still decodes each one here.
func streamTable(ctx context.Context, filter Filter, visit func(*conntrack.Flow)) error {
	var wanted []netfilter.Attribute
	for zone := range filter.Zones {
		if len(filter.Zones) == 1 { // Only Linux 6.8 and later heed this.
			wanted = append(wanted, zoneAttribute(zone))
		}
	}
	if filter.MarkedOnly {
		for _, kind := range []uint16{attributeMark, attributeMarkMask} {
			wanted = append(wanted, netfilter.Attribute{Type: kind, Data: netfilter.Uint32Bytes(invalid)})
		}
	}
	header := netfilter.Header{SubsystemID: netfilter.NFSubsysCTNetlink, MessageType: messageGet, Flags: netlink.Request | netlink.Dump}
	dump, err := netfilter.MarshalNetlink(header, wanted)
	if err != nil {
		return err
	}
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return err
	}
	return use(ctx, conn, func() error {
		if _, err := conn.Send(dump); err != nil {
			return err
		}
		return receiveEach(conn, func(message netlink.Message) error { return decodeInZone(message, filter, visit) })
	})
}

// decodeInZone looks at the zone alone first, which costs less than decoding the entry.
func decodeInZone(message netlink.Message, filter Filter, visit func(*conntrack.Flow)) error {
	_, attributes, err := netfilter.DecodeNetlink(message)
	if err != nil {
		return err
	}
	var zone uint16 // The kernel leaves out a zone of 0.
	for attributes.Next() {
		if attributes.Type() == attributeZone {
			zone = attributes.Uint16()
		}
	}
	if attributes.Err() != nil || !filter.inZone(zone) {
		return attributes.Err()
	}
	var event conntrack.Event
	if err := event.Unmarshal(message); err != nil || event.Flow == nil {
		return err
	}
	visit(event.Flow)
	return nil
}

// receiveEach is [netlink.Conn.Receive] for a dump, one datagram at a time.
func receiveEach(conn *netlink.Conn, handle func(netlink.Message) error) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	for buffer := make([]byte, datagramSize); ; {
		var size int
		var readErr error
		waitErr := raw.Read(func(fd uintptr) bool {
			size, readErr = unix.Read(int(fd), buffer)
			return !errors.Is(readErr, unix.EAGAIN)
		})
		if err := cmp.Or(waitErr, readErr); err != nil {
			return err
		}
		messages, err := syscall.ParseNetlinkMessage(buffer[:size])
		if err != nil {
			return err
		}
		for _, m := range messages {
			if m.Header.Type == unix.NLMSG_DONE || m.Header.Type == unix.NLMSG_ERROR {
				return errorIn(m.Data)
			}
			if err := handle(netlink.Message{Header: netlink.Header{Type: netlink.HeaderType(m.Header.Type)}, Data: m.Data}); err != nil {
				return err
			}
		}
	}
}

// errorIn reads the message that ends a dump.
func errorIn(data []byte) error {
	if len(data) < 4 || binary.NativeEndian.Uint32(data) == 0 {
		return nil
	}
	return syscall.Errno(-int32(binary.NativeEndian.Uint32(data)))
}
