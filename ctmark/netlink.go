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

func withNetlink(ctx context.Context, use func(*socket) error) error {
	err := dialAndUse(ctx, use)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return errors.New("permission denied on the kernel's conntrack table; run as root")
	case err != nil && ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return fmt.Errorf("kernel conntrack: %w", err)
	}
	return nil
}

func dialAndUse(ctx context.Context, use func(*socket) error) error {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(kernelTimeout)); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	return use(&socket{conn, raw, make([]byte, 64<<10)})
}

// exchange sends a dump request, or one that asks for an acknowledgement, and reads to its end.
func (s *socket) exchange(request netlink.Message, handle func(netlink.Message) error) error {
	if _, err := s.Send(request); err != nil {
		return err
	}
	for {
		messages, err := s.read()
		if err != nil {
			return err
		}
		for _, m := range messages {
			if m.Header.Type == unix.NLMSG_DONE || m.Header.Type == unix.NLMSG_ERROR {
				if len(m.Data) >= 4 && binary.NativeEndian.Uint32(m.Data) != 0 {
					return syscall.Errno(-int32(binary.NativeEndian.Uint32(m.Data)))
				}
				return nil
			}
			if handle == nil {
				continue
			}
			if err := handle(netlink.Message{Header: netlink.Header{Type: netlink.HeaderType(m.Header.Type)}, Data: m.Data}); err != nil {
				return err
			}
		}
	}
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
