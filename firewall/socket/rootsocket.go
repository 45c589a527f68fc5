package socket

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// viaDirectory gives use a short name for path, because a socket's address holds only 107 bytes.
func viaDirectory(path string, use func(address string) error) error {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)))
}

// DialPrivate connects to the socket at path.
func DialPrivate(ctx context.Context, path string) (conn net.Conn, err error) {
	err = viaDirectory(path, func(address string) error {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", address)
		return err
	})
	return conn, err
}

// ServePrivate serves handler at path until stop is called. It replaces a socket that nobody serves.
func ServePrivate(path string, handler http.Handler) (stop func(), err error) {
	listener, err := listen(path)
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %s: %w", path, err)
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, ReadTimeout: time.Minute, WriteTimeout: 5 * time.Minute}
	go func() { _ = server.Serve(listener) }() // It returns only because of stop.
	return func() { _, _ = os.Remove(path), server.Close() }, nil
}

func listen(path string) (listener net.Listener, err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		if conn, err := DialPrivate(context.Background(), path); err == nil {
			return nil, errors.Join(errors.New("another process serves it"), conn.Close())
		}
		_ = os.Remove(path) // If this fails, so does the bind.
	}
	// Linux gives the file the mode that the socket has when it is bound, so it is never open.
	private := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		return errors.Join(raw.Control(func(fd uintptr) { err = syscall.Fchmod(int(fd), 0o600) }), err)
	}}
	err = viaDirectory(path, func(address string) error {
		listener, err = private.Listen(context.Background(), "unix", address)
		return err
	})
	if unix, ok := listener.(*net.UnixListener); ok {
		unix.SetUnlinkOnClose(false) // Its address went with the directory's descriptor.
	}
	return listener, err
}
