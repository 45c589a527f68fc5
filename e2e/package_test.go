package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
)

func TestTheDebRunsTheMainJobWithTheUnitsCapabilities(t *testing.T) {
	w := newWorld(t)
	dist, root := packages(t), w.Dir+"/root"
	debs, _ := filepath.Glob(dist + "/*.deb")
	w.Run("dpkg-deb -x %s %s", debs[0], root)
	contains(t, w.Run("find %s %s", dist, root), ".rpm", ".whl", "man8/fwctl-sweep.8.gz", "completions/fwctl", "examples/access-rules.json")

	unit, err := os.ReadFile(root + "/usr/lib/systemd/system/ovsfw.service")
	lab.Must(t, err)
	_, capabilities, _ := strings.Cut(string(unit), "CapabilityBoundingSet=")
	capabilities, _, _ = strings.Cut(strings.ToLower(capabilities), "\n")
	path := w.file(spec{a: in("tcp", 22)})
	w.Start("env", "-C", "/", "setpriv", "--no-new-privs", "--bounding-set=-all"+strings.NewReplacer("cap_", ",+", " ", "").Replace(capabilities),
		root+"/usr/bin/fwctl", "daemon", "-f", path)
	w.converge(path)
	w.awaitHealth(true, "")
	w.open(w.out, w.a, tcp(w.out, w.a, 22))
	w.drops(w.out, w.a, tcp(w.out, w.a, 23))
}
