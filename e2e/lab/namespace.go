// Package lab builds private switches and virtual machines for the tests, the demo and the
// benchmarks. All of it lives in network namespaces that end with the process.
package lab

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The main thread must stay in the host's namespace, so no Namespace may be scheduled onto it.
func init() { runtime.LockOSThread() }

// T is the part of testing.TB that the lab needs.
type T interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
}

// Must ends the test or the program if err is not nil.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Eventually waits until check returns nil. Its patience is a bound on a hang, not a measure of speed.
func Eventually(t T, what string, check func() error) {
	t.Helper()
	for start := time.Now(); ; time.Sleep(min(time.Millisecond+time.Since(start)/10, 200*time.Millisecond)) {
		err := check()
		if err == nil {
			return
		}
		if time.Since(start) > patience() {
			t.Fatalf("gave up waiting until %s: %v", what, err)
		}
	}
}

// Until is [Eventually] for a condition.
func Until(t T, what string, condition func() bool) {
	t.Helper()
	Eventually(t, what, func() error {
		if !condition() {
			return errors.New("it is not so")
		}
		return nil
	})
}

// Namespace is a network namespace, held by one thread. Its processes die with that thread.
type Namespace struct {
	T T
	// Env is added to the environment of commands.
	Env    []string
	thread int
	work   chan func()
}

// NewNamespace returns an empty namespace, with loopback up and IPv6 off for new devices.
func NewNamespace(t T) *Namespace {
	t.Helper()
	n := newNamespace(t, func() error { return unix.Unshare(unix.CLONE_NEWNET) })
	n.Sysctl("ipv6/conf/default/disable_ipv6", "1")
	n.linkUp("lo")
	return n
}

// JoinNamespace enters one that "ip netns add" has made.
func JoinNamespace(t T, name string) *Namespace {
	t.Helper()
	file, err := os.Open("/run/netns/" + name)
	Must(t, err)
	defer file.Close()
	return newNamespace(t, func() error { return unix.Setns(int(file.Fd()), unix.CLONE_NEWNET) })
}

func newNamespace(t T, enter func() error) *Namespace {
	t.Helper()
	n, entered, closed := &Namespace{T: t, work: make(chan func())}, make(chan error), make(chan struct{})
	go func() {
		runtime.LockOSThread() // Never unlocked, so that the thread ends with the goroutine.
		n.thread = unix.Gettid()
		entered <- enter()
		for {
			select {
			case work := <-n.work:
				work()
			case <-closed:
				return
			}
		}
	}()
	t.Cleanup(func() { close(closed) })
	if err := <-entered; err != nil {
		t.Fatalf("cannot get a network namespace (run as root): %v", err)
	}
	return n
}

// Do runs work inside the namespace. Sockets and processes that it makes stay there.
func (n *Namespace) Do(work func() error) error {
	done := make(chan error)
	n.work <- func() { done <- work() }
	return <-done
}

// Sysctl sets a key below /proc/sys/net.
func (n *Namespace) Sysctl(key, value string) {
	Must(n.T, n.Do(func() error { return os.WriteFile("/proc/sys/net/"+key, []byte(value), 0o600) }))
}

func (n *Namespace) linkUp(name string) {
	Must(n.T, n.Do(func() error {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		request, _ := unix.NewIfreq(name)
		request.SetUint16(unix.IFF_UP | unix.IFF_NOARP)
		return errors.Join(unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request), unix.Close(fd))
	}))
}

// Process is a command that runs in the background.
type Process struct {
	*exec.Cmd
	Stdout, Stderr Buffer
	exited         chan struct{}
}

// Buffer is output that may be read while it is written.
type Buffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *Buffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(data)
}

// Count returns how often text occurs.
func (b *Buffer) Count(text string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return bytes.Count(b.data.Bytes(), []byte(text))
}

func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}

// StartWith starts a command that adjust has set up further.
func (n *Namespace) StartWith(adjust func(*exec.Cmd), command ...string) *Process {
	n.T.Helper()
	p := n.start(adjust, command)
	n.T.Cleanup(func() { p.Stop(syscall.SIGKILL) })
	return p
}

func (n *Namespace) start(adjust func(*exec.Cmd), command []string) *Process {
	n.T.Helper()
	p := &Process{Cmd: exec.Command(command[0], command[1:]...), exited: make(chan struct{})}
	p.Env, p.Cmd.Stdout, p.Cmd.Stderr, p.WaitDelay = append(os.Environ(), n.Env...), &p.Stdout, &p.Stderr, time.Second
	p.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	adjust(p.Cmd)
	Must(n.T, n.Do(p.Start))
	go func() { _ = p.Cmd.Wait(); close(p.exited) }()
	return p
}

// Start starts a command, and ends it at clean-up.
func (n *Namespace) Start(command ...string) *Process {
	n.T.Helper()
	return n.StartWith(func(*exec.Cmd) {}, command...)
}

// Wait returns the exit status.
func (p *Process) Wait() int {
	<-p.exited
	return p.ProcessState.ExitCode()
}

// Stop signals the process, and returns its exit status.
func (p *Process) Stop(signal syscall.Signal) int {
	_ = p.Process.Signal(signal) // It may have ended already.
	return p.Wait()
}

// Try runs a command with input to its end.
func (n *Namespace) Try(input string, command ...string) (stdout, stderr string, status int) {
	n.T.Helper()
	p := n.start(func(c *exec.Cmd) { c.Stdin = strings.NewReader(input) }, command)
	status = p.Wait()
	return p.Stdout.String(), p.Stderr.String(), status
}

// Feed is [Namespace.Try] for a command that must succeed.
func (n *Namespace) Feed(input string, command ...string) string {
	n.T.Helper()
	stdout, stderr, status := n.Try(input, command...)
	if status != 0 {
		n.T.Fatalf("%.300s: exit status %d\n%s%s", strings.Join(command, " "), status, stdout, stderr)
	}
	return stdout
}

// Run runs a command that must succeed. Words are formatted, and then split at spaces.
func (n *Namespace) Run(format string, args ...any) string {
	n.T.Helper()
	return n.Feed("", strings.Fields(fmt.Sprintf(format, args...))...)
}

func patience() time.Duration {
	if OnKernel {
		return 3 * time.Minute
	}
	return time.Minute
}
