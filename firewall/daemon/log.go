package daemon

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"

	"github.com/coreos/go-systemd/v22/journal"
)

// IsJournal reports whether out is this process's standard error, and that goes to systemd's journal.
func IsJournal(out io.Writer) bool {
	is, _ := journal.StderrIsJournalStream() // In doubt, it is a plain stream.
	return is && out == os.Stderr
}

// NewLog returns the daemon's log. For the journal, each line begins with its priority.
func NewLog(out io.Writer, json bool) *slog.Logger {
	format := func(w io.Writer) slog.Handler { return slog.NewTextHandler(w, nil) }
	if json {
		format = func(w io.Writer) slog.Handler { return slog.NewJSONHandler(w, nil) }
	}
	if !IsJournal(out) {
		return slog.New(format(out))
	}
	return slog.New(byPriority(func(p journal.Priority) slog.Handler { return format(WithPriority(out, p)) }))
}

// NewHookLog returns a log for a process whose standard error nobody may read. It goes straight to
// the journal, or to out if there is none.
func NewHookLog(out io.Writer) *slog.Logger {
	if !journal.Enabled() {
		return NewLog(out, false)
	}
	return slog.New(byPriority(func(p journal.Priority) slog.Handler {
		return slog.NewTextHandler(lineWriter(func(line []byte) error {
			return journal.Send(string(line), p, map[string]string{"SYSLOG_IDENTIFIER": "ovsfw-hook"})
		}), nil)
	}))
}

// WithPriority puts a priority before each write, which must be one line.
func WithPriority(out io.Writer, p journal.Priority) io.Writer {
	return lineWriter(func(line []byte) error {
		_, err := fmt.Fprintf(out, "<%d>%s", p, line)
		return err
	})
}

type lineWriter func(line []byte) error

func (write lineWriter) Write(line []byte) (int, error) { return len(line), write(line) }

// A priorityHandler has one handler for each priority, because a handler's writer is not told the level.
type priorityHandler map[journal.Priority]slog.Handler

func byPriority(handler func(journal.Priority) slog.Handler) slog.Handler {
	h := priorityHandler{}
	for _, p := range []journal.Priority{journal.PriErr, journal.PriWarning, journal.PriInfo} {
		h[p] = handler(p)
	}
	return h
}

func (h priorityHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return h[journal.PriInfo].Enabled(ctx, level)
}

func (h priorityHandler) Handle(ctx context.Context, record slog.Record) error {
	switch {
	case record.Level >= slog.LevelError:
		return h[journal.PriErr].Handle(ctx, record)
	case record.Level >= slog.LevelWarn:
		return h[journal.PriWarning].Handle(ctx, record)
	}
	return h[journal.PriInfo].Handle(ctx, record)
}

func (h priorityHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return byPriority(func(p journal.Priority) slog.Handler { return h[p].WithAttrs(attrs) })
}

func (h priorityHandler) WithGroup(name string) slog.Handler {
	return byPriority(func(p journal.Priority) slog.Handler { return h[p].WithGroup(name) })
}
