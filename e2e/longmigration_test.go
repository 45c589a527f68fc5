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

// The test is the source host, whose domain takes long to leave.
func TestConntrackEntriesOutlastALongMigration(t *testing.T) {
	source := newWorld(t)
	source.apply(spec{a: anyOut})
	asked := source.open(source.a, source.out, udp(source.a, source.out, 123))
	exported := source.fwctl("connections --export a")
	there := &host{source.AddBridge("br-two"), t}
	w := &world{host: there, a: there.Plug("a2", 1, "tag=5"), out: there.Plug("out2", 100, "tag=5")}
	w.apply(spec{a: anyOut})

	name, err := os.Hostname()
	lab.Must(t, err)
	box := migrate.Box{Dir: t.TempDir(), VM: idOfA, Host: name}
	lab.Must(t, box.Open())
	lab.Must(t, box.Write(fmt.Sprintf("ahead-%x", w.a.MAC[:]), func(out io.Writer) error { _, err := io.WriteString(out, exported); return err }))
	lab.Must(t, box.SendAhead())
	receiver := w.StartWith(func(c *exec.Cmd) {
		c.Env = append(c.Env, "FWCTL_TRANSIT_DIR="+box.Dir)
		c.Stdin = strings.NewReader(fmt.Sprintf("<domain><uuid>%s</uuid><devices><interface><mac address='%s'/><source bridge='br-two'/></interface></devices></domain>", idOfA, w.a.MAC))
	}, w.command("hook libvirt a receive")...)

	var before uint32
	lab.Until(t, "the entry gets more time", func() (isRenewed bool) {
		for _, c := range jsonOf[map[string][]report.Connection](w.host, "connections a")["connections"] {
			isRenewed, before = before > 0 && c.Expires > before, c.Expires
		}
		return isRenewed
	})
	w.passes(w.out, w.a, asked.Reply())

	// The VM runs, and the source is slow to say so. What has ended here must not come back.
	w.passes(w.a, w.out, asked)
	w.Run("ovs-appctl dpctl/flush-conntrack %s", w.zone("a"))
	time.Sleep(17 * time.Second)
	w.drops(w.out, w.a, asked.Reply())
	lab.Must(t, box.Send())
	equal(t, "the hook's exit status", receiver.Wait(), 0)
}
