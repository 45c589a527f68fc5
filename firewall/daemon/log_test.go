package daemon

import (
	"log/slog"
	"regexp"
	"strings"
	"testing"

	"github.com/coreos/go-systemd/v22/journal"

	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestEachLineHasItsPriority(t *testing.T) {
	var out strings.Builder
	log := slog.New(byPriority(func(p journal.Priority) slog.Handler { return slog.NewTextHandler(WithPriority(&out, p), nil) })).With("bridge", "br0")
	log.Debug("unseen")
	log.Info("a")
	log.Warn("b")
	log.Error("c\n<0>d")
	want.Equal(t, "the log", regexp.MustCompile(`time=\S+ level=\w+ `).ReplaceAllString(out.String(), ""),
		"<6>msg=a bridge=br0\n<4>msg=b bridge=br0\n<3>msg=\"c\\n<0>d\" bridge=br0\n")
	want.Equal(t, "a buffer is the journal", IsJournal(&out), false)
}
