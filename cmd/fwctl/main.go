// Command fwctl is ovsfw, a stateful security-group firewall for Open vSwitch.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/coreos/go-systemd/v22/journal"

	"github.com/ovsfw/ovsfw/firewall/daemon"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policyfile"
	"github.com/ovsfw/ovsfw/firewall/text"
)

// Exit statuses.
const (
	exitDone   = 0
	exitFailed = 1
	exitUsage  = 2
	exitFound  = 3
)

// A usageError is the caller's to mend: bad flags or a bad policy. A located one starts with
// its own file name.
type usageError struct {
	error
	located bool
}

func usagef(format string, args ...any) error { return usageError{error: fmt.Errorf(format, args...)} }

// errReported ends a command that has printed its own bad news.
var errReported = errors.New("reported")

// errFound ends a search whose caller wants to know by the status that it has found something.
var errFound = errors.New("found")

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	paceCollector()
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

func run(ctx context.Context, arguments []string, stdout, stderr io.Writer) int {
	a := &app{stdout: stdout, stderr: stderr}
	root := a.rootCommand()
	root.SetArgs(arguments)
	command, err := root.ExecuteContextC(ctx)
	var usage usageError
	status := exitFailed
	prefix := "fwctl: "
	switch {
	case err == nil:
		return exitDone
	case errors.Is(err, errReported):
		return exitFailed
	case errors.Is(err, errFound):
		return exitFound
	case !a.started:
		status = exitUsage
		err = fmt.Errorf("%s; see %q", strings.Join(strings.Fields(err.Error()), " "), command.CommandPath()+" --help")
	case errors.As(err, &usage) && usage.located, errors.As(err, new(*policyfile.Error)):
		status = exitUsage
		prefix = ""
	case errors.As(err, &usage), errors.As(err, new(daemon.InputError)), errors.As(err, new(*plan.PolicyError)):
		status = exitUsage
	}
	if daemon.IsJournal(stderr) {
		stderr = daemon.WithPriority(stderr, journal.PriErr)
	}
	for line := range strings.SplitSeq(err.Error(), "\n") {
		fmt.Fprintln(stderr, prefix+text.Escape(line))
	}
	return status
}
