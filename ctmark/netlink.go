package ctmark

import (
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

const kernelTimeout = 2 * time.Minute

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
	return &socket{Conn: conn, buffer: make([]byte, 64<<10)}, nil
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

// dump sends a dump request, and reads to its end.
func (s *socket) dump(request netlink.Message, handle func(netlink.Message) error) error {
	if _, err := s.Send(request); err != nil {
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

// exchange sends requests in one write, and returns how each one ended. Handle gets the answers
// that have content, each with the index of its request.
func (s *socket) exchange(requests []netlink.Message, handle func(int, netlink.Message)) ([]error, error) {
	if len(requests) == 0 {
		return nil, nil
	}
	last := len(requests) - 1
	for i := range requests {
		requests[i].Header.Sequence = uint32(i + 1)
	}
	requests[last].Header.Flags |= netlink.Acknowledge // The others say so only if they fail.
	if _, err := s.SendMessages(requests); err != nil {
		return nil, err
	}
	for outcomes := make([]error, len(requests)); ; {
		messages, err := s.read()
		if err != nil {
			return nil, err
		}
		for _, m := range messages {
			i := int(m.Header.Seq) - 1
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

func content(m syscall.NetlinkMessage) netlink.Message {
	return netlink.Message{Header: netlink.Header{Type: netlink.HeaderType(m.Header.Type)}, Data: m.Data}
}

func (s *socket) read() ([]syscall.NetlinkMessage, error) {
	var size int
	var readErr error
	err := s.raw.Read(func(fd uintptr) bool {
		for size, readErr = unix.Read(int(fd), s.buffer); errors.Is(readErr, unix.EINTR); {
			size, readErr = unix.Read(int(fd), s.buffer)
		}
		return !errors.Is(readErr, unix.EAGAIN)
	})
	if err = errors.Join(err, readErr); err != nil {
		return nil, err
	}
	return syscall.ParseNetlinkMessage(s.buffer[:size])
}
