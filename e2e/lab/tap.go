package lab

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Address is who a VM is.
type Address struct {
	MAC      policy.MAC
	IP, IPv6 netip.Addr
}

// Numbered returns the addresses fa:16:3e:00:00:N, 10.0.0.N and fd00::N.
func Numbered(n byte) Address {
	return Address{policy.MAC{0xfa, 0x16, 0x3e, 0, 0, n}, netip.AddrFrom4([4]byte{10, 0, 0, n}), netip.AddrFrom16([16]byte{0xfd, 15: n})}
}

// VM is the far side of a tap device, as QEMU is. It sends what it is told to, and nothing else.
type VM struct {
	Address
	Name string
	on   *Switch
	tap  *os.File

	mu       sync.Mutex
	received map[Token]arrival
	// answer, unless nil, is what [VM.Answer] has set.
	answer func([]byte) []byte
}

type arrival struct {
	copies int
	// tag has the priority and the VLAN, or is 0.
	tag uint16
	at  time.Time
}

// Token identifies one packet, in which it travels.
type Token uint64

var (
	tokenMark = []byte("ovsfwlab")
	lastToken atomic.Uint64
)

// NewVM makes a tap device, which is not on a bridge yet.
func (s *Switch) NewVM(name string, address Address) *VM {
	s.T.Helper()
	vm := &VM{Address: address, Name: name, on: s, received: map[Token]arrival{}}
	home := s
	if OnDPDK {
		home = s.guestSide()
	}
	Must(s.T, home.Do(func() error {
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
		if err != nil {
			return fmt.Errorf("/dev/net/tun: %w", err)
		}
		request, _ := unix.NewIfreq(name)
		request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
		err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
		vm.tap = os.NewFile(uintptr(fd), name)
		return err
	}))
	s.T.Cleanup(func() { _ = vm.tap.Close() })
	home.linkUp(name)
	go vm.receive()
	return vm
}

// Plug makes the VM with [Numbered] addresses, and plugs it in.
func (s *Switch) Plug(name string, n byte, portSettings string) *VM {
	s.T.Helper()
	vm := s.NewVM(name, Numbered(n))
	vm.Plug(portSettings)
	return vm
}

// Plug adds the VM's tap to the bridge, as Nova and Neutron's agent would leave it. Settings are
// for ovs-vsctl's add-port, and may go on to other commands.
func (vm *VM) Plug(settings string) {
	vm.on.T.Helper()
	if OnDPDK {
		vm.plugByVhost(settings)
		return
	}
	vm.on.addPort(vm.Name, vm.MAC, settings)
}

func (s *Switch) addPort(name string, mac policy.MAC, settings string) {
	s.T.Helper()
	if tag, tagged := strings.CutPrefix(settings, "tag="); tagged {
		settings = "other_config:network_type=vxlan other_config:tag=" + strings.Fields(tag)[0] + " " + settings
	}
	first, more, _ := strings.Cut(settings, "--")
	s.Run(`ovs-vsctl --timeout=60 add-port %s %s %s -- set Interface %[2]s external_ids:iface-id=%[2]s external_ids:attached-mac="%[4]s" -- %s`,
		s.Bridge, name, first, mac, more)
}

// Unplug takes the VM's tap off the bridge.
func (vm *VM) Unplug() { vm.on.Run("ovs-vsctl --timeout=60 del-port %s", vm.Name) }

func (vm *VM) receive() {
	frame := make([]byte, 1<<16)
	for {
		size, err := vm.tap.Read(frame)
		if err != nil {
			return
		}
		vm.answerTo(frame[:size])
		if at := bytes.LastIndex(frame[:size], tokenMark) + len(tokenMark); at >= len(tokenMark) && at+8 <= size {
			token := Token(binary.BigEndian.Uint64(frame[at:]))
			vm.mu.Lock()
			vm.received[token] = arrival{vm.received[token].copies + 1, tagOf(frame), time.Now()}
			vm.mu.Unlock()
		}
	}
}

// Answer has the VM answer the frames that it gets, on their VLAN. The function returns nil for silence.
func (vm *VM) Answer(answer func(frame []byte) []byte) {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	vm.answer = answer
}

func (vm *VM) answerTo(frame []byte) {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	if vm.answer == nil {
		return
	}
	answer := vm.answer(frame)
	if answer != nil && frame[12] == 0x81 && frame[13] == 0 {
		answer = slices.Insert(answer, 12, frame[12:16]...)
	}
	if answer != nil {
		vm.SendFrame(answer)
	}
}

// Send sends a packet, in fragments if it is large.
func (vm *VM) Send(p Packet) Token {
	token := Token(lastToken.Add(1))
	for _, frame := range p.frames(binary.BigEndian.AppendUint64(bytes.Clone(tokenMark), uint64(token))) {
		_, _ = vm.tap.Write(frame) // A frame that is not sent is a frame that does not arrive.
	}
	return token
}

func (vm *VM) arrival(token Token) arrival {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	return vm.received[token]
}

// Copies is how often the packet has arrived.
func (vm *VM) Copies(token Token) int { return vm.arrival(token).copies }

// Tagged reports whether the packet arrived with a VLAN tag.
func (vm *VM) Tagged(token Token) bool { return vm.Tag(token) != 0 }

// Tag returns that tag's priority and VLAN, as a frame has them.
func (vm *VM) Tag(token Token) uint16 { return vm.arrival(token).tag }

func tagOf(frame []byte) uint16 {
	if binary.BigEndian.Uint16(frame[12:]) != 0x8100 {
		return 0
	}
	return binary.BigEndian.Uint16(frame[14:])
}

// Await reports whether the packet arrives within a time that is ample on a busy machine.
func (vm *VM) Await(token Token) bool {
	for start := time.Now(); vm.Copies(token) == 0; time.Sleep(200 * time.Microsecond) {
		if time.Since(start) > 5*time.Second {
			return false
		}
	}
	return true
}

// Drain waits for as long as a packet normally takes at most.
func Drain() {
	if OnKernel || OnDPDK {
		time.Sleep(150 * time.Millisecond)
	}
	time.Sleep(25 * time.Millisecond)
}
