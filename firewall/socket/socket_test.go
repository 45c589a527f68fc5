package socket

import (
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestAPrivateSocketIsItsOwnersAloneAtAnyDepth(t *testing.T) {
	path := filepath.Join(t.TempDir(), strings.Repeat("deep/", 30), "s.sock")
	stop := want.Got(ServePrivate(path, http.NotFoundHandler()))(t)
	want.Equal(t, "the mode", want.Got(os.Stat(path))(t).Mode().Perm(), 0o600)
	want.NoError(t, want.Got(DialPrivate(t.Context(), path))(t).Close())
	_, err := ServePrivate(path, http.NotFoundHandler())
	want.Fails(t, err, "another process serves it")
	stop()
	_, err = os.Stat(path)
	want.Equal(t, "it is gone afterwards", errors.Is(err, fs.ErrNotExist), true)
}

func TestAServerThatIsNotThereIsAbsent(t *testing.T) {
	_, err := Dial(t.Context(), filepath.Join(t.TempDir(), "db.sock"), "ovsdb-server")
	want.Fails(t, err, "ovsdb-server is not listening")
	want.Equal(t, "absent", errors.Is(err, ErrAbsent), true)
}
