package text

import (
	"io"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestEveryWayOfSavingGivesTheSameText(t *testing.T) {
	for _, saved := range []string{"büro", "\ufeffbüro", "\xff\xfeb\x00\xfc\x00r\x00o\x00", "\xfe\xff\x00b\x00\xfc\x00r\x00o"} {
		want.Equal(t, "decoded", string(Decode([]byte(saved))), "büro")
		want.Equal(t, "read", string(want.Got(io.ReadAll(NewReader(strings.NewReader(saved))))(t)), "büro")
	}
	want.Equal(t, "a bad byte", string(Decode([]byte("\ufeffb\xfcro"))), "b\ufffdro")
}

func TestControlCharactersAreEscaped(t *testing.T) {
	want.Equal(t, "escaped", Escape("büro\x1b[2J\n"), `büro\x1b[2J\n`)
}
