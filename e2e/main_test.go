// Package e2e tests fwctl with real packets on real switches, and against real Neutron. The tests
// need root, and the packages that "make test" installs. A missing tool is a failure.
package e2e

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
)

var (
	// fwctl is the binary under test.
	fwctl string
	// distDir is where [builtPackages] puts them.
	distDir string
)

// builtPackages runs "make package" for all tests together.
var builtPackages = sync.OnceValues(func() ([]byte, error) {
	return exec.Command("make", "-C", "..", "package", "DIST="+distDir, "ARCHS="+runtime.GOARCH).CombinedOutput()
})

// packages returns the directory with this checkout's packages.
func packages(t *testing.T) string {
	if output, err := builtPackages(); err != nil {
		t.Fatalf("make package: %v\n%s", err, output)
	}
	return distDir
}

func TestMain(m *testing.M) {
	program := &lab.Program{}
	program.Scope(func() {
		fwctl = lab.Fwctl(program)
		distDir = lab.TempDir(program)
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

// onKernel matches the tests whose result can depend on the datapath. The other tests of the sweep and of watch
// are about flows and traces, which are the same on both.
const onKernel = "^Test(Conntrack|Sweep(Covers|Keeps|Rescues)|Incident|Random|TakeoverKeepsConnections|WatchLogs|Datapath|Flood(Reaches|Needs)|Learning|AddressesCannot|Trunk(Has|Learns)|Names(Open|Hold)|AnyAddress)"

// kernelGuests share those tests. Each runs one at a time, as some fill the conntrack table or load a module.
const kernelGuests = 2

// TestKernelDatapath runs them again, in virtual machines whose kernel has the openvswitch module.
func TestKernelDatapath(t *testing.T) {
	runOnKernel(t, cmp.Or(os.Getenv("OVSFW_KERNEL_TESTS"), onKernel))
}

// This one is apart, among the labs, because Neutron's iptables driver takes minutes under emulation.
func TestKernelTakesOverFromIptables(t *testing.T) {
	runOnKernel(t, "^TestTakeoverKeepsWhatIptables")
}

func runOnKernel(t *testing.T, pattern string) {
	self := filepath.Join(t.TempDir(), "e2e.test")
	lab.OnThisMachine(t, "env", "CGO_ENABLED=0", "go", "test", "-c", "-tags=kernel", "-o", self) // The tag adds tests that run only there.
	list := exec.Command(self, "-test.list", pattern)
	list.Env = append(os.Environ(), "OVSFW_FWCTL="+fwctl)
	names, err := list.Output()
	lab.Must(t, err)
	shares := make([][]string, kernelGuests)
	for i, name := range strings.Fields(string(names)) {
		shares[i%kernelGuests] = append(shares[i%kernelGuests], name)
	}
	var guests []*exec.Cmd
	shares = slices.DeleteFunc(shares, func(share []string) bool { return len(share) == 0 })
	for _, share := range shares {
		guest := exec.Command("scripts/kernel-lab.sh", "env", "OVSFW_FWCTL="+fwctl, "OVSFW_NEUTRON="+os.Getenv("OVSFW_NEUTRON"),
			self, "-test.v", "-test.parallel=1", "-test.run=^("+strings.Join(share, "|")+")$")
		guest.Env = append(os.Environ(), "LAB_SECONDS=1980")
		guest.Stdout = &strings.Builder{}
		guest.Stderr = guest.Stdout
		lab.Must(t, guest.Start())
		guests = append(guests, guest)
	}
	t.Parallel() // Only now, so that the longest test does not wait for its turn.
	for i, guest := range guests {
		err := guest.Wait()
		report := strings.ReplaceAll(fmt.Sprint(guest.Stdout), "--- ", "") // The guest's results are not this run's.
		if err != nil || !strings.Contains(report, "PASS: Test") {
			t.Errorf("guest %d: %v", i+1, err)
		}
		t.Log(report)
	}
}
