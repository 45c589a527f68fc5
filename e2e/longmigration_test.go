package e2e

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/migrate"
	"github.com/ovsfw/ovsfw/firewall/report"
)

// beginLongMigration plays the source host, whose domain takes long to leave.
func (w *world) beginLongMigration(exported string) (end func()) {
	name, err := os.Hostname()
	lab.Must(w.t, err)
	box := migrate.Box{Dir: w.t.TempDir(), VM: idOfA, Host: name}
	lab.Must(w.t, box.Open())
	lab.Must(w.t, box.Write(fmt.Sprintf("ahead-%x", w.a.MAC[:]), func(out io.Writer) error { _, err := io.WriteString(out, exported); return err }))
	lab.Must(w.t, box.SendAhead())
	receiver := w.StartWith(func(c *exec.Cmd) {
		c.Env = append(c.Env, "FWCTL_TRANSIT_DIR="+box.Dir)
		c.Stdin = strings.NewReader(fmt.Sprintf("<domain><uuid>%s</uuid><devices><interface><mac address='%s'/><source bridge='br-two'/></interface></devices></domain>", idOfA, w.a.MAC))
	}, w.command("hook libvirt a receive")...)
	return func() {
		lab.Must(w.t, box.Send())
		equal(w.t, "the hook's exit status", receiver.Wait(), 0)
	}
}

func TestConntrackEntriesOutlastALongMigration(t *testing.T) {
	source := newWorld(t)
	source.apply(spec{a: anyOut})
	asked := source.open(source.a, source.out, udp(source.a, source.out, 123))
	entries := 1
	if lab.OnKernel { // In userspace, TCP is carried by a flow and not by an entry.
		source.open(source.a, source.out, tcp(source.a, source.out, 22))
		entries++
	}
	exported := source.fwctl("connections --export a")
	w := newDestination(source)
	w.apply(spec{a: anyOut})
	endMigration := w.beginLongMigration(exported)

	before, renewed := map[string]uint32{}, map[string]bool{}
	lab.Until(t, "each entry gets more time", func() bool {
		for _, c := range jsonOf[map[string][]report.Connection](w.host, "connections a")["connections"] {
			if before[c.Protocol] > 0 && c.Expires > before[c.Protocol] {
				renewed[c.Protocol] = true
			}
			before[c.Protocol] = c.Expires
		}
		return len(renewed) == entries
	})
	w.passes(w.out, w.a, asked.Reply())

	// The VM runs, and the source is slow to say so. What has ended here must not come back.
	w.passes(w.a, w.out, asked)
	w.Run("ovs-appctl dpctl/flush-conntrack %s", w.zone("a"))
	time.Sleep(17 * time.Second)
	w.drops(w.out, w.a, asked.Reply())
	endMigration()
}

func TestNamesOutlastALongMigration(t *testing.T) {
	source := newWorld(t)
	path := source.file(spec{top: namesTop, a: namesRules})
	source.daemon("-f %s --keep-names 1m", path)
	source.converge(path)
	source.awaitListening(true)
	resolver := newHandResolver(source)
	resolver.answer(resolver.ask(source.a, "10.0.0.53", "mirror.example.org"), "mirror.example.org. 1 A 192.0.2.8")
	exported := source.fwctl("connections --export a")
	w := newDestination(source)
	w.daemon("-f %s --keep-names 1m", path)
	w.converge(path)
	endMigration := w.beginLongMigration(exported)

	lab.Until(t, "the address has come", func() bool { return len(w.status().Resolved) == 1 })
	first := w.status().Resolved[0].Until
	lab.Until(t, "the address gets more time", func() bool { return w.status().Resolved[0].Until.After(first) })
	w.passes(w.a, w.out, towards(udp(w.a, w.out, 7), "192.0.2.8"))
	endMigration()
}
