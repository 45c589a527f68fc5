package lab

import (
	"fmt"
	"os"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// nameFor is what Nova calls an interface of a port.
func nameFor(prefix, id string) string { return fmt.Sprintf("%s%.11s", prefix, id) }

// plugHybrid joins the tap of a port to the bridge as Nova does for Neutron's iptables driver: through a Linux bridge.
func (s *Switch) plugHybrid(id string, mac policy.MAC, settings string) {
	s.T.Helper()
	if OnKernel {
		s.Run("modprobe -d %s -a br_netfilter nft_compat nft_chain_nat ip_tables ip6_tables xt_physdev xt_CT xt_comment xt_conntrack xt_state "+
			"xt_mac xt_multiport xt_tcpudp xt_set ip_set_hash_net", os.Getenv("LAB_CACHE"))
	}
	s.Feed(fmt.Sprintf(`link add name %[1]s up type bridge mcast_snooping 0 ageing_time 0
link add name %[2]s up master %[1]s type veth peer name %[3]s
link set %[3]s up
link set %[4]s master %[1]s
`, nameFor("qbr", id), nameFor("qvb", id), nameFor("qvo", id), nameFor("tap", id)), "ip", "-batch", "-")
	s.addPort(nameFor("qvo", id), mac, settings+" "+AsPort(nameFor("qvo", id), id))
}

// PlugHybrid makes the VM with [Numbered] addresses, and plugs it in that way as the port with an ID.
func (s *Switch) PlugHybrid(id string, n byte, portSettings string) *VM {
	s.T.Helper()
	vm := s.NewVM(nameFor("tap", id), Numbered(n))
	s.plugHybrid(id, vm.MAC, portSettings)
	return vm
}
