package lab

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Units runs the commands of the package's own unit files around a private switch, in the order that
// systemd would. The libvirt lab has a real systemd.
type Units struct {
	*Switch
	// Helpers are the services that the switch's unit pulls in.
	Helpers []*Process
	paths   *strings.Replacer
}

const switchDropIn = "ovs-vswitchd.conf"

// Install does for a switch what installing the package does, with a given fwctl.
func (s *Switch) Install(fwctl string) *Units {
	s.T.Helper()
	bin := filepath.Join(s.Dir, "bin")
	Must(s.T, os.Mkdir(bin, 0o700))
	Must(s.T, os.Symlink(fwctl, bin+"/fwctl"))
	s.Env = append(s.Env, "PATH="+bin+":"+os.Getenv("PATH"))
	u := &Units{Switch: s, paths: strings.NewReplacer("/usr/bin/fwctl", bin+"/fwctl", "/usr/libexec/ovsfw", Source(s.T, "packaging"))}
	u.StartHelpers()
	return u
}

// settings returns the values of a key in one of the package's unit files.
func (u *Units) settings(file, key string) (values []string) {
	text, err := os.ReadFile(Source(u.T, "packaging/"+file))
	Must(u.T, err)
	for line := range strings.Lines(u.paths.Replace(string(text))) {
		if value, found := strings.CutPrefix(strings.TrimSpace(line), key+"="); found {
			values = append(values, value)
		}
	}
	return values
}

func (u *Units) runAll(key string) {
	for _, command := range u.settings(switchDropIn, key) {
		if optional, mayFail := strings.CutPrefix(command, "-"); mayFail {
			u.Try("", strings.Fields(optional)...)
		} else {
			u.Run("%s", command)
		}
	}
}

// StartHelpers starts what the switch's unit wants.
func (u *Units) StartHelpers() {
	u.Helpers = nil
	for _, unit := range u.settings(switchDropIn, "Wants") {
		u.Helpers = append(u.Helpers, u.Start(strings.Fields(u.settings(unit, "ExecStart")[0])...))
	}
}

// StopHelpers leaves the bridges to their flows and the daemon.
func (u *Units) StopHelpers() {
	for _, helper := range u.Helpers {
		helper.Stop(syscall.SIGKILL)
	}
}

// StartDaemon starts ovsfw.service with these FWCTL_ARGS.
func (u *Units) StartDaemon(arguments string) *Process {
	return u.Start(strings.Fields(strings.Replace(u.settings("ovsfw.service", "ExecStart")[0], "$FWCTL_ARGS", arguments, 1))...)
}

// RestartSwitch ends ovs-vswitchd with a signal, and starts it as its unit does.
func (u *Units) RestartSwitch(signal syscall.Signal) {
	u.Forwarder.Stop(signal)
	u.StartSwitch()
}

// StartSwitch starts ovs-vswitchd as its unit does.
func (u *Units) StartSwitch() {
	u.runAll("ExecStartPre")
	u.StartForwarder()
	u.awaitForwarder()
	u.runAll("ExecStartPost")
}

// ReloadSwitch does what "systemctl reload openvswitch-switch" does, with Open vSwitch's own ovs-save.
func (u *Units) ReloadSwitch() {
	saved := u.Run("env TMPDIR=%s /usr/share/openvswitch/scripts/ovs-save save-flows %s", u.Dir, u.Bridge)
	u.Database.Stop(syscall.SIGTERM)
	u.StartDatabase()
	u.Forwarder.Stop(syscall.SIGTERM)
	u.Run("ovs-vsctl --no-wait set Open_vSwitch . other_config:flow-restore-wait=true")
	u.StartSwitch()
	u.Try(saved, "sh")
	u.Run("ovs-vsctl --no-wait --if-exists remove Open_vSwitch . other_config flow-restore-wait")
}
