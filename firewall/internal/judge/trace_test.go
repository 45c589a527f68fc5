package judge

import (
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

func FuzzReadTrace(f *testing.F) {
	f.Add("81. ip, priority 90\n    ct(table=82,zone=1)\nMegaflow: udp,tp_src=0x4000/0xc000\nDatapath actions: ct(zone=1),recirc(0x1)\n82. ip, priority 73\n    output:47\n")
	f.Fuzz(func(t *testing.T, trace string) {
		allowed := readPath(trace, policy.Ingress).verdict.Allow
		if allowed && !strings.Contains(trace, "output:") && !strings.Contains(trace, "NORMAL") ||
			sourcePortMask(trace) != 0 && !strings.Contains(trace, "tp_src=") || trackedZone(trace) != 0 && !strings.Contains(trace, "zone=") {
			t.Errorf("too much is read from %q", trace)
		}
	})
}
