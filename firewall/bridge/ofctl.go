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

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/socket"
)

// Ofctl runs ovs-ofctl on one bridge. [Tool.ExpectCommit] and [Tool.Commit] are for one goroutine.
type Ofctl struct {
	target  string
	standby *standby
}

// NewOfctl returns the tool for the bridge whose management socket is at path.
func NewOfctl(path string) *Ofctl { return &Ofctl{target: "unix:" + path} }

// RefusedError says that the switch answered a bundle with an error, and changed nothing.
type RefusedError struct{ Reason string }

func (e *RefusedError) Error() string {
	return "the switch refused the bundle, and keeps its flows: " + e.Reason
}

// Flows returns all of the bridge's flows.
func (t *Ofctl) Flows(ctx context.Context) ([]flow.Flow, error) { return t.dump(ctx, "--no-stats") }

// CountedFlows returns the flows of some tables, with their counters.
func (t *Ofctl) CountedFlows(ctx context.Context, tables ...uint8) (all []flow.Flow, err error) {
	for _, table := range tables {
		flows, err := t.dump(ctx, "--stats", fmt.Sprint("table=", table))
		if err != nil {
			return nil, err
		}
		all = append(all, flows...)
	}
	return all, nil
}

// dump reads the flows as they are printed, for their text is several times their size.
func (t *Ofctl) dump(ctx context.Context, option string, match ...string) ([]flow.Flow, error) {
	text, out := io.Pipe()
	p, err := start(ctx, nil, out, append([]string{option, "dump-flows", t.target}, match...)...)
	if err != nil {
		return nil, err
	}
	go func() {
		_, err := p.wait()
		_ = out.CloseWithError(err)
	}()
	defer text.Close()
	return flow.ReadDump(text)
}

// Commit makes one atomic change. After any error but [RefusedError], it may or may not be in.
func (t *Ofctl) Commit(ctx context.Context, bundle flow.Bundle) error {
	const fewFlows = 1000
	if bundle.IsEmpty() {
		return nil
	}
	if s := t.standby; s != nil && bundle.Len() <= fewFlows {
		text, err := bundle.MarshalText()
		if err == nil && len(text) <= s.room {
			t.standby = nil
			return s.commit(text)
		}
	}
	_, err := run(ctx, bundle.Write, "--bundle", "add-flows", t.target, "-")
	return err
}

// OFCtl runs an ovs-ofctl command on the bridge. Input, unless nil, is the command's file.
func (t *Ofctl) OFCtl(ctx context.Context, input []byte, command ...string) (string, error) {
	arguments := append(command, t.target)
	if input == nil {
		return run(ctx, nil, arguments...)
	}
	write := func(file io.Writer) error {
		_, err := file.Write(input)
		return err
	}
	return run(ctx, write, append(arguments, "-")...)
}

// ForgetTCP deletes a zone's TCP connections. It needs Open vSwitch 3.1.
func (t *Ofctl) ForgetTCP(ctx context.Context, zone uint16) error {
	_, err := run(ctx, nil, "ct-flush", t.target, fmt.Sprint("zone=", zone), "ct_nw_proto=6")
	return err
}

// Meter adds a meter that passes some packets a second, or with rate 0 deletes it.
func (t *Ofctl) Meter(ctx context.Context, id, rate int) error {
	target := t.target
	meter := fmt.Sprintf("meter=%d", id)
	if rate == 0 {
		_, err := run(ctx, nil, "del-meter", target, meter)
		return err
	}
	meter += fmt.Sprintf(",pktps,burst,band=type=drop,rate=%d,burst_size=%d", rate, rate)
	_, err := run(ctx, nil, "add-meter", target, meter)
	if err != nil && strings.Contains(err.Error(), "METER_EXISTS") {
		_, err = run(ctx, nil, "mod-meter", target, meter)
	}
	return err
}

func run(ctx context.Context, input func(io.Writer) error, arguments ...string) (_ string, err error) {
	var file *os.File
	if input != nil {
		if file, err = wholeInput(input); err != nil {
			return "", err
		}
		defer file.Close()
	}
	p, err := start(ctx, file, nil, arguments...)
	if err != nil {
		return "", err
	}
	return p.wait()
}

// A process is a running ovs-ofctl.
type process struct {
	cmd            *exec.Cmd
	ctx            context.Context
	cancel         func()
	stdout, stderr strings.Builder
}

// start keeps what the process prints, unless there is an output for it.
func start(ctx context.Context, input *os.File, output io.Writer, arguments ...string) (*process, error) {
	p := &process{}
	p.ctx, p.cancel = context.WithTimeout(ctx, socket.WorkTimeout)
	p.cmd = exec.CommandContext(p.ctx, "ovs-ofctl", append([]string{"--no-names", "-OOpenFlow14"}, arguments...)...)
	// An orphan could commit an old bundle after our successor's.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	p.cmd.Stdout = &p.stdout
	p.cmd.Stderr = &p.stderr
	if input != nil {
		p.cmd.Stdin = input
	}
	if output != nil {
		p.cmd.Stdout = output
	}
	err := p.cmd.Start()
	if err == nil {
		return p, nil
	}
	p.cancel()
	if errors.Is(err, exec.ErrNotFound) {
		return nil, errors.New("ovs-ofctl is not on PATH; install Open vSwitch's tools")
	}
	return nil, fmt.Errorf("cannot run ovs-ofctl: %w", err)
}

func (p *process) wait() (string, error) {
	defer p.cancel()
	err := p.cmd.Wait()
	complaint := strings.Join(strings.Fields(p.stderr.String()), " ")
	switchSaidNo := strings.Contains(complaint, "OFPT_ERROR") || strings.Contains(complaint, "Error OFP")
	switch {
	case err != nil && p.ctx.Err() != nil:
		return "", fmt.Errorf("ovs-vswitchd does not answer ovs-ofctl: %w", p.ctx.Err())
	case err != nil && p.cmd.Stdin != nil && switchSaidNo:
		return "", &RefusedError{fmt.Sprintf("%.400s", complaint)}
	case err != nil:
		return "", fmt.Errorf("ovs-ofctl failed (%w): %.400s", err, complaint)
	case strings.Contains(complaint, "normalization changed"):
		return "", fmt.Errorf("the switch widened a flow: %.400s", complaint)
	}
	return p.stdout.String(), nil
}

// wholeInput returns a file in memory. With a pipe, ovs-ofctl would take our death half-way
// through for the end of the bundle, and commit that half.
func wholeInput(input func(io.Writer) error) (*os.File, error) {
	fd, err := unix.MemfdCreate("bundle", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("memfd_create: %w", err)
	}
	file := os.NewFile(uintptr(fd), "bundle")
	if err = input(file); err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}
