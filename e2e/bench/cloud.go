package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

type cloudBench struct {
	*lab.OpenStack
	t           *lab.Program
	a, b        *lab.VM
	group, idle string
	port        uint16
	daemon      *lab.Process
}

func (c *cloudBench) addRule(group string) (id string) {
	c.port++
	return c.Create("security_group_rule", `"direction": "ingress", "security_group_id": %q, "protocol": "udp", "port_range_min": %d, "port_range_max": %[2]d`, group, c.port)
}

func (c *cloudBench) latency(name string) (fromPost sample) {
	var fromReply sample
	for range 15 {
		time.Sleep(time.Second + rand.N(2*time.Second)) // Out of step with every poll.
		var id string
		var post time.Duration
		took := untilPasses(c.t, c.b, c.a, lab.Between(c.b.Address, c.a.Address, policy.UDP, 40000, c.port+1), func() {
			post = timed(func() { id = c.addRule(c.group) })
		})
		fromPost.add(took)
		fromReply.add(took - post)
		c.Call("DELETE", "security_group_rule", id, "")
	}
	row(name, fromPost, fromReply)
	return fromPost
}

func (c *cloudBench) start(flags string) {
	if c.daemon != nil {
		c.daemon.Stop(syscall.SIGTERM)
	}
	c.daemon = c.Host.Start(append([]string{*fwctl, "daemon", "--metrics-address", lab.MetricsAddress}, strings.Fields(flags)...)...)
	time.Sleep(3 * time.Second)
}

func (c *cloudBench) requests() float64 { return c.Host.Metric("ovsfw_neutron_requests_total") }

// load returns the requests a minute: idle, and with a change every 5 s to a group that this host
// uses, and to one that it does not.
func (c *cloudBench) load(name string, idle time.Duration) []any {
	rate := func(period time.Duration, group string) string {
		before := c.requests()
		took := timed(func() {
			for start := time.Now(); time.Since(start) < period; time.Sleep(5 * time.Second) {
				if group != "" {
					c.addRule(group)
				}
			}
		})
		return fmt.Sprintf("%.0f", (c.requests()-before)/took.Minutes())
	}
	return []any{name, rate(idle, ""), rate(time.Minute, c.idle), rate(time.Minute, c.group)}
}

func cloud(t *lab.Program) {
	c := &cloudBench{OpenStack: lab.NewOpenStack(t, "openvswitch"), t: t, port: 1000}
	c.group, c.idle = c.Create("security_group", `"name": "used"`), c.Create("security_group", `"name": "unused"`)
	c.Create("security_group_rule", `"direction": "ingress", "security_group_id": %q, "protocol": "tcp", "remote_group_id": %[1]q`, c.group)
	c.a, _ = c.Boot("a", 1, c.group)
	c.b, _ = c.Boot("b", 2, c.group)
	switchTo := func(driver, flags string) {
		c.StopService("agent")
		c.start(flags)
		c.UseDriver(driver)
		c.StartService("agent")
	}
	header("To the first allowed packet", "From sending the POST, ms", "From its reply, ms")
	stock := c.latency("Neutron's driver")
	switchTo("ovsfw", "--driver-socket "+c.DriverSocket)
	c.latency("Driver mode")
	switchTo("noop", "--os-cloud lab")
	c.latency("Watcher, polling")
	c.start("--os-cloud lab --transport-url-file " + c.Config)
	bus := c.latency("Watcher with the bus")
	row("With the bus / Neutron's driver", fmt.Sprintf("%.2f", bus.median()/stock.median()), "")

	fmt.Println()
	header("API requests a minute", "Idle", "12 changes a minute elsewhere", "12 changes a minute here")
	row(c.load("Watcher with the bus", 3*time.Minute)...)
	c.start("--os-cloud lab")
	row(c.load("Watcher, polling", time.Minute)...)
}
