package policyfile

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func TestLoadWaitsForACopyToEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDirectory(t)
		d.replace("a.yaml", "version: 1\nports: []")
		time.AfterFunc(500*time.Millisecond, func() { d.replace("b.yaml", portsFile("a", "b")) })
		p, err := Load(d.path)
		must(t, err)
		if got := summary(p); got != "1 a b" {
			t.Errorf("got %q", got)
		}
	})
}

func TestLoadDoesNotTakeAPortsMomentaryAbsence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDirectory(t)
		time.AfterFunc(900*time.Millisecond, func() { d.remove("a.yaml") })
		time.AfterFunc(1200*time.Millisecond, func() { d.replace("b.yaml", portsFile("a", "b", "c")) })
		p, err := Load(d.path)
		must(t, err)
		if got := summary(p); got != "1 a b c" {
			t.Errorf("got %q", got)
		}
	})
}

func TestLoadReadsAPipeOnce(t *testing.T) {
	reader, writer, err := os.Pipe()
	must(t, err)
	defer reader.Close()
	fmt.Fprint(writer, groupsFile(7))
	must(t, writer.Close())
	p, err := Load(fmt.Sprint("/dev/fd/", reader.Fd()))
	must(t, err)
	if got := summary(p); got != "7 " {
		t.Errorf("got %q", got)
	}
}

func TestLoadSkipsNothingThatItCannotRead(t *testing.T) {
	for words, create := range map[string]func(name string) error{
		"c.yaml: no such file":          func(name string) error { return os.Symlink("nowhere", name) },
		"c.yaml: too many levels":       func(name string) error { return os.Symlink(name, name) },
		"c.yaml: is not a regular file": func(name string) error { return syscall.Mkfifo(name, 0o600) },
		"c.yaml:1:1: the file is empty": func(name string) error { return os.WriteFile(name, nil, 0o600) },
	} {
		d := newDirectory(t)
		must(t, create(d.file("c.yaml")))
		_, err := Load(d.path)
		expectError(t, err, words)
	}
	_, err := Load(t.TempDir())
	expectError(t, err, "has no .yaml")
}

func TestPortsAreNilOnlyWithoutAPortsKey(t *testing.T) {
	if without := strings.TrimSuffix(groupsFile(1), "ports: []\n"); mustParse(t, without).Ports != nil {
		t.Error("a file without the key has ports")
	}
	if mustParse(t, groupsFile(1)).Ports == nil {
		t.Error("an empty list counts as no key")
	}
}
