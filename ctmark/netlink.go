package ctmark

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const (
	kernelTimeout = 2 * time.Minute
	// datagramSize is the least that every kernel respects. With more room a dump fills more at
	// a time, and holds its processor for milliseconds on end.
	datagramSize = 8 << 10
)

// A socket hands over replies one by one, where the libraries would hold a whole dump in memory.
type socket struct {
	*netlink.Conn
	raw    syscall.RawConn
	buffer []byte
}

func withNetlink(ctx context.Context, work func(*socket) error) error {
	conn, err := dialNetlink()
	if err != nil {
		return err
	}
	return conn.useOnce(ctx, work)
}

// dialNetlink opens a socket in the network namespace of the calling thread.
func dialNetlink() (*socket, error) {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return nil, explained(err)
	}
	return &socket{Conn: conn, buffer: make([]byte, datagramSize)}, nil
}

// useOnce runs work under a deadline, and closes the socket.
func (s *socket) useOnce(ctx context.Context, work func(*socket) error) error {
	defer s.Close()
	err := s.SetDeadline(time.Now().Add(kernelTimeout))
	defer context.AfterFunc(ctx, func() { _ = s.SetDeadline(time.Now()) })()
	if err == nil {
		s.raw, err = s.SyscallConn()
	}
	if err == nil {
		err = work(s)
	}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return explained(err)
}

func explained(err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission):
		return errors.New("permission denied on the kernel's conntrack table; run as root")
	case err != nil:
		return fmt.Errorf("kernel conntrack: %w", err)
	}
	return nil
}

// appendRequest writes a message to conntrack.
func appendRequest(out []byte, kind, flags uint16, sequence int, family uint8, content attributes) []byte {
	out = binary.NativeEndian.AppendUint32(out, uint32(unix.NLMSG_HDRLEN+netfilterHeaderSize+len(content)))
	out = binary.NativeEndian.AppendUint16(out, unix.NFNL_SUBSYS_CTNETLINK<<8|kind)
	out = binary.NativeEndian.AppendUint16(out, unix.NLM_F_REQUEST|flags)
	out = binary.NativeEndian.AppendUint32(out, uint32(sequence))
	return append(append(out, 0, 0, 0, 0, family, unix.NFNETLINK_V0, 0, 0), content...)
}

// dump asks for the entries that have the wanted attributes, and reads to the end.
func (s *socket) dump(wanted attributes, handle func(attributes) error) error {
	if _, err := transfer(s.raw.Write, unix.Write, appendRequest(nil, messageGet, unix.NLM_F_DUMP, 0, unix.AF_UNSPEC, wanted)); err != nil {
		return err
	}
	for {
		messages, err := s.read()
		if err != nil {
			return err
		}
		for _, m := range messages {
			if ended, err := outcome(m); ended {
				return err
			}
			if err := handle(content(m)); err != nil {
				return err
			}
		}
	}
}

// maxRequests is the most for one call of exchange. The kernel answers them all before any
// answer is read, and drops those that the socket has no room for.
const maxRequests = 32

// exchange sends count requests in one write, and returns how each one ended. Request appends the
// attributes of one, and handle gets an answer that has any.
func (s *socket) exchange(kind uint16, count int, request func(int, attributes) (family uint8, _ attributes), handle func(int, attributes)) ([]error, error) {
	if count == 0 {
		return nil, nil
	}
	out, scratch, last := s.buffer[:0], make(attributes, 0, 128), count-1
	for i := range count {
		var flags uint16
		if i == last { // The others say how they ended only if they fail.
			flags = unix.NLM_F_ACK
		}
		family, content := request(i, scratch)
		out = appendRequest(out, kind, flags, i, family, content)
	}
	if _, err := transfer(s.raw.Write, unix.Write, out); err != nil {
		return nil, err
	}
	for outcomes := make([]error, count); ; {
		messages, err := s.read()
		if err != nil {
			return nil, err
		}
		for _, m := range messages {
			i := int(m.Header.Seq)
			switch ended, err := outcome(m); {
			case i < 0 || i > last:
				return nil, errors.New("an answer to no request")
			case !ended:
				handle(i, content(m))
			case i == last:
				return append(outcomes[:last], err), nil
			default:
				outcomes[i] = err
			}
		}
	}
}

// outcome reports whether m is the last answer to its request, and with what error.
func outcome(m syscall.NetlinkMessage) (ended bool, err error) {
	ended = m.Header.Type == unix.NLMSG_DONE || m.Header.Type == unix.NLMSG_ERROR
	if ended && len(m.Data) >= 4 && binary.NativeEndian.Uint32(m.Data) != 0 {
		err = syscall.Errno(-int32(binary.NativeEndian.Uint32(m.Data)))
	}
	return ended, err
}

func content(m syscall.NetlinkMessage) attributes {
	return m.Data[min(netfilterHeaderSize, len(m.Data)):]
}

func (s *socket) read() ([]syscall.NetlinkMessage, error) {
	size, err := transfer(s.raw.Read, unix.Read, s.buffer)
	if err != nil {
		return nil, err
	}
	return syscall.ParseNetlinkMessage(s.buffer[:size])
}

// transfer reads or writes one datagram, once the socket is ready for that.
func transfer(whenReady func(func(fd uintptr) bool) error, call func(int, []byte) (int, error), data []byte) (size int, err error) {
	waitErr := whenReady(func(fd uintptr) bool {
		for size, err = call(int(fd), data); errors.Is(err, unix.EINTR); {
			size, err = call(int(fd), data)
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	return size, cmp.Or(waitErr, err)
}
