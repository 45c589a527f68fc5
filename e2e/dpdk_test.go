package e2e

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

// onDPDK matches the tests of verdicts, of revocation and of the sweep.
const onDPDK = "^Test(Random|Conntrack(Revocation|MarksHeal|Portless|BetweenPorts|Denial|Labels|PicksUpWhat|JoinsFragmentsBetween)|Sweep(Covers|Keeps|ByFlows)|TrunkHas|NamesTake)"

// TestDPDK runs them again, with each VM on a vhost-user port.
func TestDPDK(t *testing.T) {
	t.Parallel()
	again := exec.Command(os.Args[0], "-test.v", "-test.parallel=1", "-test.run="+onDPDK)
	again.Env = append(os.Environ(), "OVSFW_LAB=dpdk", "OVSFW_FWCTL="+fwctl, "OVSFW_POLICIES=12")
	output, err := again.CombinedOutput()
	report := strings.ReplaceAll(string(output), "--- ", "") // Its results are not this run's.
	if err != nil || !strings.Contains(report, "PASS: Test") {
		t.Errorf("on DPDK: %v", err)
	}
	t.Log(report)
}
