package openstack

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestValuesMeanWhatTheyMeanToOslo(t *testing.T) {
	for text, want := range map[string]string{
		"[s]\nk = a # b ; c":                          "a # b ; c",
		"[S]\r\nk: a=b\r\n":                           "a=b",
		"[s]\nk = a\n[t]\nk = b\n[S]\nk = c\nk = d":   "d",
		"[s]\nk = ' a'b '":                            " a'b ",
		"[s]\nk = \"a'":                               "\"a'",
		"[s]\nj = `a\nk = `b`\\\nl = c":               "`b`\\",
		"[s]\nk = \"\"\"a\nl = b":                     `"""a`,
		"[s]\nk = a,\n   b = c\n\t\nl = d":            "a,\nb = c",
		"[s]\nk = %(l)s\nl = a":                       "%(l)s",
		"[s]\nk = a\nold = b":                         "a",
		"[s]\nold = b":                                "b",
		"[DEFAULT]\nolder = c":                        "c",
		"[DEFAULT]\na = 1\nb = 2\n[s]\nb=3\nk = $a$b": "13",
		"[t]\na = $b\nb = 1\n[s]\nk = ${t.a}x":        "1x",
		"[s]\na = 1\nk = $$a \\$a $1 $unknown":        "$a $a $1 $unknown",
		"[s]\nk = $k":                                 "$k",
		"[DEFAULT]\nk = a\n[s]\nK = b\n#k = c":        "unset",
		"[default]\nolder = c":                        "unset",
	} {
		config, err := ParseOsloConfig(text)
		if err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		got, found := config.String("s", "k", "old", "DEFAULT.older")
		if !found {
			got = "unset"
		}
		if got != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}

func TestBooleansAndLists(t *testing.T) {
	config, _ := ParseOsloConfig("[s]\na = Yes\nb = off\nc = t\nlist = x , y,\n  z,\nempty =")
	for key, want := range map[string]bool{"a": true, "b": false, "c": false, "unset": false} {
		if got, err := config.Bool("s", key); got != want || (err != nil) != (key == "c") {
			t.Errorf("%s is %v, %v", key, got, err)
		}
	}
	if got := config.List("s", "list"); !slices.Equal(got, []string{"x", "y", "z"}) || config.List("s", "empty") != nil {
		t.Errorf("the list is %q", got)
	}
}

func TestLaterFilesWin(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"main.ini": "[s]\nk = main\nonly = main", "1.conf": "[s]\nk = one", "2.conf": "[s]\nold = two",
		"3.conf.bak": "[s]\nk = backup", ".#4.conf": "junk", "bad.ini": "[s]\n\nhunter2\n",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	config, err := LoadOsloConfig(filepath.Join(dir, "main.ini"), dir)
	if err != nil {
		t.Fatal(err)
	}
	for key, want := range map[string]string{"k old": "two", "only none": "main"} {
		name, older, _ := strings.Cut(key, " ")
		if got, _ := config.String("s", name, older); got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
	for name, want := range map[string]string{"bad.ini": "bad.ini: line 3 is neither", "gone": "no such file"} {
		if _, err := LoadOsloConfig(filepath.Join(dir, name)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("[s]\nk = $k$k${s.j}\nj = '", "'\n  more")
	f.Add("[s", "\n\"k = v")
	f.Fuzz(func(t *testing.T, before, after string) {
		config, err := ParseOsloConfig(before + "hunter2" + after)
		if err == nil {
			config.List("s", "k")
			_, err = config.Bool("s", "k")
		}
		if err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the error cites the text: %v", err)
		}
	})
}
