package sweep

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

// FuzzReadTrace builds a trace whose meaning is known, round text that must not change it.
func FuzzReadTrace(f *testing.F) {
	f.Add("reg5=0x1", uint16(7), uint16(0xc000), uint16(73), true, false)
	f.Add("output:1 NORMAL tp_src=1/0x3 ct(zone=9)", uint16(65535), uint16(0), uint16(0), false, true)
	f.Fuzz(func(t *testing.T, noise string, zone, mask, priority uint16, delivered, readsAddress bool) {
		noise = strings.NewReplacer("\n", " ", "priority ", "").Replace(noise)
		action := map[bool]string{true: "move:NXM_OF_IP_SRC[]->NXM_NX_REG0[]", false: "set_field:0x1->reg0"}[readsAddress]
		end := map[bool]string{true: "output:47", false: "drop"}[delivered]
		trace := fmt.Sprintf("bridge(%[1]s)\n81. ip, priority 90\n    %[2]s\n     -> %[1]s\n    ct(table=82,zone=NXM_NX_REG7[0..15])\n"+
			"Megaflow: udp,tp_src=0/%#[3]x\nDatapath actions: ct(zone=%[4]d),recirc(0x1)\n82. %[1]s, priority %[5]d, cookie 0x7\n    %[6]s\n",
			noise, action, mask, zone, priority, end)
		if strings.HasSuffix(noise, "priority") || strings.Contains(noise, "priority ") {
			return // That would be a second priority on the line.
		}
		path := readPath(trace, policy.Ingress)
		want.Equal(t, "allowed, meets the firewall, and blind", []bool{path.verdict.Allow, path.meetsFirewall, path.blind}, []bool{delivered, true, !readsAddress})
		want.Equal(t, "mask and zone", []uint16{sourcePortMask(trace), trackedZone(trace)}, []uint16{mask, zone})
		if delivered {
			want.Contains(t, path.verdict.Reason, fmt.Sprintf("table 82, priority %d)", priority))
		}
	})
}

func TestEgressIsAllowedOnceItIsHandedOver(t *testing.T) {
	const trace = "71. ip, priority 65\n    resubmit(,73)\n73. priority 90\n    drop\n"
	want.Equal(t, "out and in", []bool{readPath(trace, policy.Egress).verdict.Allow, readPath(trace, policy.Ingress).verdict.Allow}, []bool{true, false})
}
