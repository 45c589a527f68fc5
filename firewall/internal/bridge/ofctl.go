package bridge

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ovsfw/ovsfw/firewall/internal/flow"
)

// RefusedError says that the switch answered a bundle with an error, and changed nothing.
type RefusedError struct{ Reason string }

func (e *RefusedError) Error() string {
	return "the switch refused the bundle, and keeps its flows: " + e.Reason
}

// Dump returns all of the bridge's flows.
func (b *Bridge) Dump(ctx context.Context, withCounters bool) ([]flow.Flow, error) {
	counters := "--no-stats"
	if withCounters {
		counters = "--stats"
	}
	dump, err := b.OFCtl(ctx, nil, counters, "dump-flows")
	if err != nil {
		return nil, err
	}
	return flow.ParseDump(dump)
}

// Commit makes one atomic change. After any error but [RefusedError], it may or may not be in.
func (b *Bridge) Commit(ctx context.Context, bundle flow.Bundle) error {
	if bundle.Len() == 0 {
		return nil
	}
	text, err := bundle.MarshalText()
	if err != nil {
		return err
	}
	if s := b.standby; s != nil && len(text) <= s.room {
		b.standby = nil
		return s.commit(text)
	}
	_, err = b.OFCtl(ctx, text, "--bundle", "add-flows")
	return err
}

// OFCtl runs an ovs-ofctl command on the bridge. Input, unless nil, is the command's file.
func (b *Bridge) OFCtl(ctx context.Context, input []byte, command ...string) (string, error) {
	arguments := append(append(command, "unix:"+b.socket()), "-")
	if input == nil {
		arguments = arguments[:len(arguments)-1]
	}
	return runOFCtl(ctx, input, arguments...)
}

// Meter adds a meter that passes some packets a second, or with rate 0 deletes it.
func (b *Bridge) Meter(ctx context.Context, id, rate int) error {
	target, meter := "unix:"+b.socket(), fmt.Sprintf("meter=%d", id)
	if rate == 0 {
		_, err := runOFCtl(ctx, nil, "del-meter", target, meter)
		return err
	}
	meter += fmt.Sprintf(",pktps,burst,band=type=drop,rate=%d,burst_size=%d", rate, rate)
	_, err := runOFCtl(ctx, nil, "add-meter", target, meter)
	if err != nil && strings.Contains(err.Error(), "METER_EXISTS") {
		_, err = runOFCtl(ctx, nil, "mod-meter", target, meter)
	}
	return err
}

func runOFCtl(ctx context.Context, input []byte, arguments ...string) (_ string, err error) {
	var file *os.File
	if input != nil {
		if file, err = wholeInput(input); err != nil {
			return "", err
		}
		defer file.Close()
	}
	process, err := startOFCtl(ctx, file, arguments...)
	if err != nil {
		return "", err
	}
	return process.wait()
}

// An ofctl is a running ovs-ofctl.
type ofctl struct {
	cmd            *exec.Cmd
	ctx            context.Context
	cancel         func()
	stdout, stderr strings.Builder
}

func startOFCtl(ctx context.Context, input *os.File, arguments ...string) (*ofctl, error) {
	o := &ofctl{}
	o.ctx, o.cancel = context.WithTimeout(ctx, workTimeout)
	o.cmd = exec.CommandContext(o.ctx, "ovs-ofctl", append([]string{"--no-names", "-OOpenFlow14"}, arguments...)...)
	// An orphan could commit an old bundle after our successor's.
	o.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if o.cmd.Stdout, o.cmd.Stderr = &o.stdout, &o.stderr; input != nil {
		o.cmd.Stdin = input
	}
	err := o.cmd.Start()
	if err == nil {
		return o, nil
	}
	if o.cancel(); errors.Is(err, exec.ErrNotFound) {
		return nil, errors.New("ovs-ofctl is not on PATH; install Open vSwitch's tools")
	}
	return nil, fmt.Errorf("cannot run ovs-ofctl: %w", err)
}

func (o *ofctl) wait() (string, error) {
	defer o.cancel()
	err := o.cmd.Wait()
	complaint := strings.Join(strings.Fields(o.stderr.String()), " ")
	switch {
	case err != nil && o.ctx.Err() != nil:
		return "", fmt.Errorf("ovs-vswitchd does not answer ovs-ofctl: %w", o.ctx.Err())
	case err != nil && o.cmd.Stdin != nil && (strings.Contains(complaint, "OFPT_ERROR") || strings.Contains(complaint, "Error OFP")):
		return "", &RefusedError{fmt.Sprintf("%.400s", complaint)}
	case err != nil:
		return "", fmt.Errorf("ovs-ofctl failed (%w): %.400s", err, complaint)
	case strings.Contains(complaint, "normalization changed"):
		return "", fmt.Errorf("the switch widened a flow: %.400s", complaint)
	}
	return o.stdout.String(), nil
}

// wholeInput returns a file in memory. With a pipe, ovs-ofctl would take our death half-way
// through for the end of the bundle, and commit that half.
func wholeInput(input []byte) (*os.File, error) {
	fd, err := unix.MemfdCreate("bundle", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("memfd_create: %w", err)
	}
	file := os.NewFile(uintptr(fd), "bundle")
	if _, err = file.Write(input); err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}
