package health_test

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/bridge"
	"github.com/ovsfw/ovsfw/firewall/health"
	"github.com/ovsfw/ovsfw/firewall/state"
	"github.com/ovsfw/ovsfw/fixtures/ovstest"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func randomFlow(r *rand.Rand) string {
	pick := func(choices ...string) string { return policytest.Pick(r, choices...) }
	return "cookie=9,table=" + pick("0", "0", "60", "60", "20", "21") + ",priority=" + pick("1", "5", "90", "200") + "," +
		pick("", "", "in_port=1,", "in_port=3,", "in_port=4,") + pick("", "udp,", "udp,tp_dst=53,", "udp,tp_dst=54,", "arp,") +
		pick("", "", "dl_dst=fa:16:3e:00:00:01,", "dl_dst=fa:16:3e:00:00:04,", "reg0=1,") + "actions=" +
		pick("", "", "", "set_field:1->reg0,", "resubmit(,21),", "output:4,", "mod_dl_dst:fa:16:3e:00:00:01,") +
		pick("drop", "NORMAL", "NORMAL", "output:1", "output:3", "resubmit(,20)", "resubmit(,60)", "resubmit(,60)", "resubmit(,60)")
}

var outputs = regexp.MustCompile(`(?m)^Datapath actions: (.*)$`)

// The real switch is the judge: wherever foreign flows change a packet's fate, the proof must fail.
func TestNoHarmThatATraceShowsIsMissed(t *testing.T) {
	s := ovstest.Start(t)
	for n, name := range []string{"a", "b", "c", "d"} {
		s.Plug(name, uint8(1+n))
	}
	b := want.Got(bridge.Open(t.Context(), s.Dir, ovstest.Bridge, func() {}))(t)
	defer b.Close()
	place := state.Place{Bridge: ovstest.Bridge, StateDir: t.TempDir(), RunDir: s.Dir}
	record := state.Record{Source: state.File, FirstZone: 100, LastZone: 199}.With(policytest.TwoVMs(53))
	apply := func() firewall.Result {
		result := firewall.NewEnforcer(b, place.Store()).Run(t.Context(), firewall.Request{Record: record})
		want.NoError(t, result.Err)
		return result
	}

	inDatapath := map[string]string{}
	for _, numbers := range regexp.MustCompile(` (\d+)/(\d+):`).FindAllStringSubmatch(s.Run("ovs-appctl dpif/show"), -1) {
		inDatapath[numbers[1]] = numbers[2]
	}
	// Each packet is from or to a filtered port. What counts is whether it reaches its receiver or a.
	var packets, receivers []string
	for _, ends := range [][2]int{{2, 1}, {3, 1}, {4, 1}, {1, 3}, {2, 3}, {2, 4}, {3, 2}} {
		for _, port := range []int{53, 54} {
			packets = append(packets, fmt.Sprintf("in_port=%d,udp,dl_src=fa:16:3e:00:00:0%[1]d,dl_dst=fa:16:3e:00:00:0%d,"+
				"nw_src=10.0.0.%[1]d,nw_dst=10.0.0.%[2]d,udp_dst=%d", ends[0], ends[1], port))
			receivers = append(receivers, inDatapath[fmt.Sprint(ends[1])])
		}
	}
	fates := func() (all string) {
		want.NoError(t, b.Trace(t.Context(), "trk,new", packets, func(i int, trace string) {
			reached := map[string]bool{}
			for _, actions := range outputs.FindAllStringSubmatch(trace, -1) {
				for action := range strings.SplitSeq(actions[1], ",") {
					reached[action] = true
				}
			}
			all += fmt.Sprintf("%s: %v %v\n", packets[i], reached[receivers[i]], reached[inDatapath["1"]])
		}))
		return all
	}
	apply()
	clean := fates()
	want.Contains(t, clean, "udp_dst=53: true true", "udp_dst=54: false false", "udp_dst=54: true false")

	r, counts := rand.New(rand.NewPCG(43, 0)), map[[2]bool]int{}
	for range 120 {
		var flows string
		for range 1 + r.IntN(3) {
			flows += strings.Replace(randomFlow(r), ",drop", "", 1) + "\n"
		}
		s.AddFlows("delete cookie=9/-1\n" + flows)
		result := apply()
		harmed, named := fates() != clean, len(health.Check(result.Change, result.Ports)) > 0
		counts[[2]bool{harmed, named}]++
		if harmed && !named {
			t.Errorf("no alarm for:\n%s%s", flows, fates())
		}
	}
	if counts[[2]bool{true, true}] < 20 || counts[[2]bool{false, false}] < 20 {
		t.Errorf("the flows are too one-sided to mean much: %v", counts)
	}
}
