package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/fleet"
)

// A farm is a fleet of three hosts, hv1 to hv3, with the VMs a, b and c, one on each.
type farm struct {
	*lab.Fleet
	t       *testing.T
	hv      []*host
	daemons []*lab.Process
	a, b, c *lab.VM
}

func newFarm(t *testing.T) *farm {
	t.Parallel()
	f := farmOn(t, lab.NewFleet(t))
	for n := range f.hv {
		f.startDaemon(n)
	}
	f.awaitStates("unhealthy unhealthy unhealthy") // They have no policy yet.
	f.push(fleetPolicy{}, "--wait")
	return f
}

func farmOn(t *testing.T, cluster *lab.Fleet) *farm {
	f := &farm{Fleet: cluster, t: t, daemons: make([]*lab.Process, 3)}
	for range 3 {
		f.hv = append(f.hv, &host{f.AddHost().Switch, t})
	}
	f.a, f.b, f.c = f.hv[0].Plug("a", 1, "tag=5"), f.hv[1].Plug("b", 2, "tag=5"), f.hv[2].Plug("c", 3, "tag=5")
	return f
}

func (f *farm) startDaemon(n int) {
	f.daemons[n] = f.hv[n].daemon("--etcd %s --host-id hv%d", f.URLs(), n+1)
}

// A fleetPolicy has a, b and c in one group, whose members may reach each other at UDP port 53.
type fleetPolicy struct {
	// open is another UDP port that they may reach.
	open int
	// rules are more of the group's, ports more lines of ports, and top more top-level lines.
	rules, ports, top string
}

func fleetPort(name string, n byte) string {
	address := lab.Numbered(n)
	return fmt.Sprintf("  - {name: %s, mac_address: %q, fixed_ips: [%s, %q], security_groups: [all]}\n", name, address.MAC, address.IP, address.IPv6)
}

func (p fleetPolicy) String() string {
	rule := fmt.Sprintf("{direction: ingress, ethertype: both, protocol: udp, ports: [53, %d], remote_group: all},", max(p.open, 54))
	return fmt.Sprintf("version: 1\n%s\nsecurity_groups: [{name: all, rules: [%s]}]\nports:\n", p.top, anyOut+rule+p.rules) +
		fleetPort("a", 1) + fleetPort("b", 2) + fleetPort("c", 3) + p.ports
}

// admin returns a command of the admin's, who has no switch.
func (f *farm) admin(words string, args ...any) []string {
	return slices.Concat([]string{fwctl}, strings.Fields(fmt.Sprintf(words, args...)), []string{"--etcd", f.URLs()})
}

func (f *farm) file(content any) string {
	file, err := os.CreateTemp(f.Dir, "*.yaml")
	lab.Must(f.t, err)
	_, err = fmt.Fprint(file, content)
	lab.Must(f.t, err)
	lab.Must(f.t, file.Close())
	return filepath.Clean(file.Name())
}

func (f *farm) push(content any, flags string) string {
	f.t.Helper()
	return f.Feed("", f.admin("fleet push -f %s %s", f.file(content), flags)...)
}

// says runs a command of the admin's, and wants the exit status and the words.
func (f *farm) says(status int, command []string, words ...string) {
	f.t.Helper()
	stdout, stderr, got := f.Try("", command...)
	equal(f.t, fmt.Sprintf("the status of %v, which says %.2000s", command[1:], stderr), got, status)
	contains(f.t, stdout+stderr, words...)
}

func (f *farm) awaitStatus(what string, holds func(fleet.Status) bool) (status fleet.Status) {
	f.t.Helper()
	lab.Eventually(f.t, what, func() error {
		stdout, stderr, _ := f.Try("", f.admin("fleet status --output json")...)
		status = fleet.Status{}
		if json.Unmarshal([]byte(stdout), &status) != nil || !holds(status) {
			return fmt.Errorf("%.5000s%s", stdout, stderr)
		}
		return nil
	})
	return status
}

const allOK = "ok ok ok"

func (f *farm) awaitStates(states string) fleet.Status {
	f.t.Helper()
	return f.awaitStatus("the hosts are "+states, func(status fleet.Status) bool {
		var have []string
		for _, h := range status.Hosts {
			have = append(have, h.State)
		}
		return strings.Join(have, " ") == states
	})
}

func (f *farm) awaitWarning(words string) {
	f.t.Helper()
	f.awaitStatus("the fleet warns of "+words, func(s fleet.Status) bool { return strings.Contains(fmt.Sprint(s.Warnings), words) })
}

// ring returns the pairs of VMs, in which each sends and receives once.
func (f *farm) ring() [][2]*lab.VM { return [][2]*lab.VM{{f.a, f.b}, {f.b, f.c}, {f.c, f.a}} }

// opens wants a UDP port open or shut at every VM, at this moment.
func (f *farm) opens(port uint16, open bool) {
	f.t.Helper()
	for _, pair := range f.ring() {
		if open {
			f.hv[0].passes(pair[0], pair[1], udp(pair[0], pair[1], port))
		} else {
			f.hv[0].drops(pair[0], pair[1], udp(pair[0], pair[1], port))
		}
	}
}

// A promise is streams that must lose nothing, and streams of which nothing may arrive.
type promise struct {
	t               *testing.T
	allowed, denied []*lab.Stream
}

// traffic sends to port 53, which every policy here allows, and to 23, which none does.
func (f *farm) traffic(pairs ...[2]*lab.VM) *promise {
	p := &promise{t: f.t}
	for _, pair := range pairs {
		from, to := pair[0], pair[1]
		p.allowed = append(p.allowed, from.Stream(to, udp(from, to, 53)))
		p.denied = append(p.denied, from.Stream(to, udp(from, to, 23)))
	}
	return p
}

func (p *promise) kept() {
	p.t.Helper()
	for _, stream := range slices.Concat(p.allowed, p.denied) {
		stream.Halt()
	}
	for n, stream := range p.allowed {
		if sent, arrived := stream.Stop(); sent == 0 || arrived != sent {
			p.t.Errorf("allowed stream %d: %d of %d packets arrived", n, arrived, sent)
		}
	}
	for n, stream := range p.denied {
		if sent, arrived := stream.Stop(); sent == 0 || arrived != 0 {
			p.t.Errorf("denied stream %d: %d of %d packets arrived", n, arrived, sent)
		}
	}
}

// await waits until a packet passes, or until it no longer does.
func (f *farm) await(passes bool, from, to *lab.VM, p lab.Packet) {
	f.t.Helper()
	lab.Until(f.t, fmt.Sprintf("passes=%v: %s", passes, describe(p)), func() bool {
		token := from.Send(p)
		for range 8 {
			if lab.Drain(); to.Copies(token) > 0 {
				return passes
			}
		}
		return !passes
	})
}
