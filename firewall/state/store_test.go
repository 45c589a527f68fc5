package state

import (
	"errors"
	"os"
	"testing"

	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestTheNewestPolicyThatMayBeOnTheSwitchIsLoaded(t *testing.T) {
	place := Place{StateDir: t.TempDir(), RunDir: t.TempDir(), Bridge: "br0"}
	store := place.Store()
	stage := func(source Source) *Record {
		record := want.Got(Decode(version1(t)))(t)
		record.Source = source
		want.NoError(t, store.Stage(record, record.Encode()))
		return record
	}
	afterARestart := func() Source {
		if record := want.Got(place.Store().Load())(t); record != nil {
			return record.Source
		}
		return ""
	}
	stage("first")
	want.NoError(t, store.Recover())
	stage("refused")
	want.Equal(t, "while it is staged", afterARestart(), "refused")
	store.Discard()
	want.Equal(t, "once it is discarded", afterARestart(), "first")
	want.NoError(t, os.WriteFile(store.path(stagedFile), []byte(`{"version":1,`), 0o600))
	want.Equal(t, "beside a staged file that was cut off", afterARestart(), "first")
	unstored := want.Got(Decode(version1(t)))(t)
	unstored.Source = "unstored"
	store.SetAside(unstored.Encode())()
	want.Equal(t, "after one that found no room, and was refused", afterARestart(), "first")
	store.SetAside(unstored.Encode())
	want.Equal(t, "after one that found no room", afterARestart(), "unstored")
	want.NoError(t, os.Remove(store.path(spareFile)))
	want.Equal(t, "after a reboot", afterARestart(), "")
	want.Equal(t, "the outdated one", store.LoadOutdated().Source, "first")

	want.NoError(t, store.Keep(stage("second")))
	want.Equal(t, "once another is kept", afterARestart(), "second")
	want.Equal(t, "the outdated one then", store.LoadOutdated(), nil)
	want.NoError(t, store.Forget())
	want.Equal(t, "files left", len(want.Got(os.ReadDir(place.StateDir))(t)), 0)
}

func TestALockNamesItsHolderAndEndsWithIt(t *testing.T) {
	path := t.TempDir() + "/new/br0.lock"
	unlock := want.Got(Lock(t.Context(), path, Daemon))(t)
	_, err := Lock(t.Context(), path, "fwctl apply")
	want.Fails(t, err, "locked by fwctl daemon (pid")
	want.Equal(t, "held, and a disk fault", []bool{errors.Is(err, ErrHeld), IsDiskFault(err)}, []bool{true, false})
	unlock()
	want.Got(Lock(t.Context(), path, "fwctl apply"))(t)()
}
