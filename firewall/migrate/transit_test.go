package migrate

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ovsfw/ovsfw/fixtures/want"
)

func boxes(t *testing.T) (source, destination Box) {
	dir := t.TempDir()
	return Box{dir, "vm", "a"}, Box{dir, "vm", "b"}
}

func writerOf(s string) func(io.Writer) error {
	return func(out io.Writer) error { _, err := io.WriteString(out, s); return err }
}

func TestFilesReachTheHostThatAwaitsThem(t *testing.T) {
	source, destination := boxes(t)
	want.Equal(t, "before", source.AwaitedBy(), "")
	want.NoError(t, destination.Open())
	want.NoError(t, source.Write("stale", writerOf("of a migration that failed")))
	want.NoError(t, destination.Open())
	want.Equal(t, "after", source.AwaitedBy(), "b")
	arrived, ahead := make(chan error), make(chan struct{})
	go func() { arrived <- destination.Await(t.Context(), func() { close(ahead) }, func() {}) }()
	want.NoError(t, source.SendAhead())
	<-ahead
	want.NoError(t, source.Write("nic", writerOf("connections")))
	want.Fails(t, source.Write("half", func(io.Writer) error { return errors.New("no switch") }), "no switch")
	want.NoError(t, source.Send())
	want.NoError(t, <-arrived)
	got, err := destination.label("nic")
	want.NoError(t, err)
	want.Equal(t, "the file", got, "connections")
	for _, name := range []string{"stale", "half"} {
		_, err = destination.label(name)
		want.Equal(t, name+" is missing", errors.Is(err, fs.ErrNotExist), true)
	}
	want.NoError(t, destination.Discard())
	want.Equal(t, "what is left", len(want.Got(os.ReadDir(source.Dir))(t)), 0)
}

func TestWhatWentAheadIsRenewedUntilTheRestComes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, destination := boxes(t)
		want.NoError(t, destination.Open())
		time.AfterFunc(20*time.Second, func() { want.NoError(t, source.SendAhead()) })
		time.AfterFunc(time.Minute, func() { want.NoError(t, source.Send()) })
		start := time.Now()
		var calls []string
		note := func(what string) func() {
			return func() { calls = append(calls, what+" at "+time.Since(start).Round(time.Second).String()) }
		}
		want.NoError(t, destination.Await(t.Context(), note("import"), note("renew")))
		want.Equal(t, "calls", calls, []string{"import at 20s", "renew at 35s", "renew at 50s"})
	})
}

func TestTheWaitEnds(t *testing.T) {
	source, destination := boxes(t)
	want.NoError(t, destination.Open())
	late, cancel := context.WithCancel(t.Context())
	cancel()
	want.Fails(t, destination.Await(late, nil, nil), "nothing came")

	want.NoError(t, source.Open()) // The VM is on its way back already.
	want.Fails(t, destination.Await(t.Context(), nil, nil), "called off")
	want.NoError(t, destination.Discard())
	want.Equal(t, "the other's box", source.AwaitedBy(), "a")
	want.NoError(t, source.Discard())
	want.Fails(t, source.Await(t.Context(), nil, nil), "called off")
}

func TestALinkDoesNotLeadOutOfTheDirectory(t *testing.T) {
	source, _ := boxes(t)
	elsewhere := t.TempDir()
	want.NoError(t, os.Symlink(elsewhere, source.Path()))
	want.Fails(t, source.Write("nic", writerOf("connections")), "escapes")
	want.NoError(t, source.Open())
	want.Equal(t, "files elsewhere", len(want.Got(os.ReadDir(elsewhere))(t)), 0)
}
