package state

import (
	"bytes"
	"encoding/json"
	"hash/crc32"
	"os"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/fixtures/want"
)

// version1 was written by the first release. Never change it: add a file for each new version.
func version1(t testing.TB) []byte {
	data, err := os.ReadFile("../../fixtures/state/version-1.json")
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestReleasedStateOpensWholeAndIsWrittenInTheNewestVersion(t *testing.T) {
	for _, name := range []string{"version-1.json", "version-2.json"} {
		data := want.Got(os.ReadFile("../../fixtures/state/" + name))(t)
		_, afterVersion, _ := strings.Cut(string(data), ",")
		want.Equal(t, name, string(want.Got(Decode(data))(t).Encode()), `{"version":3,`+afterVersion)
	}
}

func TestAFieldThatIsNotKnownIsRefused(t *testing.T) {
	var stored envelope
	want.NoError(t, json.Unmarshal(version1(t), &stored))
	stored.Record = bytes.Replace(stored.Record, []byte(`"direction"`), []byte(`"only_on_sundays":true,"direction"`), 1)
	stored.CRC32 = crc32.ChecksumIEEE(stored.Record)
	_, err := Decode(want.Got(json.Marshal(stored))(t))
	want.Fails(t, err, `a newer fwctl wrote it, or it is damaged: json: unknown field "only_on_sundays"`)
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
