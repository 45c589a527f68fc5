package yamltree

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
)

func parse(text string) ([]*yaml.Node, *Error) { return new(Budget).Parse("f", []byte(text)) }

// entries returns the last document's entries as "key=value key=value".
func entries(t *testing.T, text string) string {
	t.Helper()
	documents, err := parse(text)
	if err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	var words []string
	for _, pair := range Pairs(documents[len(documents)-1]) {
		words = append(words, pair.Name+"="+Resolve(pair.Value).Value)
	}
	return strings.Join(words, " ")
}

func TestTextIsReadAsItWasTyped(t *testing.T) {
	for text, want := range map[string]string{
		"k: 022\r\n\x1a":                  "k=022",
		"\ufeffk: ü # \xe4":               "k=ü",
		"k: ü # \xf0\x9f\nl: v":           "k=ü l=v",
		"\xff\xfek\x00:\x00 \x00\xfc\x00": "k=ü",
		"\xfe\xff\x00k\x00:\x00 \x00\xfc": "k=ü",
		"k: \ufffd":                       "k=\ufffd",
		`{"k": "\ud83d\ude00\\ud83d"}`:    `k=😀\ud83d`,
		"---\n---\nk: v":                  "k=v",
	} {
		if got := entries(t, text); got != want {
			t.Errorf("%q gives %q", text, got)
		}
	}
}

func TestMergesYieldToOwnKeysAndEarlierSources(t *testing.T) {
	if got := entries(t, "<<: [{a: 1, b: 1}, {b: 2, c: &x 2}]\na: 0\nd: *x"); got != "a=0 d=2 b=1 c=2" {
		t.Errorf("got %q", got)
	}
}

func TestAFaultHasItsPlaceAndItsCause(t *testing.T) {
	for _, test := range []struct{ text, place, words string }{
		{"a: b\nk: b\xfcro", "f:2:4: ", "not UTF-8"},
		{"\ufeffb\xfcro: v", "f:1:1: ", "not UTF-8"},
		{`{"k": "b` + "\xfc" + `ro"}`, "f:1:7: ", "not UTF-8"},
		{"\xff\xfek\x00:\x00 \x00a", "f:1:4: ", "not UTF-8"},
		{"k: &\xfc v", "f:1:", "save the file as UTF-8"},
		{"k\x00:\x00", "f:1:2: ", "save the file as UTF-8"},
		{"k: v\nl: ü\x00\x00", "f:2:5: ", "control characters"},
		{"k: v\n\tl: v", "f:2:", "indent with spaces"},
		{`{"k": "v" "l"}`, "f:1:11: ", "not valid YAML"},
		{"k: [a,\n  b", "f:", "from line 1"},
		{"k: !x v", "f:1:4: ", "for a tag"},
		{"k: &a [*a]", "f:1:8: ", "refers to itself"},
		{"# nothing", "f:1:1: ", "empty"},
		{strings.Repeat("[", 40) + strings.Repeat("]", 40), "f:1:33: ", "limit of 32 levels"},
		{strings.Repeat("a,", 200_000), "f:1:1: ", "limit for its size"},
		{"- &a " + strings.Repeat("x", 1<<16) + strings.Repeat("\n- *a", 2000), "f:1025:3: ", "64 MiB"},
	} {
		_, err := parse(test.text)
		if err == nil || !strings.HasPrefix(err.Error(), test.place) || !strings.Contains(err.Message, test.words) {
			t.Errorf("%.40q gives %v, want %s%s", test.text, err, test.place, test.words)
		}
	}
}

func TestTheBudgetCoversAllDocumentsAndFiles(t *testing.T) {
	million := "- &a [" + strings.Repeat("x,", 1000) + "]" + strings.Repeat("\n- *a", 1000)
	if _, err := parse(million + "\n---\n" + million); err == nil {
		t.Error("two documents of a million values each were accepted")
	}
	for _, text := range []string{million, "k: v" + strings.Repeat("\n", 800_000)} {
		var budget Budget
		if _, err := budget.Parse("f", []byte(text)); err != nil || budget.Spent() {
			t.Fatalf("the first file: %v", err)
		}
		if _, err := budget.Parse("g", []byte(text)); err == nil || !budget.Spent() {
			t.Errorf("the second file: %v", err)
		}
	}
}

func TestJSONTakesLittleMoreMemoryThanItsTree(t *testing.T) {
	const items = 20_000
	text := "[" + strings.Repeat("1,", items) + "1]"
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := parse(text)
	runtime.ReadMemStats(&after)
	if perItem := (after.TotalAlloc - before.TotalAlloc) / items; err != nil || perItem > 600 {
		t.Errorf("%d bytes for each item, %v", perItem, err)
	}
}

func TestReadAllStopsJustPastTheLimit(t *testing.T) {
	data, err := ReadAll(strings.NewReader(strings.Repeat("#", MaxBytes+9)))
	if _, fault := new(Budget).Parse("f", data); err != nil || len(data) != MaxBytes+1 || fault == nil {
		t.Errorf("%d bytes, %v, %v", len(data), err, fault)
	}
}

func TestNearest(t *testing.T) {
	for word, want := range map[string]string{"tpc": "tcp", "protocx": "protocol", "xy": "", "something": ""} {
		if got := Nearest(word, []string{"tcp", "protocol"}); got != want {
			t.Errorf("%q gives %q", word, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("k: [a, &b {c: \xe4}, *b] # \xe4")
	f.Add(`{"k": ["\ud83d\ude00"]}`)
	f.Fuzz(func(t *testing.T, text string) {
		documents, err := parse(text)
		if (err == nil) == (len(documents) == 0) {
			t.Fatalf("%d documents and %v", len(documents), err)
		}
		if err != nil && (err.Line < 1 || err.Column < 1 || !utf8.ValidString(fmt.Sprint(err))) {
			t.Errorf("the error is %q", err)
		}
	})
}
