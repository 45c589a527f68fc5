package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
)

func TestTheDebRunsTheMainJobWithTheUnitsCapabilities(t *testing.T) {
	w := newWorld(t)
	dist, root := packages(t), w.Dir+"/root"
	w.Run("dpkg-deb -x %s %s", debIn(dist), root)
	contains(t, w.Run("find %s %s", dist, root), ".rpm", ".whl", "man8/fwctl-sweep.8.gz", "completions/fwctl", "examples/access-rules.json",
		"dashboard.json", "selinux/ovsfw.cil", "ansible/roles/ovsfw/tasks/main.yml")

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

func TestTheDebAndTheRPMOfTheDriverOfferItToNeutron(t *testing.T) {
	t.Parallel()
	const findDriver = `
import importlib.metadata, sys
(found,) = (d for d in importlib.metadata.distributions(path=[sys.argv[1]]) if d.name == "ovsfw-neutron")
sys.path.insert(0, sys.argv[1])
print(found.entry_points["ovsfw"].group, sys.modules[found.entry_points["ovsfw"].load().__module__].__file__)
`
	n, root := lab.NewNamespace(t), lab.TempDir(t)
	files, _ := filepath.Glob(packages(t) + "/python3-ovsfw-neutron*")
	for _, file := range files {
		if strings.HasSuffix(file, ".deb") {
			n.Run("dpkg-deb -x %s %s", file, root)
		} else {
			n.Run("rpm --root %s --install --nodeps %s", root, file)
		}
	}
	for _, dir := range []string{"python3/dist-packages", "python3.9/site-packages", "python3.12/site-packages"} {
		dir = root + "/usr/lib/" + dir
		equal(t, "the driver", n.Feed(findDriver, lab.Python, "-B", "-", dir), "neutron.agent.firewall_drivers "+dir+"/ovsfw_neutron/driver.py\n")
	}
}

// The base is a root from this machine's Debian mirror, in place of a registry's. Buildah runs the
// image in a chroot with a container's capabilities, because a full runtime wants the machine's cgroups.
func TestTheDebianImageFiltersFromItsContainer(t *testing.T) {
	w := newWorld(t)
	store := lab.TempDir(t)
	buildah := func(args ...string) []string {
		return append([]string{"buildah", "--root", store + "/root", "--runroot", store + "/run", "--storage-driver", "vfs"}, args...)
	}
	base := strings.TrimSpace(lab.OnThisMachine(t, lab.Source(t, "e2e/scripts/container-base.sh")))
	for _, step := range [][]string{
		{"from", "--name", "base", "scratch"},
		{"add", "base", base, "/"},
		{"commit", "--rm", "base", "localhost/base"},
		{"build", "--isolation", "chroot", "--build-arg", "BASE=localhost/base", "-f", lab.Source(t, "packaging/Containerfile"), "-t", "ovsfw", packages(t)},
		{"from", "--name", "running", "localhost/ovsfw"},
	} {
		lab.OnThisMachine(t, buildah(step...)...)
	}
	entrypoint := lab.OnThisMachine(t, buildah("inspect", "--format", "{{index .OCIv1.Config.Entrypoint 0}}", "running")...)

	path := w.file(spec{a: in("tcp", 22)})
	lab.Must(t, os.Mkdir(w.StateDir(), 0o700))
	container := w.Start(buildah("run", "--isolation", "chroot", "--cap-add", "CAP_NET_ADMIN", "--cap-add", "CAP_NET_RAW",
		"-v", w.Dir+":/run/openvswitch", "-v", w.StateDir()+":/var/lib/ovsfw", "running", "--",
		strings.TrimSpace(entrypoint), "daemon", "-f", "/run/openvswitch/"+filepath.Base(path))...)
	defer container.Stop(syscall.SIGTERM) // Buildah passes this on.
	lab.Eventually(t, "the daemon has committed", func() error {
		if container.Commits() == 0 {
			return errors.New(container.Stderr.String())
		}
		return nil
	})
	w.converge(path)
	w.awaitHealth(true, "")
	w.open(w.out, w.a, tcp(w.out, w.a, 22))
	w.drops(w.out, w.a, tcp(w.out, w.a, 23))
}
