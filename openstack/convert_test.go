package openstack

import (
	"runtime"
	"testing"
)

func TestManyFaultyRulesAreSkippedInOnePass(t *testing.T) {
	group := neutronGroup{ID: "g"}
	for range 1500 {
		group.Rules = append(group.Rules,
			neutronRule{Direction: "ingress", Protocol: "gre", PortMin: "1", PortMax: "1"},
			neutronRule{Direction: "ingress", Protocol: "tcp"})
	}
	b := &builder{}
	b.addGroup(group, nil)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	p := b.finish()
	runtime.ReadMemStats(&after)
	if err := p.Validate(); err != nil || len(p.SecurityGroups[0].Rules) != 1500 {
		t.Errorf("%d rules are left: %.100v", len(p.SecurityGroups[0].Rules), err)
	}
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 10<<20 {
		t.Errorf("it took %d MiB", allocated>>20)
	}
}
