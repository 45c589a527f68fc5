// Package e2e tests fwctl with real packets on real switches, and against real Neutron. The tests
// need root, and the packages that "make test" installs. A missing tool is a failure.
package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
)

// fwctl is the binary under test.
var fwctl string

func TestMain(m *testing.M) {
	program := &lab.Program{}
	program.Scope(func() {
		fwctl = lab.Fwctl(program)
		m.Run()
	})
}

// scale returns the size of a test: what the variable says, for a long run, or else usual.
func scale(variable string, usual int) int {
	if n, err := strconv.Atoi(os.Getenv(variable)); err == nil {
		return n
	}
	return usual
}

// TestKernelDatapath runs the tests that depend on the datapath again, in a virtual machine
// whose kernel has the openvswitch module.
func TestKernelDatapath(t *testing.T) {
	self := filepath.Join(t.TempDir(), "e2e.test")
	build := exec.Command("go", "test", "-c", "-tags=kernel", "-o", self) // The tag adds tests that run only there.
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	tests := "^Test(Conntrack|Sweep|Incident|Random|TakeoverKeeps|Watch|Datapath|Flood(Reaches|Needs)|Learning|AddressesCannot)"
	if chosen := os.Getenv("OVSFW_KERNEL_TESTS"); chosen != "" {
		tests = chosen
	}
	guest := exec.Command("scripts/kernel-lab.sh", "env", "OVSFW_FWCTL="+fwctl, self, "-test.v", "-test.parallel=1", "-test.run="+tests)
	guest.Env = append(os.Environ(), "LAB_SECONDS=1980")
	var output strings.Builder
	guest.Stdout, guest.Stderr = &output, &output
	lab.Must(t, guest.Start())
	t.Parallel() // Only now, so that the longest test does not wait for its turn.
	err := guest.Wait()
	report := strings.ReplaceAll(output.String(), "--- ", "") // The guest's results are not this run's.
	if err != nil || !strings.Contains(report, "PASS: Test") {
		t.Fatalf("%v\n%s", err, report)
	}
	t.Log(report)
}
