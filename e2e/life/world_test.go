package life

import (
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
)

const etcdURL = "http://127.0.0.1:2379"

// A world is one host as the package leaves it, with its guests and the network outside.
type world struct {
	*lab.Units
	model
	daemon    *lab.Process
	etcd      *lab.Process
	stations  [stations]*lab.Guest
	streams   []*stream
	learners  *learners
	browsing  *browsing
	listeners map[socketAt]*net.UDPConn
	born      time.Time
	// editions and plugs count what has been made, so that each has a new name.
	editions, plugs int
	// mayHaveForgotten is set by an event after which a guest may have to open its connections again.
	mayHaveForgotten bool
}

func newWorld(t lab.T, fwctl string) *world {
	s := lab.NewSwitch(t)
	s.Run("ovs-vsctl --timeout=60 del-fail-mode br-int")
	lab.Must(t, os.Mkdir(s.StateDir(), 0o700))
	lab.Must(t, syscall.Mount("tmpfs", s.StateDir(), "tmpfs", 0, "size=1m,mode=700"))
	t.Cleanup(func() { _ = syscall.Unmount(s.StateDir(), syscall.MNT_DETACH) })
	w := &world{Units: s.Install(fwctl), born: time.Now(), mayHaveForgotten: true}
	w.plugStations()
	w.plugLearners()
	w.plugBrowser()
	w.startStreams()
	w.write(w.nextEdition())
	w.WriteFile("drop.txt", w.list())
	w.inForce = w.written
	w.startDaemon()
	w.check()
	w.startThief()
	return w
}

// plugStations pins every neighbour, so that packets are also sent while ARP would fail.
func (w *world) plugStations() {
	for n := range w.stations {
		address := guestAddress(n)
		if n == outside {
			address.IP = friend
		}
		w.stations[n] = w.PlugGuestAt(guestName(n), address, "tag=5")
	}
	w.Run("ovs-vsctl clear Interface %s external_ids", guestName(outside))
	w.stations[outside].Run("ip address add %s/16 dev eth0", suspect)
	w.stations[0].Run("ip address add %s/16 dev eth0", forgedAddress)
	for n := range w.stations {
		w.pinNeighbours(n)
	}
}

func (w *world) pinNeighbours(n int) {
	var commands string
	for _, other := range w.stations {
		commands += fmt.Sprintf("neighbour replace %s lladdr %s dev eth0\n", other.IP, other.MAC)
	}
	w.stations[n].Feed(commands, "ip", "-batch", "-")
}

func (w *world) policyPath() string { return w.Dir + "/policy.yaml" }
func (w *world) logPath() string    { return w.Dir + "/packets.log" }

// nextEdition returns a copy of what is written, under a new number.
func (w *world) nextEdition() *edition {
	next := &edition{}
	if w.written != nil {
		next.open = w.written.open
	}
	w.editions++
	next.number = w.editions
	if !w.inFleet {
		next.before = w.inForce
	}
	return next
}

func (w *world) write(e *edition) {
	w.written = e
	w.WriteFile("policy.yaml", e.text(guests))
}

// fwctl runs a command, and returns all that it says.
func (w *world) fwctl(format string, args ...any) (output string, status int) {
	stdout, stderr, status := w.Try("", append([]string{w.Dir + "/bin/fwctl"}, strings.Fields(fmt.Sprintf(format, args...))...)...)
	return stdout + stderr, status
}

// order runs a command that changes the policy. On a full disk it may say that it could not store it.
func (w *world) order(format string, args ...any) {
	output, status := w.fwctl(format, args...)
	if status != 0 && (!w.diskIsFull || !strings.Contains(output, "the new flows are in")) {
		w.T.Fatalf("fwctl %s: status %d: %s", fmt.Sprintf(format, args...), status, output)
	}
}

// publishing returns the command by which the file comes into force, or "" if the daemon follows it.
func (w *world) publishing() string {
	switch {
	case w.inFleet:
		return "fleet push -f " + w.policyPath() + " --etcd " + etcdURL
	case !w.daemonRuns:
		return "apply -f " + w.policyPath()
	}
	return ""
}

func (w *world) publish() {
	if command := w.publishing(); command != "" {
		w.order("%s", command)
	}
}

func (w *world) startDaemon() {
	source := "-f " + w.policyPath()
	if w.inFleet {
		source = "--host-id hv1 --etcd " + etcdURL
	}
	w.daemon, w.daemonRuns = w.StartDaemon(source+" --log-file "+w.logPath()), true
}

func (w *world) stopDaemon(signal syscall.Signal) {
	w.daemon.Stop(signal)
	w.daemonRuns = false
}

func (w *world) startEtcd() {
	if w.etcd == nil {
		w.etcd = w.Start("etcd", "--data-dir", w.Dir+"/etcd", "--listen-client-urls", etcdURL, "--advertise-client-urls", etcdURL,
			"--listen-peer-urls", "http://127.0.0.1:2380")
		lab.Until(w.T, "etcd serves", func() bool { return w.etcd.Stderr.Count("ready to serve client requests") > 0 })
	}
}
