package lab

import (
	"fmt"
	"os"
)

// Machine gives the host a system of its own, from scripts/lab-machine.sh, and returns the path of a shell there.
// From then on its agent has ovsfw's driver only if a package has brought it.
func (o *OpenStack) Machine() (shell string) {
	o.t.Helper()
	Must(o.t, os.RemoveAll(o.root+"/python"))
	dir := TempDir(o.t)
	machine := o.Host.Start(Source(o.t, "e2e/scripts/lab-machine.sh"), dir, o.root)
	Eventually(o.t, "the machine is there", func() error {
		if _, err := os.Stat(dir + "/sh"); err != nil {
			return fmt.Errorf("%w: %s", err, &machine.Stderr)
		}
		return nil
	})
	return dir + "/sh"
}
