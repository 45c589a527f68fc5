package lab

import (
	"bufio"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"time"
)

// Domain is a real guest under libvirt. QEMU emulates its processor.
type Domain struct {
	Name string
	// On is the host where it runs.
	On       *Hypervisor
	commands int
}

const domainXML = `<domain type='qemu'>
  <name>%[1]s</name>
  <memory unit='MiB'>192</memory>
  <os>
    <type arch='x86_64' machine='pc'>hvm</type>
    <kernel>/srv/shared/vmlinuz</kernel>
    <initrd>/srv/shared/initrd.img</initrd>
    <cmdline>console=ttyS0 quiet loglevel=0 mitigations=off cryptomgr.notests no_timer_check</cmdline>
  </os>
  <features><acpi/></features>
  <devices>
    <disk type='file'><driver name='qemu' type='raw'/><source file='/srv/shared/%[1]s.img'/><target dev='vda'/></disk>
    <serial type='unix'><source mode='bind' path='/run/%[1]s.serial'/></serial>
    <controller type='usb' model='none'/>
    <memballoon model='none'/>
    %[2]s
  </devices>
</domain>`

// nicXML has no offloads, because the userspace datapath would see unfinished packets.
const nicXML = `<interface type='bridge'>
  <mac address='%s'/><source bridge='br0'/><virtualport type='openvswitch'/><model type='virtio'/><rom enabled='no'/>
  <driver name='qemu'><host csum='off' gso='off' tso4='off' tso6='off' ecn='off' ufo='off'/></driver>
</interface>`

// StartDomain defines a guest with one NIC, and starts to boot it.
func (h *Hypervisor) StartDomain(name, mac string) *Domain {
	h.site.T.Helper()
	Must(h.site.T, os.WriteFile(h.site.Shared+"/"+name+".img", make([]byte, 4096), 0o600))
	h.Write("/root/domain.xml", fmt.Sprintf(domainXML, name, fmt.Sprintf(nicXML, mac)), 0o600)
	h.Run("virsh define domain.xml; virsh start %s", name)
	return &Domain{Name: name, On: h}
}

// PlugNIC adds a NIC to the running guest, which calls it device and asks for its addresses.
func (d *Domain) PlugNIC(device, mac string) {
	d.On.site.T.Helper()
	d.On.Write("/root/nic.xml", fmt.Sprintf(nicXML, mac), 0o600)
	d.On.Run("virsh attach-device %s nic.xml --live", d.Name)
	Until(d.On.site.T, "the guest has the NIC", func() bool { return strings.Contains(d.Run("ls /sys/class/net"), device) })
	d.Run("bring-up %s", device)
}

// Migrate moves the running guest. It is "unsafe" only in that libvirt cannot tell that the hosts share the disk.
func (d *Domain) Migrate(to *Hypervisor) {
	d.On.site.T.Helper()
	d.On.Run("virsh migrate --live --unsafe %s qemu+tcp://198.51.100.%[2]d/system tcp://198.51.100.%[2]d", d.Name, to.number)
	d.On = to
}

// Run gives a line to the guest's shell, over its serial port, and returns the output. It waits for a guest that boots.
func (d *Domain) Run(format string, args ...any) string {
	t := d.On.site.T
	t.Helper()
	serial, err := net.Dial("unix", d.On.Path("/run/"+d.Name+".serial"))
	Must(t, err)
	defer serial.Close()
	lines := bufio.NewReader(serial)
	ask := func(command string, within time.Duration) (output string, err error) {
		d.commands++
		// The quotes keep an echo of the command from looking like its end.
		if _, err := fmt.Fprintf(serial, "\n%s\necho; echo 'end' %d\n", command, d.commands); err != nil {
			return "", err
		}
		Must(t, serial.SetReadDeadline(time.Now().Add(within)))
		for {
			line, err := lines.ReadString('\n')
			if err != nil || strings.TrimSpace(line) == fmt.Sprint("end ", d.commands) {
				return strings.TrimSpace(output), err
			}
			output += line
		}
	}
	for start := time.Now(); ; { // What is typed before the shell runs is lost.
		if output, err := ask("", time.Second); err == nil {
			break
		} else if time.Since(start) > 5*patience() {
			t.Fatalf("guest %s has no shell: %v\n%s", d.Name, err, output)
		}
	}
	output, err := ask(fmt.Sprintf(format, args...), patience())
	Must(t, err)
	return output
}

var globalAddress = regexp.MustCompile(`inet6? (\S+)/\d+ (?:brd \S+ )?scope global`)

// Addresses waits until a device has its lease, and an IPv6 address that the guest has chosen itself.
func (d *Domain) Addresses(device string) (v4, v6 netip.Addr) {
	d.On.site.T.Helper()
	Eventually(d.On.site.T, "the guest has its addresses", func() error {
		listing := d.Run("ip address show dev %s", device)
		found := globalAddress.FindAllStringSubmatch(listing, -1)
		if len(found) != 2 || strings.Contains(listing, "tentative") {
			return fmt.Errorf("it has:\n%s", listing)
		}
		v4, v6 = netip.MustParseAddr(found[0][1]), netip.MustParseAddr(found[1][1])
		return nil
	})
	return v4, v6
}

// OnThisMachine runs a command that builds something, outside of any namespace, and returns its standard output.
func OnThisMachine(t T, command ...string) string {
	t.Helper()
	var complaints strings.Builder
	c := exec.Command(command[0], command[1:]...)
	c.Stderr = &complaints
	output, err := c.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", strings.Join(command, " "), err, output, complaints.String())
	}
	return string(output)
}
