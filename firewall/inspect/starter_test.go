package inspect

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/frame"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestTheStarterKnowsEachPlatform(t *testing.T) {
	mac := func(n byte) policy.MAC { return policy.MAC{2, 0, 0, 0, 0, n} }
	marked := func(name string, n byte) ovsdb.Interface {
		return ovsdb.Interface{Name: name, ExternalIDs: map[string]string{"attached-mac": mac(n).String()}}
	}
	sender := func(n byte) frame.Heard {
		return frame.Heard{{MAC: mac(n), Addresses: []netip.Addr{netip.AddrFrom4([4]byte{192, 0, 2, n})}}}
	}
	plugged := func(interfaces ...ovsdb.Interface) *ovsdb.View {
		for i := range interfaces {
			interfaces[i].OFPort = uint16(i + 1)
		}
		return &ovsdb.View{Bridge: "br0", Interfaces: interfaces}
	}
	describe := func(s *Starter) (ports []string) {
		want.NoError(t, s.Policy.Validate())
		for _, p := range s.Policy.Ports {
			want.Equal(t, "what "+p.Name+" learns", p.Learn, learnAll)
			ports = append(ports, fmt.Sprint(p.Name, " ", p.Interface, p.FixedIPs))
		}
		return ports
	}

	view := plugged([]ovsdb.Interface{
		{Name: "br0", Type: "internal"}, {Name: "eth0"}, marked("vnet0", 1), marked("vnet1", 2), marked("tap3.0", 3), marked("vif3.0", 3),
	}...)
	s := newStarter(view, []frame.Heard{2: sender(1), 4: sender(3), 5: nil}, map[policy.MAC]string{mac(1): "web", mac(2): "web"})
	want.Equal(t, "ports", describe(s), []string{"web [192.0.2.1]", "web-2 []", "tap3.0 [192.0.2.3]"})
	want.Equal(t, "new VMs are filtered", s.Policy.UnknownPorts != nil, true)
	want.Contains(t, strings.Join(s.Notes, "\n"), "web-2 was not heard to use IPv4")

	view = plugged([]ovsdb.Interface{{Name: "tap100i0"}, {Name: "veth101i0"}, {Name: "veth0a1b2c3d"}, {Name: "fwln102o0", Type: "internal"}}...)
	s = newStarter(view, []frame.Heard{sender(1), nil, sender(2), nil}, nil)
	want.Equal(t, "ports", describe(s), []string{"tap100i0 tap100i0[192.0.2.1]", "veth0a1b2c3d veth0a1b2c3d[192.0.2.2]"})
	want.Equal(t, "the VM that was left out stays open", s.Policy.UnknownPorts == nil, true)
	want.Contains(t, strings.Join(s.Notes, "\n"), `"veth101i0" is left out`, "set host_name", "VM 102 is behind")
}

func TestTheStarterCutsNothingWithoutSayingSo(t *testing.T) {
	ips := func(last ...byte) (all []netip.Addr) {
		for _, n := range last {
			all = append(all, netip.AddrFrom4([4]byte{192, 0, 2, n}))
		}
		return all
	}
	view := &ovsdb.View{Bridge: "br0"}
	var heard []frame.Heard
	for i, sender := range []frame.Sender{{Addresses: ips(1, 100), Virtual: ips(100)}, {Addresses: ips(2, 100)}, {Addresses: ips(3), Tags: true}, {}} {
		sender.MAC = policy.MAC{2, 0, 0, 0, 0, byte(i)}
		view.Interfaces = append(view.Interfaces, ovsdb.Interface{
			Name: fmt.Sprint("vnet", i), OFPort: uint16(i + 1), ExternalIDs: map[string]string{"attached-mac": sender.MAC.String()},
		})
		heard = append(heard, frame.Heard{&sender})
	}
	s := newStarter(view, heard, nil)
	want.NoError(t, s.Policy.Validate())
	for i, port := range s.Policy.Ports[:2] {
		want.Equal(t, "fixed", port.FixedIPs, ips(byte(i+1)))
		want.Equal(t, "pairs", port.AddressPairs, []policy.Address{{Prefix: policy.HostPrefix(ips(100)[0])}})
	}
	want.Contains(t, strings.Join(s.Notes, "\n"), "vnet0 shares 192.0.2.100 by VRRP", "vnet2 sends frames with VLAN tags",
		"vnet3 was not heard to use IPv4. The daemon learns a leased address", "cuts a static address that was not heard")
}
