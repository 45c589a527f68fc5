package main

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/ovsfw/ovsfw/firewall/daemon"
	"github.com/ovsfw/ovsfw/firewall/migrate"
)

func (a *app) hookCommand() *cobra.Command {
	hook := &cobra.Command{Use: "hook", Short: "Carry a VM's connections along when it migrates"}
	hook.AddCommand(&cobra.Command{
		Use:   "libvirt DOMAIN EVENT [PHASE EXTRA]",
		Short: "Be libvirt's qemu hook",
		Long: `Be libvirt's qemu hook, with the domain's XML on standard input.

The package installs it. A migrating domain's connections travel through
$FWCTL_TRANSIT_DIR, or else the directory of its first disk. The hook logs to the
journal as ovsfw-hook, and prints nothing, since libvirt would take that for XML.`,
		Args: cobra.RangeArgs(2, 4),
		RunE: func(command *cobra.Command, args []string) error {
			a.config.Log = daemon.NewHookLog(a.stderr)
			if err := a.runLibvirtHook(command, args[0], args[1]); err != nil {
				a.config.Log.Error("the connections cannot follow the domain", "domain", args[0], "event", args[1], "error", err)
				return errReported
			}
			return nil
		},
	}, &cobra.Command{
		Use:   "departures",
		Short: "Send ahead the connections of libvirt's domains that are migrating away",
		Long: `Send ahead the connections of libvirt's domains that are migrating away, so that
they are in place when the domain resumes. ovsfw-departures.path runs this.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			a.config.Log = daemon.NewHookLog(a.stderr)
			hook, err := a.libvirtHook()
			if err != nil {
				return err
			}
			return hook.SendAhead(command.Context(), migrate.LibvirtStatusDir)
		},
	})
	return hook
}

func (a *app) libvirtHook() (migrate.Hook, error) {
	host, err := os.Hostname()
	return migrate.Hook{Config: a.config, Dir: a.settings.Get("FWCTL_TRANSIT_DIR"), Host: host}, err
}

func (a *app) runLibvirtHook(command *cobra.Command, name, event string) error {
	var description bytes.Buffer
	domain, err := migrate.ParseDomain(io.TeeReader(command.InOrStdin(), &description))
	if err != nil {
		return err
	}
	hook, err := a.libvirtHook()
	if err != nil {
		return err
	}
	hook.Detach = func() error {
		return startDetached(description.Bytes(), "hook", "libvirt", "--state-dir", a.config.StateDir, "--", name, migrate.Receive)
	}
	return hook.Handle(command.Context(), event, domain)
}

// startDetached runs fwctl again, in a session of its own and without our outputs, so that whoever
// waits for this process does not wait for that one.
func startDetached(input []byte, arguments ...string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	fd, err := unix.MemfdCreate("input", unix.MFD_CLOEXEC) // Nobody would be left to feed a pipe.
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), "input")
	defer file.Close()
	if _, err := file.WriteAt(input, 0); err != nil {
		return err
	}
	child := exec.Command(self, arguments...)
	child.Stdin = file
	child.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := child.Start(); err != nil {
		return err
	}
	return child.Process.Release()
}
