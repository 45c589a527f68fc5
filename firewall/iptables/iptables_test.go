package iptables

import (
	"os"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/fixtures/want"
)

const plugA, plugB, idOfA = "qvoaaa11111-11", "qvobbb22222-22", "aaa11111-1111-4000-8000-000000000001"

func savedByTheDriver(t testing.TB) string {
	return string(want.Got(os.ReadFile("../../fixtures/neutron/iptables-save.txt"))(t))
}

func rulesOf(saved string) Rules { return Rules{sets: []*ruleset{parse("iptables", saved)}} }

func TestTheDriversPortsAndZonesAreFound(t *testing.T) {
	r := rulesOf(savedByTheDriver(t))
	want.Equal(t, "filtered", []bool{r.Filters(plugA), r.Filters(plugB), r.Filters("qvoccc33333-33"), r.Filters("aaa11111-11")}, []bool{true, true, false, false})
	want.Equal(t, "zones", []uint16{r.Zone(plugA), r.Zone(plugB), r.Zone("qvoccc33333-33")}, []uint16{4097, 4098, 0})
}

func TestOnlyNovasNamesArePlugs(t *testing.T) {
	want.Equal(t, "plugs", []bool{IsPlug(plugA, idOfA), IsPlug(plugB, idOfA), IsPlug("qvo", idOfA), IsPlug(`qvoa" -j X`, `a" -j X`)}, []bool{true, false, false, false})
}

func TestRetiringAPortLeavesTheOthersAndTheAdminsRules(t *testing.T) {
	const adminsRule = "-A FORWARD -m physdev --physdev-in tapaaa11111-11 -j LOG\n"
	saved := strings.Replace(savedByTheDriver(t), "-A OUTPUT -j neutron-filter-top", adminsRule+"-A OUTPUT -j neutron-filter-top", 1)
	script := parse("iptables", saved).retire([]string{plugA}).String()
	filter, raw, _ := strings.Cut(script, "*raw")
	want.Contains(t, filter, "-X neutron-openvswi-iaaa11111-1", "-X neutron-openvswi-saaa11111-1", "--physdev-in qvbaaa11111-11 --physdev-is-bridged "+comment+" -j ACCEPT")
	want.Equal(t, "deleted rules", []int{strings.Count(filter, "-D "), strings.Count(raw, "-D ")}, []int{5, 3})
	want.Equal(t, "untracked devices", strings.Count(raw, "--notrack"), 2)
	want.Equal(t, "another's rule is touched", strings.Contains(script, "bbb") || strings.Contains(script, "LOG"), false)
}

func TestAfterARebootOnlyAHostThatDropsByDefaultNeedsRules(t *testing.T) {
	want.Equal(t, "it accepts", rulesOf("*filter\n:FORWARD ACCEPT [0:0]\n").Hinder([]string{plugA}), false)
	script := parse("iptables", "*filter\n:FORWARD DROP [0:0]\n").retire([]string{plugA, plugB}).String()
	want.Contains(t, script, "*filter\n-N neutron-openvswi-FORWARD\n-I FORWARD -j neutron-openvswi-FORWARD\n-A ", "*raw\n-N neutron-openvswi-PREROUTING\n")
	want.Equal(t, "new chains", strings.Count(script, "-N "), 2)

	done := "*filter\n:FORWARD DROP [0:0]\n-A neutron-openvswi-FORWARD -m physdev --physdev-in tapaaa11111-11 -j ACCEPT\n"
	want.Equal(t, "a second time", rulesOf(done).Hinder([]string{plugA}), false)
}

func TestTheWayBackNamesAZoneAsTheDriverLooksItUpAndLeavesNothing(t *testing.T) {
	const retired = "*raw\n:neutron-openvswi-PREROUTING - [0:0]\n-A neutron-openvswi-PREROUTING -m physdev --physdev-in tapaaa11111-11 -j CT --notrack\n"
	script := parse("iptables", retired).prepareWayBack(map[string]uint16{idOfA: 4100}, true).String()
	want.Contains(t, script, "--physdev-in tap11111-1111- "+wayBack+" -j CT --zone 4100", "-A neutron-filter-top -m physdev --physdev-in tapaaa11111-11")

	prepared := parse("iptables", retired+script)
	want.Equal(t, "the zone", Rules{sets: []*ruleset{prepared}}.Zone(plugA), 4100)
	want.Equal(t, "deleted rules", strings.Count(prepared.retire(nil).String(), "-D "), strings.Count(script, "-A "))
}

func FuzzParse(f *testing.F) {
	f.Add(savedByTheDriver(f))
	f.Fuzz(func(t *testing.T, saved string) {
		r := rulesOf(saved)
		if r.Zone(plugA); r.Filters(plugA) && !r.Hinder([]string{plugA}) {
			t.Errorf("a plug that is filtered would keep its rules")
		}
	})
}
