package health

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestAVMsUnknownUnicastMustStillLeaveTheHostAndNeedNotBeFlooded(t *testing.T) {
	probes := NewProbes(prepare(t, policytest.TwoVMs(53), testView(), ""))
	reached := func(lost string) (all []map[string]bool) {
		for _, packet := range probes.Packets {
			receivers := map[string]bool{"open": true, "uplink": true, "on-another-bridge": true}
			if strings.HasPrefix(packet, "in_port=1,") && strings.Contains(packet, nobodyMAC.String()) {
				receivers[lost] = false
			}
			all = append(all, receivers)
		}
		return all
	}
	proof := probes.Proof(reached(""))
	want.NoError(t, proof.Check(reached("open"), nil))
	for _, lost := range []string{"uplink", "on-another-bridge"} {
		want.Contains(t, fmt.Sprint(proof.Check(reached(lost), nil)), "packets from a no longer reached "+lost)
	}
}
