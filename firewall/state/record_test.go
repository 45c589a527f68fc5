package state

import (
	"bytes"
	"os"
	"strings"
	"testing"
)

// version1 was written by the first release. Never change it: add a file for each new version.
func version1(t testing.TB) []byte {
	data, err := os.ReadFile("../../fixtures/state/version-1.json")
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestReleasedStateOpensWhole(t *testing.T) {
	record, err := Decode(version1(t))
	if err != nil || !bytes.Equal(record.Encode(), version1(t)) {
		t.Errorf("it was not read whole: %v", err)
	}
}

func TestDamageAndLaterVersionsAreRefused(t *testing.T) {
	good := string(version1(t))
	for text, want := range map[string]string{
		good[:len(good)/2]:                                     "damaged",
		strings.Replace(good, "30000", "20000", 1):             "wrong checksum",
		strings.Replace(good, `"version":1`, `"version":4`, 1): "format version 4",
	} {
		if _, err := Decode([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(version1(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		if record, err := Decode(data); err == nil && record.Policy.Validate() != nil {
			t.Error("an invalid policy was loaded")
		}
	})
}
