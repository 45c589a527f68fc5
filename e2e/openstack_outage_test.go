package e2e

import (
	"fmt"
	"maps"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

const impatientNeutron = `[DEFAULT]
agent_down_time = 15
[agent]
report_interval = 2
[ovs]
of_connect_timeout = 10`

// An outage is a cloud whose firewall loses its process: the agent under the stock driver, and else the daemon.
type outage struct {
	*cloud
	units *lab.Units
	// latePort is for a VM that boots meanwhile, and clientPort is b's.
	latePort, clientPort string
	late                 *lab.VM
}

// TestOpenStackWithoutItsFirewall takes the stock driver and both modes through the same bad day.
func TestOpenStackWithoutItsFirewall(t *testing.T) {
	t.Parallel()
	o := &outage{cloud: newCloud(t, impatientNeutron)}
	defer o.logOnFailure()
	o.units = o.Install(fwctl)
	o.awaitAgent(true) // A port is bound only then.
	o.a, _ = o.Boot("a", 1, o.servers)
	o.b, o.clientPort = o.Boot("b", 2, o.clients)
	o.latePort, o.late = o.CreatePort("late", 30, o.servers), o.NewVM("late", lab.Numbered(30))
	o.plugBystanders()
	o.plugACrowd()

	stock := o.liveThroughIt()
	t.Logf("leaks under the stock driver: %v", stock)
	for _, mode := range []struct{ driver, source string }{
		{"ovsfw", "--driver-socket " + o.DriverSocket}, {"noop", "--os-cloud lab --poll-interval 1s"},
	} {
		o.takeOverAndDie(mode.driver, mode.source)
		o.followsMembersOfBothFamilies()
		leaks := o.liveThroughIt()
		t.Logf("leaks with %s: %v", mode.source, leaks)
		for moment := range maps.Keys(stock) {
			if leaks[moment] > stock[moment] {
				t.Errorf("with %s, %s: %d packets leaked, and %d under the stock driver", mode.source, moment, leaks[moment], stock[moment])
			}
		}
		if mode.driver == "ovsfw" {
			o.goBack()
		}
	}
}

func (o *outage) awaitAgent(alive bool) {
	o.t.Helper()
	lab.UntilCloud(o.t, fmt.Sprint("Neutron shows the agent with alive=", alive), func() bool { return o.AgentIsAlive() == alive })
}

func (o *outage) awaitService(what string, from, to *lab.VM, p lab.Packet) {
	o.t.Helper()
	stream := from.Stream(to, p)
	defer stream.Halt()
	lab.UntilCloud(o.t, what, func() bool { return stream.Arrived() > 0 })
}

func (o *outage) awaitSilence(what string, from, to *lab.VM, p lab.Packet) {
	o.t.Helper()
	lab.UntilCloud(o.t, what, func() bool { return copies(from, to, p) == 0 })
}

// copies sends a packet ten times, and counts what arrives.
func copies(from, to *lab.VM, p lab.Packet) (count int) {
	for range 10 {
		token := from.Send(p)
		lab.Drain()
		count += to.Copies(token)
	}
	return count
}

// liveThroughIt returns how many denied packets have arrived at each moment.
func (o *outage) liveThroughIt() map[string]int {
	t, leaks := o.t, map[string]int{}
	during := func(moment string, work func()) {
		t.Log(moment)
		denied := o.b.Flood(o.a, udp(o.b, o.a, 23))
		work()
		denied.Halt()
		leaks[moment] += denied.Arrived()
	}
	rule := o.allow(`"protocol": "udp", "port_range_min": 53, "port_range_max": 53`)
	o.awaitService("the rule is followed", o.b, o.a, udp(o.b, o.a, 53))
	leaks["a frame to an unknown MAC"] = copies(o.b, o.unfiltered, lab.Between(o.b.Address, lab.Numbered(99), policy.UDP, 40000, 53))

	during("a rule is deleted", func() {
		if o.process == nil {
			o.StopService("agent")
		} else {
			o.process.Stop(syscall.SIGKILL)
			contains(t, fmt.Sprint(o.status().Problems), "no daemon runs")
		}
		o.Call("DELETE", "security_group_rule", rule, "")
		o.awaitAgent(false)
	})
	late := o.late
	during("a VM boots", func() {
		late.Plug(lab.AsPort("late", o.latePort))
		o.letTheAgentTry()
		leaks["a VM boots"] = copies(o.b, late, udp(o.b, late, 23)) + copies(o.b, late, flooded(udp(o.b, late, 23)))
	})
	during("the switch restarts", func() {
		o.RestartSwitch(o.units)
		o.letTheAgentTry()
	})
	during("the host reboots", func() {
		o.StopService("agent")
		o.RestartSwitch(o.units)
		o.LaunchService("agent")
		if o.process != nil {
			o.letTheAgentTry()
			o.letTheAgentTry()
			o.process = o.daemon("%s", o.source)
		}
		o.awaitAgent(true)
		o.awaitService("the VM that booted is served", o.b, late, ipip(o.b, late))
		o.awaitService("the others are", o.b, o.a, ipip(o.b, o.a))
		o.awaitSilence("the deleted rule is gone", o.b, o.a, udp(o.b, o.a, 53))
	})
	late.Unplug()
	lab.UntilCloud(t, "that VM is gone", func() bool { return !o.Active(o.latePort) })
	if o.process != nil {
		o.awaitHealth(true, "")
	}
	return leaks
}

// letTheAgentTry is some rounds of its loop. An agent that is rightly held up gives no sign to wait for.
func (o *outage) letTheAgentTry() { time.Sleep(6 * time.Second) }

// plugACrowd adds ports that name the clients in IPv4 alone. The agent asks about 20 ports at a time.
func (o *outage) plugACrowd() {
	crowd := o.Create("security_group", `"name": "crowd"`)
	o.Create("security_group_rule", `"direction": "ingress", "security_group_id": %q, "remote_group_id": %q`, crowd, o.clients)
	o.allow(`"ethertype": "IPv6", "protocol": "udp", "remote_group_id": %q`, o.clients)
	o.Call("PUT", "port", o.clientPort, `"allowed_address_pairs": [{"ip_address": %q}]`, o.b.IPv6)
	var id string
	for n := byte(40); n < 40+29; n++ {
		name := fmt.Sprint("crowd", n)
		o.awaitAgent(true)
		id = o.CreatePort(name, n, crowd)
		o.Plug(name, n, lab.AsPort(name, id))
	}
	lab.UntilCloud(o.t, "the crowd is active", func() bool { return o.Active(id) })
}

func (o *outage) followsMembersOfBothFamilies() {
	others := o.Create("security_group", `"name": "others"`)
	o.awaitService("a member passes in IPv6", o.b, o.a, udp6(o.b, o.a, 53))
	o.Call("PUT", "port", o.clientPort, `"security_groups": [%q]`, others)
	o.awaitSilence("one that has left does not", o.b, o.a, udp6(o.b, o.a, 53))
	o.Call("PUT", "port", o.clientPort, `"security_groups": [%q]`, o.clients)
	o.awaitService("one that has joined does", o.b, o.a, udp6(o.b, o.a, 53))
}

// diesAfterItsBundle is an ovs-ofctl that kills the daemon once the pipeline is in.
const diesAfterItsBundle = `#!/bin/sh
/usr/bin/ovs-ofctl "$@" || exit
case "$*" in *--bundle*) /usr/bin/ovs-ofctl dump-flows br-int table=170 | grep -q cookie && kill -9 $PPID ;; esac
exit 0
`

// takeOverAndDie kills the daemon before its proof, which then fails. The next start must go back.
func (o *outage) takeOverAndDie(driver, source string) {
	o.t.Log("takeover with ", source)
	hasStockFlows := func() bool { return strings.Contains(strings.Join(o.Flows(), ""), "NXM_NX_REG6[0..15]") }
	o.AwaitIdleAgent() // The stock driver leaks while it rewrites a port's flows, as it does again soon after its start.
	denied := o.b.Flood(o.a, udp(o.b, o.a, 23))
	o.units.StopHelpers()
	o.StopService("agent")
	o.UseDriver(driver)
	killer := o.Dir + "/killer"
	lab.Must(o.t, os.MkdirAll(killer, 0o700))
	o.Feed(diesAfterItsBundle, "install", "/dev/stdin", killer+"/ovs-ofctl")
	doomed := o.Start(append([]string{"env", "PATH=" + killer + ":" + os.Getenv("PATH")}, o.command("daemon %s", source)...)...)
	if driver == "ovsfw" {
		o.LaunchService("agent")
	}
	lab.UntilCloud(o.t, "the bundle is in", func() bool { return !hasStockFlows() })
	doomed.Wait()

	o.AddFlows("cookie=9,table=0,priority=999,in_port=%d,actions=drop", o.Number("hosts-own"))
	o.source, o.process = source, o.daemon("%s", source)
	lab.UntilCloud(o.t, "the stock driver's flows are back", hasStockFlows)
	o.awaitHealth(false, "packets from hosts-own no longer reached")

	o.Run("ovs-ofctl del-flows br-int cookie=9/-1")
	o.process.Stop(syscall.SIGTERM)
	o.process = o.daemon("%s", source)
	lab.UntilCloud(o.t, "the bridge is taken over", func() bool { return !hasStockFlows() })
	o.StopService("agent")
	o.StartService("agent")
	o.awaitHealth(true, "")
	o.units.StartHelpers()
	denied.Halt()
	equal(o.t, "packets that leaked in the takeover, from "+denied.FirstArrival().Format(time.StampMilli), denied.Arrived(), 0)
}
