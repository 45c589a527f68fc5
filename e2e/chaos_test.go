package e2e

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/socket"
)

// chaos is a daemon under traffic, whose state directory is a small disk of its own.
type chaos struct {
	*host
	*rand.Rand
	tunnel  *lab.Tunnel
	process *lab.Process
	path    string
	edits   int
}

func (c *chaos) pause(most time.Duration) { time.Sleep(time.Duration(c.Int64N(int64(most)))) }

func (c *chaos) editPolicy() {
	c.edits++
	c.path = c.tunnel.Policy(c.edits)
}

func (c *chaos) kill() {
	c.process.Stop(syscall.SIGKILL)
	c.process = c.Start(c.command("daemon -f %s", c.path)...)
}

func (c *chaos) editAndKill() {
	c.editPolicy()
	c.pause(30 * time.Millisecond)
	c.kill()
}

// daemonFaults must lose and leak nothing.
func (c *chaos) daemonFaults() map[string]func() {
	return map[string]func(){
		"edit":                 c.editPolicy,
		"kill in an edit":      c.editAndKill,
		"kill while it starts": func() { c.kill(); c.editAndKill() },
		"corrupt the state": func() {
			c.process.Stop(syscall.SIGKILL)
			file := filepath.Join(c.StateDir(), "br-int.json")
			if data, err := os.ReadFile(file); err == nil && len(data) > 0 {
				data[c.IntN(len(data))] ^= 1
				lab.Must(c.t, os.WriteFile(file, data[:len(data)-c.IntN(2)*c.IntN(len(data))], 0o600))
			}
			c.editAndKill()
		},
		"fill the disk": func() {
			filler := filepath.Join(c.StateDir(), "filler")
			if os.WriteFile(filler, make([]byte, 2<<20), 0o600) == nil {
				c.t.Fatal("the disk is not full")
			}
			c.editAndKill()
			c.converge(c.path)
			lab.Must(c.t, os.Remove(filler))
		},
	}
}

func (c *chaos) switchFaults() map[string]func() {
	return map[string]func(){
		"re-plug": func() {
			c.tunnel.Node.Unplug()
			c.editPolicy()
			c.tunnel.Node.Plug(fmt.Sprint("tag=49 -- set Interface node ofport_request=", 10+c.IntN(5)))
		},
		"damage flows": func() {
			table := []int{60, 71, 72, 73, 81, 82, 178, 181}[c.IntN(8)]
			c.Run("ovs-ofctl "+[]string{"del-flows br-int table=%d", "mod-flows br-int table=%d,actions=drop"}[c.IntN(2)], table)
			c.AddFlows("table=82,priority=%d,udp,actions=NORMAL", 200+c.IntN(99))
		},
		"freeze the switch": func() {
			frozen := []*lab.Process{c.Forwarder, c.Database}[c.IntN(2)].Process
			lab.Must(c.t, frozen.Signal(syscall.SIGSTOP))
			c.editPolicy()
			if c.pause(300 * time.Millisecond); c.IntN(2) == 0 {
				c.editAndKill()
			}
			lab.Must(c.t, frozen.Signal(syscall.SIGCONT))
		},
	}
}

func (c *chaos) inflict(faults map[string]func(), counts map[string]int) {
	names := sortedKeys(faults)
	name := names[c.IntN(len(names))]
	faults[name]()
	c.converge(c.path)
	counts[name]++
}

// mountSmallDisk puts the state directory in 1 MiB of memory.
func (h *host) mountSmallDisk() { h.mountDisk("size=1m") }

func (h *host) mountDisk(options string) {
	lab.Must(h.t, os.Mkdir(h.StateDir(), 0o700))
	lab.Must(h.t, syscall.Mount("tmpfs", h.StateDir(), "tmpfs", 0, options+",mode=700"))
	h.t.Cleanup(func() { lab.Must(h.t, syscall.Unmount(h.StateDir(), syscall.MNT_DETACH)) })
}

// TestChaos takes turns: five daemon faults under counted traffic, then three of the switch.
func TestChaos(t *testing.T) {
	h := newHost(t)
	c := &chaos{host: h, Rand: rand.New(rand.NewPCG(5, uint64(scale("OVSFW_SEED", 1)))), tunnel: lab.NewTunnel(h.Switch)}
	c.mountSmallDisk()
	c.editPolicy()
	c.process = c.daemon("-f %s", c.path)
	c.converge(c.path)
	counts, sent, denied := map[string]int{}, 0, 0
	for range scale("OVSFW_FAULTS", 64) / 8 {
		traffic := c.tunnel.Start()
		for range 5 {
			c.inflict(c.daemonFaults(), counts)
		}
		tally := traffic.Stop()
		if sent, denied = sent+tally.Sent, denied+tally.Denied; tally.Sent == 0 || tally.LostIn+tally.LostOut+tally.Leaked > 0 {
			t.Fatalf("after %v: %+v", counts, tally)
		}
		traffic = c.tunnel.Start()
		for range 3 {
			c.inflict(c.switchFaults(), counts)
		}
		traffic.Halt()
		c.passes(c.tunnel.Peer, c.tunnel.Node, c.tunnel.In)
	}
	c.awaitHealth(true, "")
	t.Logf("%v; under daemon faults, %d allowed and %d denied packets", counts, sent, denied)
}

func TestResourcesStayFlatOverManyEdits(t *testing.T) {
	h := newHost(t)
	tunnel := lab.NewTunnel(h.Switch)
	h.mountSmallDisk() // Otherwise most of the time goes to fsync.
	n, path := 0, h.StateDir()+"/policy.yaml"
	write := func() {
		text := lab.TunnelPolicy(30*n+n/50%30, "node", tunnel.Node.Address, tunnel.Peer.Address) // Every 50th swaps the members.
		lab.Must(t, os.WriteFile(path+".new", []byte(text), 0o600))
		lab.Must(t, os.Rename(path+".new", path))
	}
	write()
	daemon := h.daemon("--metrics-address %s -f %s", lab.MetricsAddress, path)
	h.converge(path)
	// The least of several looks leaves out what a scrape or a sweep holds just then.
	usageAfter := func(edits int) map[string]float64 {
		usage := map[string]float64{}
		for i := range edits {
			n++
			h.edit(daemon, write)
			if i < edits-10 {
				continue
			}
			look := map[string]float64{"live heap": h.liveHeap()}
			for _, name := range []string{"go_goroutines", "process_open_fds", "process_resident_memory_bytes"} {
				look[name] = h.Metric(name)
			}
			for name, value := range look {
				usage[name] = min(value, cmp.Or(usage[name], value))
			}
		}
		return usage
	}
	before, after := usageAfter(500), usageAfter(scale("OVSFW_EDITS", 10_000))
	t.Logf("after 500 edits %v; after %d, %v", before, n, after)
	for name := range before {
		if after[name] > 1.25*before[name]+2 {
			t.Errorf("%s grew from %.0f to %.0f", name, before[name], after[name])
		}
	}
	h.awaitHealth(true, "")
	lab.Until(t, "no child process is left", func() bool {
		lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", daemon.Process.Pid))
		return len(lists) > 0 && h.Feed("", append([]string{"cat"}, lists...)...) == ""
	})
}

// liveHeap has the daemon collect its garbage, twice for what pools hold, and returns the bytes that remain.
func (h *host) liveHeap() (bytes float64) {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return socket.DialPrivate(ctx, h.StateDir()+"/br-int.sock")
	}
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: dial}}
	for range 2 {
		reply, err := client.Get("http://fwctl/debug/pprof/heap?gc=1&debug=1")
		lab.Must(h.t, err)
		profile, err := io.ReadAll(reply.Body)
		lab.Must(h.t, errors.Join(err, reply.Body.Close()))
		_, rest, _ := strings.Cut(string(profile), "# HeapAlloc = ")
		_, err = fmt.Sscan(rest, &bytes)
		lab.Must(h.t, err)
	}
	return bytes
}
