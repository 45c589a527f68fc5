package policyfile

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// groupsFile has a group whose one rule allows a TCP port, by which tests tell versions apart.
func groupsFile(tcpPort int) string {
	return withRule(fmt.Sprint("protocol: tcp, ports: ", tcpPort)) + "ports: []\n"
}

func portLine(name string) string {
	return fmt.Sprintf("  - {name: %s, interface: %[1]s, mac_address: '02%010x'}\n", name, name)
}

func portsFile(names ...string) string {
	text := "version: 1\nports:\n"
	for _, name := range names {
		text += portLine(name)
	}
	return text
}

// summary is the TCP port of groupsFile and the filtered interfaces, such as "1 a b".
func summary(p *policy.Policy) string {
	var words []string
	for _, port := range p.Ports {
		if !port.Unfiltered {
			words = append(words, port.Interface)
		}
	}
	slices.Sort(words)
	return fmt.Sprint(p.SecurityGroups[0].Rules[0].Ports[0], " ", strings.Join(words, " "))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A recorder is a Sink that keeps what it is given.
type recorder struct {
	mu      sync.Mutex
	offers  []string
	failure error
}

func (r *recorder) Offer(p *policy.Policy) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.offers = append(r.offers, summary(p))
	r.failure = nil
}

func (r *recorder) Report(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failure = err
}

func (r *recorder) state() ([]string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.offers), r.failure
}

// A directory starts with the policy "1 a b". Its files are real, but its events come from the test,
// which lets a follower run on the clock of synctest.
type directory struct {
	recorder
	t      *testing.T
	path   string
	events chan fsnotify.Event
	reload chan os.Signal
}

func newDirectory(t *testing.T) *directory {
	d := &directory{t: t, path: t.TempDir(), events: make(chan fsnotify.Event, 1), reload: make(chan os.Signal)}
	d.replace("groups.yaml", groupsFile(1))
	d.replace("a.yaml", portsFile("a"))
	d.replace("b.yaml", portsFile("b"))
	return d
}

func following(t *testing.T, test func(*testing.T, *directory)) {
	synctest.Test(t, func(t *testing.T) {
		d := newDirectory(t)
		d.follow()
		d.wait(5 * time.Second)
		d.expectOffers("1 a b")
		test(t, d)
	})
}

func (d *directory) follow() {
	f := &follower{path: d.path, sink: d, known: newMemory(nil)}
	go f.run(d.t.Context(), d.events, d.reload)
}

func (d *directory) file(name string) string { return filepath.Join(d.path, name) }

// wait tells the follower of the edits so far, and lets time pass.
func (d *directory) wait(pause time.Duration) {
	d.events <- fsnotify.Event{}
	time.Sleep(pause)
	synctest.Wait()
}

func (d *directory) replace(name, text string) {
	must(d.t, os.WriteFile(d.file(".draft"), []byte(text), 0o600))
	must(d.t, os.Rename(d.file(".draft"), d.file(name)))
}

func (d *directory) remove(name string) { must(d.t, os.Remove(d.file(name))) }

func (d *directory) append(name, text string) {
	f, err := os.OpenFile(d.file(name), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	must(d.t, err)
	_, err = f.WriteString(text)
	must(d.t, err)
	must(d.t, f.Close())
}

func (d *directory) expectOffers(want ...string) {
	d.t.Helper()
	got, err := d.state()
	if !slices.Equal(slices.Compact(got), want) || err != nil {
		d.t.Fatalf("got %q and %v, want %q", got, err, want)
	}
}

func (d *directory) expectFailure(words string) {
	d.t.Helper()
	got, err := d.state()
	expectError(d.t, err, words)
	if len(got) != 1 {
		d.t.Errorf("the offers are %q", got)
	}
}

func (d *directory) lastOffer() string {
	offers, _ := d.state()
	return offers[len(offers)-1]
}

func TestAFileRenamedIntoPlaceIsOfferedAtOnce(t *testing.T) {
	following(t, func(_ *testing.T, d *directory) {
		d.replace("groups.yaml", groupsFile(2))
		d.wait(0)
		d.expectOffers("1 a b", "2 a b")
		d.wait(time.Second)
		d.replace("a.yaml", strings.Replace(portsFile("a", "c"), "name: a", "name: renamed", 1))
		d.wait(0)
		d.expectOffers("1 a b", "2 a b", "2 a b c")
	})
}

func TestAFileWrittenInPlaceMustBeQuietFirst(t *testing.T) {
	following(t, func(_ *testing.T, d *directory) {
		d.append("a.yaml", portLine("c"))
		d.wait(quietAfterWrite / 2)
		d.append("a.yaml", portLine("d"))
		d.wait(quietAfterWrite)
		d.expectOffers("1 a b", "1 a b c d")
	})
}

func TestAFileWrittenAfterAGapMustBeQuietFirst(t *testing.T) {
	following(t, func(_ *testing.T, d *directory) {
		must(d.t, os.Rename(d.file("groups.yaml"), d.file("groups.yaml~")))
		d.wait(50 * time.Millisecond)
		d.append("groups.yaml", groupsFile(2))
		d.wait(quietAfterWrite / 2)
		d.expectOffers("1 a b")
		d.wait(quietAfterWrite)
		d.expectOffers("1 a b", "2 a b")
	})
}

func TestPollsAndReloadsNeedNoEvent(t *testing.T) {
	following(t, func(_ *testing.T, d *directory) {
		d.append("a.yaml", portLine("c"))
		d.reload <- syscall.SIGHUP
		synctest.Wait()
		d.expectOffers("1 a b", "1 a b c")
		d.append("a.yaml", portLine("d"))
		time.Sleep(pollInterval + quietAfterWrite)
		synctest.Wait()
		d.expectOffers("1 a b", "1 a b c", "1 a b c d")
	})
}

func TestNoStreamOfEditsStarvesACommit(t *testing.T) {
	for name, edit := range map[string]func(d *directory, n int){
		"renames": func(d *directory, n int) { d.replace("groups.yaml", groupsFile(n+2)) },
		"appends": func(d *directory, _ int) { d.append("groups.yaml", "# more\n") },
		"a file that comes and goes": func(d *directory, n int) {
			if n%2 == 0 {
				d.replace("x.yaml", portsFile("x"))
			} else {
				d.remove("x.yaml")
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			following(t, func(t *testing.T, d *directory) {
				d.remove("b.yaml")
				d.replace("c.yaml", portsFile("c"))
				for n := range 7 {
					edit(d, n)
					d.wait(200 * time.Millisecond)
				}
				if got := d.lastOffer(); !strings.Contains(got, " a c") {
					t.Errorf("after 1.4 s the policy is %q", got)
				}
			})
		})
	}
}

func TestAStreamOfDeletionsIsCommittedAsItGoes(t *testing.T) {
	following(t, func(t *testing.T, d *directory) {
		const count, step = 30, 200 * time.Millisecond
		name := func(n int) string { return fmt.Sprintf("v%02d", n) }
		for n := range count {
			d.replace(name(n)+".yaml", portsFile(name(n)))
		}
		d.wait(time.Second)
		for n := range count {
			d.remove(name(n) + ".yaml")
			d.wait(step)
			got := d.lastOffer()
			if n >= 3 && !strings.Contains(got, name(n-3)) || n >= 10 && strings.Contains(got, name(n-10)) {
				t.Fatalf("after %s went, the policy is %q", name(n), got)
			}
		}
		d.wait(2 * holdTime)
		if got := d.lastOffer(); got != "1 a b" {
			t.Errorf("in the end the policy is %q", got)
		}
	})
}

func TestAMomentaryStateUnfiltersNothingButALastingOneDoes(t *testing.T) {
	for name, test := range map[string]struct{ text, lasting string }{
		"port gone":         {"version: 1\nports: []", "1 a"},
		"no port security":  {strings.Replace(portsFile("b"), "}", ", port_security_enabled: false}", 1), "1 a"},
		"another interface": {strings.Replace(portsFile("b"), "interface: b", "interface: x", 1), "1 a x"},
		"found by MAC":      {strings.Replace(portsFile("b"), "interface: b,", "", 1), "1  a"},
	} {
		t.Run(name, func(t *testing.T) {
			following(t, func(_ *testing.T, d *directory) {
				for range 5 { // The moments do not add up.
					d.replace("b.yaml", test.text)
					d.reload <- syscall.SIGHUP
					d.wait(900 * time.Millisecond)
					d.replace("b.yaml", portsFile("b"))
					d.wait(10 * time.Millisecond)
				}
				d.wait(time.Second)
				d.expectOffers("1 a b")
				d.replace("b.yaml", test.text)
				d.wait(time.Second)
				d.expectOffers("1 a b", test.lasting)
			})
		})
	}
}

func TestAPortThatMovesBetweenFilesIsNeverMissing(t *testing.T) {
	following(t, func(_ *testing.T, d *directory) {
		d.replace("a.yaml", "version: 1\nports: []")
		d.wait(700 * time.Millisecond)
		d.replace("b.yaml", portsFile("a", "b", "c"))
		d.wait(0)
		d.expectOffers("1 a b", "1 a b c")
	})
}

func TestASlowRewriteUnfiltersNothing(t *testing.T) {
	following(t, func(_ *testing.T, d *directory) {
		names := strings.Fields("b c d e f g h i j")
		d.replace("b.yaml", portsFile(names...))
		d.wait(time.Second)
		d.replace("b.yaml", portsFile("b"))
		for _, name := range names[1:] {
			d.wait(600 * time.Millisecond)
			d.append("b.yaml", portLine(name))
		}
		d.wait(time.Second)
		d.expectOffers("1 a b", "1 a b c d e f g h i j")
	})
}

func TestAStartInTheMiddleOfACopyWaitsForItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDirectory(t)
		d.remove("b.yaml")
		d.follow()
		d.wait(500 * time.Millisecond)
		d.replace("b.yaml", portsFile("b"))
		d.wait(3 * time.Second)
		d.expectOffers("1 a b")
	})
}

func TestADamagedFileIsReportedAndUnfiltersNothing(t *testing.T) {
	for words, damage := range map[string]func(*directory){
		`b.yaml has no "ports" and may be cut short`: func(d *directory) { d.replace("b.yaml", "version: 1\nflood: filter\n") },
		"a version and nothing else":                 func(d *directory) { d.replace("b.yaml", "version: 1\n") },
		"ports has no value":                         func(d *directory) { d.replace("b.yaml", portsFile()) },
		"the file is empty":                          func(d *directory) { d.replace("b.yaml", "") },
		"b.yaml: no such file": func(d *directory) {
			d.remove("b.yaml")
			must(d.t, os.Symlink("nowhere", d.file("b.yaml")))
		},
		"still writing": func(d *directory) {
			writer, err := os.Create(d.file("b.yaml"))
			must(d.t, err)
			d.t.Cleanup(func() { must(d.t, writer.Close()) })
		},
	} {
		t.Run(words, func(t *testing.T) {
			following(t, func(_ *testing.T, d *directory) {
				damage(d)
				d.wait(10 * time.Second)
				d.expectFailure(words)
				d.replace("b.yaml", portsFile("b", "c"))
				d.wait(time.Second)
				d.expectOffers("1 a b", "1 a b c")
			})
		})
	}
}

func TestANewDanglingLinkIsReported(t *testing.T) {
	following(t, func(t *testing.T, d *directory) {
		must(t, os.Symlink("nowhere", d.file("c.yaml")))
		d.wait(time.Second)
		d.expectFailure("c.yaml: no such file")
	})
}

// A nudger is a Sink that edits its file after the first offer, and stops after the second.
type nudger struct {
	recorder
	edit, stop func()
}

func (n *nudger) Offer(p *policy.Policy) {
	n.recorder.Offer(p)
	if offers, _ := n.state(); len(offers) == 1 {
		n.edit()
	} else {
		n.stop()
	}
}

func TestFollowSeesAnEditOfARealFile(t *testing.T) {
	d := newDirectory(t)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	sink := &nudger{edit: func() { d.replace("groups.yaml", groupsFile(22)) }, stop: stop}
	Follow(ctx, nil, d.file("groups.yaml"), nil, sink)
	if got, _ := sink.state(); !slices.Equal(got, []string{"1 ", "22 "}) {
		t.Errorf("the offers are %q", got)
	}
}

func TestADirectoryThatIsNoLongerUsedIsNoLongerWatched(t *testing.T) {
	watcher, err := fsnotify.NewWatcher()
	must(t, err)
	defer watcher.Close()
	f := &follower{path: t.TempDir(), watcher: watcher}
	for range 5 {
		f.listPaths = []string{t.TempDir() + "/drop.txt"}
		f.watch()
	}
	want := []string{filepath.Dir(f.path), f.path, filepath.Dir(f.listPaths[0])}
	if got := slices.Sorted(slices.Values(watcher.WatchList())); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
