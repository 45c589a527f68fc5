package doctor

import (
	"io/fs"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/report"
)

// examineSELinux is for driver mode, in which the agent must connect to a socket of ours. Root is the host's file system.
func (r *Report) examineSELinux(root fs.FS) {
	if mode, _ := fs.ReadFile(root, "sys/fs/selinux/enforce"); strings.TrimSpace(string(mode)) != "1" {
		return
	}
	if modules, _ := fs.Glob(root, "var/lib/selinux/*/active/modules/*/ovsfw"); len(modules) > 0 {
		r.add("selinux", report.OK, "", "SELinux is enforcing, and has ovsfw's module")
		return
	}
	r.add("selinux", report.Failure, "run: semodule -i /usr/share/ovsfw/selinux/ovsfw.cil && restorecon -RFi /run/ovsfw",
		"SELinux is enforcing, and does not let the agent (neutron_t) connect to the driver's socket")
}
