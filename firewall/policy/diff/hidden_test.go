package diff

import (
	"math/rand/v2"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
)

func TestNoHiddenRuleEverDecides(t *testing.T) {
	found := 0
	for seed := range uint64(40) {
		r := rand.New(rand.NewPCG(seed, 27))
		p := policytest.RandomWithDenials(r)
		hidden := map[*policy.Rule]bool{}
		for _, h := range HiddenRules(p) {
			hidden[h.Rule] = true
			found++
			for _, by := range h.By {
				if !by.Beats(h.Rule) {
					t.Errorf("seed %d: %+v does not beat %+v", seed, by.Rule, h.Rule)
				}
			}
		}
		index := policy.NewIndex(p)
		for range 2000 {
			n, direction := r.IntN(len(p.Ports)), policytest.Pick(r, policy.Ingress, policy.Egress)
			packet := randomPacket(r, p, p, n, direction)
			if verdict := index.Judge(&p.Ports[n], direction, packet); hidden[verdict.Rule] {
				t.Fatalf("seed %d: %s is decided by a rule that is called hidden: %s", seed, packet, verdict.Reason)
			}
		}
	}
	if found < 40 {
		t.Errorf("only %d rules were hidden", found)
	}
}
