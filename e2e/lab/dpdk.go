package lab

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strconv"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"
)

// OnDPDK says that switches run on DPDK, and that each [VM] is plugged in by vhost-user.
var OnDPDK = os.Getenv("OVSFW_LAB") == "dpdk"

const dpdkForwarder = "/usr/lib/openvswitch-switch-dpdk/ovs-vswitchd-dpdk"

// NewDPDKSwitch starts a switch that needs neither huge pages nor a NIC. One thread polls its ports, on the last core.
func NewDPDKSwitch(t T) *Switch { return newSwitch(t, true) }

func (s *Switch) configureDPDK() {
	Must(s.T, os.Symlink(dpdkForwarder, s.Dir+"/ovs-vswitchd"))
	s.Env = append(s.Env, "RUNTIME_DIRECTORY="+s.Dir)
	command := []string{"ovs-vsctl", "--no-wait", "set", "Open_vSwitch", "."}
	for _, setting := range []string{
		"dpdk-init=true", "per-port-memory=true", fmt.Sprintf("pmd-cpu-mask=%#x", 1<<(runtime.NumCPU()-1)),
		`dpdk-extra="--no-huge --legacy-mem --no-shconf -m 2048 --no-pci --no-telemetry"`,
	} {
		command = append(command, "other_config:"+setting)
	}
	if OnDPDK { // The tests' switches share that core, and so sleep while they are idle. The key has changed its name.
		command = append(command, "other_config:pmd-maxsleep=500", "other_config:pmd-sleep-max=500")
	}
	s.Feed("", command...)
}

// guestSide returns a second switch, which plays QEMU: it joins each VM's tap to a virtio device.
func (s *Switch) guestSide() *Switch {
	if s.guests == nil {
		s.guests = NewDPDKSwitch(s.T)
		s.guests.Run("ovs-vsctl set Open_vSwitch . other_config:vlan-limit=2")
	}
	return s.guests
}

// plugByVhost connects the VM once its port is on the bridge, and returns when frames can cross.
func (vm *VM) plugByVhost(settings string) {
	s, guests := vm.on, vm.on.guestSide()
	s.addPort(vm.Name, vm.MAC, fmt.Sprintf("%s -- set Interface %s type=dpdkvhostuser", settings, vm.Name))
	guests.Run("ovs-vsctl --timeout=60 --may-exist add-port br-int %s -- add-port br-int virtio-%[1]s -- set Interface virtio-%[1]s type=dpdk "+
		`options:dpdk-devargs="net_virtio_user_%[1]s,path=%s/%[1]s,queue_size=1024" options:n_rxq_desc=1024 options:n_txq_desc=1024`, vm.Name, s.Dir)
	if fault := guests.Run("ovs-vsctl get Interface virtio-%s error", vm.Name); fault != "[]\n" {
		s.T.Fatalf("the virtio device: %s", fault)
	}
	guests.AddFlows("in_port=%d,actions=output:%d\nin_port=%[2]d,actions=output:%[1]d", guests.Number(vm.Name), guests.Number("virtio-"+vm.Name))
	guests.Settle()
	s.Run("ovs-vsctl --timeout=60 wait-until Interface %s link_state=up", vm.Name)
}

// Replay makes the VM's port a DPDK device that receives the packets as fast as the switch takes them, once or without end.
// What it is sent, it only counts.
func (vm *VM) Replay(packets []Packet, withoutEnd bool) {
	s := vm.on
	var capture bytes.Buffer
	writer := pcapgo.NewWriter(&capture)
	Must(s.T, writer.WriteFileHeader(1<<16-1, layers.LinkTypeEthernet))
	for _, p := range packets {
		frame := p.frames(make([]byte, 18))[0] // With UDP, that makes the least that Ethernet carries.
		Must(s.T, writer.WritePacket(gopacket.CaptureInfo{CaptureLength: len(frame), Length: len(frame)}, frame))
	}
	device := fmt.Sprintf("net_pcap_%d", lastToken.Add(1))
	device += ",rx_pcap=" + s.WriteFile(device, capture.String())
	if withoutEnd {
		device += ",infinite_rx=1"
	}
	s.Run(`ovs-vsctl --timeout=60 set Interface %s type=dpdk ofport_request=%d options:dpdk-devargs="%s"`, vm.Name, s.Number(vm.Name), device)
}

var sentByTheSwitch = regexp.MustCompile(`tx pkts=(\d+)`)

// Delivered returns how many packets the switch has sent to the VM's port.
func (vm *VM) Delivered() int {
	count, err := strconv.Atoi(sentByTheSwitch.FindStringSubmatch(vm.on.Run("ovs-ofctl dump-ports %s %s", vm.on.Bridge, vm.Name))[1])
	Must(vm.on.T, err)
	return count
}
