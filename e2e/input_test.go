package e2e

import (
	"fmt"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

func TestARuleForAnIPv6ExtensionHeaderIsNamedAndHasNoFlow(t *testing.T) {
	const ah = 51
	rule := func(ethertype, protocol string) string {
		return fmt.Sprintf("{direction: ingress, ethertype: %s, protocol: %s},", ethertype, protocol)
	}
	w := newWorld(t)
	w.apply(spec{a: rule("IPv4", "ah")})
	flows := w.Flows()
	rules := rule("both", "ah")
	for _, protocol := range []string{"hopopt", "ipv6-route", "ipv6-frag", "ipv6-opts"} {
		rules += rule("IPv6", protocol)
	}
	contains(t, fmt.Sprint(w.apply(spec{a: rules}).Warnings), "ah never matches in IPv6")
	w.sameFlows(flows)
	w.passes(w.out, w.a, packet(w.out, w.a, ah, 0, 0))
	w.drops(w.out, w.a, lab.Between(w.out.V6(), w.a.V6(), policy.UDP, 1, 2))
	explanation, _, _ := w.Try("", w.command("explain --from %s --to %s --protocol ah", w.out.IPv6, w.a.IPv6)...)
	contains(t, explanation, "skips extension headers")
}
