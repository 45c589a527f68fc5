package lab

import (
	"fmt"
	"strings"
)

// NeutronStyle is one port's flows in the shape that Neutron's driver gives them, with IP-in-IP
// allowed both ways.
type NeutronStyle struct {
	on   *Switch
	port int
	// The flows in the order in which Neutron's driver adds them.
	base, marking, allowing string
}

// NeutronStyle installs such flows for a port on a VLAN, which is also its conntrack zone.
func (s *Switch) NeutronStyle(name string, address Address, vlan int) *NeutronStyle {
	n := &NeutronStyle{on: s, port: s.Number(name)}
	fill := strings.NewReplacer("PORT", fmt.Sprint(n.port), "VLAN", fmt.Sprint(vlan), "MAC", address.MAC.String(),
		"ADDRESS", address.IP.String(), "ZONE", "zone=NXM_NX_REG6[0..15]").Replace
	n.base = fill(`
table=0,priority=0,actions=resubmit(,60)
table=60,priority=3,actions=NORMAL
table=60,priority=100,in_port=PORT,actions=set_field:PORT->reg5,set_field:VLAN->reg6,resubmit(,71)
table=60,priority=90,dl_vlan=VLAN,dl_dst=MAC,actions=set_field:PORT->reg5,set_field:VLAN->reg6,pop_vlan,resubmit(,81)
table=71,priority=95,arp,reg5=PORT,actions=NORMAL
table=71,priority=65,ip,reg5=PORT,in_port=PORT,dl_src=MAC,nw_src=ADDRESS,actions=ct(table=72,ZONE)
table=73,priority=90,ip,reg5=PORT,ct_state=+new-est,actions=ct(commit,ZONE),NORMAL
table=73,priority=80,reg5=PORT,actions=NORMAL
table=81,priority=100,arp,reg5=PORT,actions=output:PORT
table=81,priority=90,ip,reg5=PORT,ct_state=-trk,actions=ct(table=82,ZONE)
`)
	for table, accept := range map[int]string{72: "NORMAL", 82: "output:PORT"} {
		n.marking += fill(fmt.Sprintf(`
table=%d,priority=50,ct_mark=0x1,reg5=PORT,actions=drop
table=%[1]d,priority=50,ct_state=+est-rel+rpl,ct_mark=0,reg5=PORT,actions=%s
table=%[1]d,priority=40,ct_state=+est,ip,reg5=PORT,actions=ct(commit,ZONE,exec(load:0x1->NXM_NX_CT_MARK[]))
`, table, accept))
	}
	n.allowing = fill(`
table=72,priority=77,ct_state=+est-rel-rpl,ip,reg5=PORT,actions=resubmit(,73)
table=72,priority=77,ct_state=+new-est,ip,reg5=PORT,actions=resubmit(,73)
table=82,priority=77,ct_state=+est-rel-rpl,ip,nw_proto=4,reg5=PORT,actions=output:PORT
table=82,priority=77,ct_state=+new-est,ip,nw_proto=4,reg5=PORT,actions=ct(commit,ZONE),output:PORT
`)
	s.AddFlows("%s", n.base+n.marking+n.allowing)
	s.Settle()
	return n
}

// DeleteThenAdd rewrites the port's flows in pieces, to just what they were. The gap before the
// allow flows lasts until the datapath has noticed.
func (n *NeutronStyle) DeleteThenAdd() {
	n.on.Run("ovs-ofctl del-flows %s reg5=%d", n.on.Bridge, n.port)
	n.on.AddFlows("%s", n.base+n.marking)
	n.on.Settle()
	Drain()
	n.on.AddFlows("%s", n.allowing)
	n.on.Settle()
}
