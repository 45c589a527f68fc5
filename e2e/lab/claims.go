package lab

import (
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// LeaseFrom has the VM ask for an address by DHCP, and the server grant it once it has the request.
func (vm *VM) LeaseFrom(server *VM, ip netip.Addr, length time.Duration) {
	t := vm.on.T
	request, err := dhcpv4.New(dhcpv4.WithHwAddr(vm.MAC[:]), dhcpv4.WithMessageType(dhcpv4.MessageTypeRequest))
	Must(t, err)
	reply, err := dhcpv4.NewReplyFromRequest(request, dhcpv4.WithMessageType(dhcpv4.MessageTypeAck),
		dhcpv4.WithYourIP(net.IP(ip.AsSlice())), dhcpv4.WithLeaseTime(uint32(length.Seconds())))
	Must(t, err)
	everyone := Address{MAC: policy.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}, IP: netip.AddrFrom4([4]byte{255, 255, 255, 255})}
	ask := Between(Address{MAC: vm.MAC, IP: netip.IPv4Unspecified()}, everyone, policy.UDP, 68, 67)
	vm.write(ask, 0x0800, ask.transport(request.ToBytes()))
	server.Await(vm.Send(ask)) // It comes behind the request.
	grant := Between(server.Address, everyone, policy.UDP, 67, 68)
	server.write(grant, 0x0800, grant.transport(reply.ToBytes()))
}

func (vm *VM) write(p Packet, ethertype uint16, segment []byte) {
	_, err := vm.tap.Write(slices.Concat(p.To[:], p.From[:], words(ethertype), p.ip(segment, 0, false)))
	Must(vm.on.T, err)
}
