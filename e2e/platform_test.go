package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Proxmox tells the switch no MAC, so all of this port is heard.
func TestTheStarterKeepsRunningVMsAtTheirAddresses(t *testing.T) {
	h := newHost(t)
	a, b, out := h.Plug("a", 1, ""), h.NewVM("tap100i0", lab.Numbered(2)), h.NewVM("eth0", lab.Numbered(100))
	h.Run("ovs-vsctl add-port br-int tap100i0")
	h.AddFlows("priority=0,actions=normal")
	streams := []*lab.Stream{a.Stream(b, tcp(b, a, 443).Reply()), b.Stream(a, udp(b, a, 53))}
	var starter string
	lab.Until(t, "both VMs are heard", func() bool {
		starter = h.fwctl("export --listen 300ms")
		return strings.Contains(starter, "10.0.0.1") && strings.Contains(starter, "10.0.0.2")
	})
	for _, stream := range streams {
		stream.Stop()
	}
	contains(t, starter, "a answers clients now", "protocol: tcp, ports: 443")
	contains(t, starter, "fixed_ips: [10.0.0.1]", "fixed_ips: [10.0.0.2]") // What a VM receives is not its own.
	h.Run("ovs-vsctl add-port br-int eth0")
	h.apply(starter)
	h.open(a, b, tcp(a, b, 22))
	h.open(b, out, tcp(b, out, 22))
	h.drops(out, b, tcp(out, b, 22))
}

// The flows have the shapes that XCP-ng gives a locked VIF, and OpenNebula every NIC.
func TestStatusNamesThePlatformsOwnFlows(t *testing.T) {
	for platform, shape := range map[string]struct{ name, flows, named, mend string }{
		"xcp-ng": {"vif3.0", "cookie=1,priority=6000,in_port=%[1]d,ip,nw_src=192.0.2.10,actions=normal\n" +
			"cookie=1,priority=4000,in_port=%[1]d,actions=drop", "priority=6000", "cookie=1/-1"},
		"opennebula": {"one-7-0", "priority=100,in_port=%[1]d,actions=note:00.00.00.07.00.00,resubmit(,10)\n" +
			"table=10,priority=100,in_port=%[1]d,actions=resubmit(,20)\ntable=20,priority=100,in_port=%[1]d,actions=normal",
			"table=20,priority=100", "table=0,in_port=one-7-0"},
	} {
		t.Run(platform, func(t *testing.T) {
			h, path := newHost(t), lab.Source(t, "packaging/examples/"+platform+".yaml")
			port := loadPolicy(t, path).Ports[0]
			out, vm := h.Plug("out", 100, ""), h.NewVM(shape.name, lab.Address{MAC: port.MAC, IP: port.FixedIPs[0]})
			vm.Plug("-- set Interface " + shape.name + " external_ids:xs-vif-uuid=6f1c2b0e-53a7-4c58-9d0a-1b2c3d4e5f60")
			h.daemon("-f %s", path)
			h.awaitHealth(true, "")
			h.AddFlows(shape.flows, h.Number(shape.name))
			h.awaitHealth(false, shape.named)
			h.Run("ovs-ofctl del-flows br-int %s", shape.mend)
			h.awaitHealth(true, "")
			h.converge(path)
			h.open(out, vm, tcp(out, vm, 443))
			h.drops(out, vm, tcp(out, vm, 22))
		})
	}
}

// Proxmox itself is not here: the test moves the VM's file, and stands in for ssh and logger.
func TestProxmoxsHookScriptFetchesTheConnections(t *testing.T) {
	source := newWorld(t)
	h := &host{lab.NewSwitch(t), t}
	a, out := h.Plug("a", 1, "tag=5"), h.Plug("out", 100, "tag=5")
	source.apply(spec{a: anyOut})
	h.apply(spec{a: anyOut})
	flow := source.open(source.a, source.out, packet(source.a, source.out, policy.UDP, 40000, 40001))
	h.drops(out, a, flow.Reply())

	bin := lab.TempDir(t)
	for name, script := range map[string]string{
		"ssh": fmt.Sprintf(`case "$*" in *" UserKnownHostsFile="*"/pve1/ssh_known_hosts "*" HostKeyAlias=pve1 root@192.0.2.11 "*) shift 10 ;; *) exit 255 ;; esac
			exec env %s "$@"`, strings.Join(source.Env, " ")),
		"fwctl":  "exec " + fwctl + ` "$@"`,
		"logger": "cat >" + bin + "/draft; mv " + bin + "/draft " + bin + "/log",
	} {
		h.Feed("#!/bin/sh\n"+script+"\n", "install", "/dev/stdin", bin+"/"+name)
	}
	h.Run("mkdir -p %s/pve1 %[1]s/pve2/qemu-server", bin)
	h.Run("touch %s/pve1/ssh_known_hosts", bin)
	members := h.WriteFile("members", `{"nodelist": {
  "pve1": { "id": 1, "online": 1, "ip": "192.0.2.11"},
  "pve2": { "id": 2, "online": 1, "ip": "192.0.2.12"}
}}`)
	h.Run("env PATH=%s:%s PVE_MIGRATED_FROM=pve1 PVE_NODE_DIR=%[1]s/pve2 PVE_MEMBERS=%[3]s %s 100 post-start",
		bin, os.Getenv("PATH"), members, lab.Source(t, "packaging/examples/proxmox-hookscript.sh"))
	config := fmt.Sprintf("memory: 512\nnet0: virtio=%s,bridge=vmbr0\n\n[snapshot]\nnet1: virtio=02:00:00:00:00:09\n", strings.ToUpper(a.MAC.String()))
	lab.Must(t, os.Rename(h.WriteFile("100.conf", config), bin+"/pve2/qemu-server/100.conf"))
	var log []byte
	lab.Eventually(t, "the script has ended", func() (err error) { log, err = os.ReadFile(bin + "/log"); return err })
	equal(t, "lines in "+string(log), strings.Count(string(log), "\n"), 1)
	h.passes(out, a, flow.Reply())
}

func TestWatchGoesOnWhateverChanges(t *testing.T) {
	w := newWorld(t)
	path := w.file(spec{})
	w.daemon("-f %s", path)
	w.converge(path)
	one, all := w.Start(w.command("watch a --rate 1000")...), w.Start(w.command("watch --rate 1000")...)
	port := uint16(1000)
	logs := func(watcher *lab.Process, to *lab.VM) {
		t.Helper()
		port++
		lab.Until(t, "a drop at "+to.Name+" is logged", func() bool {
			w.out.Send(udp(w.out, to, port))
			return watcher.Stdout.Count(fmt.Sprintf("%s ingress no_rule: udp 10.0.0.100:40000 > %s:%d", to.Name, to.IP, port)) > 0
		})
	}
	logs(one, w.a)
	logs(all, w.b)

	w.a.Unplug()
	w.a.Plug("tag=5 -- set Interface a ofport_request=77")
	logs(one, w.a)
	c := w.Plug("c", 3, "tag=5")
	w.file(spec{}.String() + portLine("c", 3, "security_groups: []"))
	logs(all, c)

	equal(t, "exit status", all.Stop(syscall.SIGINT), 0)
	contains(t, w.Run("ovs-ofctl -O OpenFlow14 dump-flows br-int cookie=0x6677/-1"), "reg5=0x4d")
	w.RestartForwarder()
	logs(one, w.a)
	equal(t, "exit status", one.Stop(syscall.SIGINT), 0)
	equal(t, "the last leaves a flow", strings.Contains(w.Run("ovs-ofctl dump-flows br-int"), "cookie=0x6677,"), false)
}
