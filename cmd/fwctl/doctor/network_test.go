package doctor

import (
	"fmt"
	"testing"
	"testing/fstest"

	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestANetworkToolMustAgreeWithTheBridgeOnItsFailMode(t *testing.T) {
	const (
		interfaces, netplan = "network/interfaces.d/ovs", "netplan/50.yaml"
		stanza              = "auto vmbr0\r\niface vmbr0 inet static\r\n\tovs_type OVSBridge\r\n"
	)
	for _, c := range []struct {
		path, text string
		secure     bool
		finding    string
	}{
		{interfaces, stanza, false, "ok "},
		{interfaces, stanza, true, `failure add "ovs_extra set-fail-mode vmbr0 secure" to "iface vmbr0"`},
		{interfaces, stanza + "\tovs_extra set-fail-mode vmbr0 secure\n", true, "ok "},
		{interfaces, stanza + "\tovs_extra set-fail-mode vmbr0 secure\n", false, "warning reload it at a quiet time"},
		{interfaces, stanza + "# ovs_extra set-fail-mode vmbr0 secure\niface vmbr1\n ovs_extra set-fail-mode vmbr1 secure\n", true, `failure add "ovs_extra set-fail-mode vmbr0 secure" to "iface vmbr0"`},
		{interfaces, "iface eth0 inet dhcp\n", true, ""},
		{netplan, "network: {bridges: {vmbr0: {openvswitch: {}}}}", true, `failure add "openvswitch: {fail-mode: secure}" to the bridge vmbr0`},
		{netplan, "network: {bridges: {vmbr0: {openvswitch: {fail-mode: secure}}}}", true, "ok "},
	} {
		var r Report
		r.examineNetworkTools(fstest.MapFS{c.path: {Data: []byte(c.text)}}, "vmbr0", c.secure)
		got := ""
		for _, finding := range r.Findings {
			got += fmt.Sprint(finding.Level, " ", finding.Mend)
		}
		want.Equal(t, c.text, got, c.finding)
	}
}
