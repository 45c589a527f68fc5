package migrate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// A migrating VM's files pass through a directory that both hosts have. The hosts never talk: the destination
// opens a box before the VM comes, the source fills it, and the destination empties it. The source may put some
// files in ahead, while the VM is still there.

// The first label holds the destination's name. The source renames it once the box is full.
const (
	awaitedLabel = "awaited"
	fullLabel    = "full"
	aheadLabel   = "ahead"
	maxLabel     = 256
)

// poll is short, because the VM already runs while its connections are on their way. Shared file
// systems have no events.
const poll = 10 * time.Millisecond

// renewal is half of the shortest time that an imported connection lasts without a packet.
const renewal = 15 * time.Second

// ErrWithdrawn says that the box is gone, or is now another host's.
var ErrWithdrawn = errors.New("the migration was called off")

// Box is one VM's place in the shared directory, as one host sees it.
type Box struct {
	Dir, VM, Host string
}

func (b Box) name() string { return ".ovsfw-" + b.VM }

// Path is the box's directory.
func (b Box) Path() string { return filepath.Join(b.Dir, b.name()) }

// inside keeps links that others may have planted from leading root out of the shared directory.
// Opening that anew also makes an NFS client drop what it remembers.
func (b Box) inside(work func(box *os.Root) error) error {
	dir, err := os.OpenRoot(b.Dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	box, err := dir.OpenRoot(b.name())
	if err != nil {
		return err
	}
	defer box.Close()
	return work(box)
}

func (b Box) label(name string) (host string, err error) {
	err = b.Read(name, func(in io.Reader) error {
		text, err := io.ReadAll(io.LimitReader(in, maxLabel))
		host = string(text)
		return err
	})
	return host, err
}

// Open says that this host awaits the VM. It discards what an earlier migration has left.
func (b Box) Open() error {
	if err := os.RemoveAll(b.Path()); err != nil {
		return err
	}
	if err := os.Mkdir(b.Path(), 0o700); err != nil {
		return err
	}
	return b.Write(awaitedLabel, func(out io.Writer) error {
		_, err := io.WriteString(out, b.Host)
		return err
	})
}

// AwaitedBy returns the host that has opened the box and not got it back, or nothing.
func (b Box) AwaitedBy() string {
	host, _ := b.label(awaitedLabel) // Most VMs have no box.
	return host
}

// Write adds a file. If write fails, there is none.
func (b Box) Write(name string, write func(io.Writer) error) error {
	return b.inside(func(box *os.Root) error {
		file, err := box.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		if err := errors.Join(write(file), file.Close()); err != nil {
			return errors.Join(err, box.Remove(name))
		}
		return nil
	})
}

// Send hands the box to the host that awaits it.
func (b Box) Send() error {
	return b.inside(func(box *os.Root) error { return box.Rename(awaitedLabel, fullLabel) })
}

// SendAhead says that the files so far may be read. It is done once.
func (b Box) SendAhead() error { return b.Write(aheadLabel, func(io.Writer) error { return nil }) }

// SentAhead reports whether that has been done.
func (b Box) SentAhead() bool { return b.Has(aheadLabel) }

// Has reports whether a file is there.
func (b Box) Has(name string) bool { return b.Read(name, func(io.Reader) error { return nil }) == nil }

// Await returns when the source has sent the box. If files are sent ahead of that, it calls ahead once, and then renew every [renewal].
func (b Box) Await(ctx context.Context, ahead, renew func()) error {
	var due time.Time
	for next := ahead; ; {
		host, err := b.label(awaitedLabel)
		full := errors.Is(err, fs.ErrNotExist)
		if full {
			host, err = b.label(fullLabel)
		}
		switch {
		case errors.Is(err, fs.ErrNotExist), err == nil && host != b.Host:
			return ErrWithdrawn
		case err == nil && full:
			return nil
		case err == nil && time.Now().After(due) && b.SentAhead():
			due = time.Now().Add(renewal)
			next()
			next = renew
		}
		select { // Another error may be a shared file system's hiccup.
		case <-ctx.Done():
			return errors.Join(fmt.Errorf("nothing came to %s; does the source have that directory, and the hook?", b.Path()), err)
		case <-time.After(poll):
		}
	}
}

// Read reads a file. If there is none, the error is [fs.ErrNotExist].
func (b Box) Read(name string, read func(io.Reader) error) error {
	return b.inside(func(box *os.Root) error {
		file, err := box.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		return read(file)
	})
}

// Discard removes the box, unless another host has opened it anew.
func (b Box) Discard() error {
	if host := b.AwaitedBy(); host != "" && host != b.Host {
		return nil
	}
	return os.RemoveAll(b.Path())
}
