package lab

import (
	"fmt"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
)

// Program is the [T] of the demo and the benchmarks. It cleans up on failure and on Ctrl-C too.
type Program struct {
	mu       sync.Mutex
	cleanups []func()
	ending   bool
}

// Main runs a program, and exits.
func Main(run func(*Program)) {
	p, signals := &Program{}, make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	go func() { <-signals; p.exit(130, "interrupted") }()
	run(p)
	p.exit(0, "")
}

func (p *Program) exit(status int, message string) {
	p.mu.Lock()
	ending := p.ending
	p.ending = true
	p.mu.Unlock()
	if ending {
		select {} // What fails while another goroutine cleans up is only a result of that.
	}
	if message != "" {
		fmt.Fprintln(os.Stderr, message)
	}
	p.unwind(0)
	os.Exit(status)
}

func (p *Program) unwind(depth int) {
	p.mu.Lock()
	cleanups := slices.Clone(p.cleanups[min(depth, len(p.cleanups)):])
	p.cleanups = p.cleanups[:min(depth, len(p.cleanups))]
	p.mu.Unlock()
	for _, cleanup := range slices.Backward(cleanups) {
		cleanup()
	}
}

// Scope runs part of a program, and then the clean-ups that this part has added.
func (p *Program) Scope(run func()) {
	p.mu.Lock()
	depth := len(p.cleanups)
	p.mu.Unlock()
	run()
	p.unwind(depth)
}

// Helper implements [T].
func (*Program) Helper() {}

// Cleanup implements [T].
func (p *Program) Cleanup(cleanup func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cleanups = append(p.cleanups, cleanup)
}

// Fatalf implements [T].
func (p *Program) Fatalf(format string, args ...any) { p.exit(1, fmt.Sprintf(format, args...)) }

// Logf implements [T].
func (*Program) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }
