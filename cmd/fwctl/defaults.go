package main

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ovsfw/ovsfw/firewall/text"
)

var (
	// takeServicePolicy are the commands that read the service's policy file if no source is named.
	// Most others then ask about the last good policy.
	takeServicePolicy = []string{"fwctl apply", "fwctl plan", "fwctl check", "fwctl doctor"}
	// policyFlags decide which flows that policy becomes.
	policyFlags = []string{"file", "cookie", "zones", "new-ports"}
	sourceNames = []string{"file", "os-cloud", "openstack", "driver-socket", "etcd"}
)

// takeDefaults fills in, from the service's settings, what neither a flag nor the environment says.
func (a *app) takeDefaults(command *cobra.Command) error {
	if command.Name() == "daemon" { // Its unit hands it all. An instance must not take the main service's.
		return nil
	}
	settings, err := mainUnitSettings()
	service := serviceFlags(settings, err, a.warn)
	a.settings = settings
	a.config.RunDir = cmp.Or(settings.Get("OVS_RUNDIR"), a.config.RunDir)
	given := command.Flags()
	bridge := cmp.Or(service["bridge"], settings.Variable("FWCTL_BRIDGE"), "br-int")
	if !given.Changed("bridge") {
		a.config.Bridge = cmp.Or(settings.Override("FWCTL_BRIDGE"), bridge)
	}
	stateDir := cmp.Or(settings.Override("FWCTL_STATE_DIR"), service["state-dir"], settings.Variable("FWCTL_STATE_DIR"))
	// The main service's bridge is br-int until somebody edits it, so an instance's files count first.
	instance, err := instanceSettings(a.config.Bridge)
	if own := serviceFlags(instance, err, a.warn); len(own) > 0 {
		service = own
		stateDir = cmp.Or(instance.Override("FWCTL_STATE_DIR"), own["state-dir"], instance.Variable("FWCTL_STATE_DIR"))
	} else if a.config.Bridge != bridge {
		service = nil
	}
	if !given.Changed("state-dir") {
		a.config.StateDir = cmp.Or(stateDir, a.config.StateDir)
	}
	if !slices.Contains(takeServicePolicy, command.CommandPath()) || slices.ContainsFunc(sourceNames, given.Changed) {
		return nil
	}
	if service["file"] == "" { // Other sources may need the unit's environment.
		if i := slices.IndexFunc(sourceNames, func(name string) bool { return service[name] != "" }); i >= 0 {
			a.untriedSource = "--" + sourceNames[i]
		}
		return nil
	}
	for _, name := range policyFlags {
		if service[name] != "" && given.Lookup(name) != nil && !given.Changed(name) {
			if err := given.Set(name, service[name]); err != nil {
				return err
			}
		}
	}
	fmt.Fprintf(a.stderr, "using the service's policy, %s\n", text.Escape(service["file"]))
	return nil
}

// serviceFlags returns the flags with which a service runs the daemon. Settings that cannot be read
// get a warning: they must not stop a command that is typed to mend an outage.
func serviceFlags(settings unitSettings, readErr error, warn func([]string)) map[string]string {
	flags := map[string]string{}
	arguments, err := settings.Arguments()
	if err = cmp.Or(readErr, err); err != nil {
		warn([]string{err.Error()})
	}
	if len(arguments) == 0 {
		return flags
	}
	daemon, _, _ := (&app{}).rootCommand().Find([]string{"daemon"})
	if err := daemon.ParseFlags(arguments); err != nil {
		warn([]string{fmt.Sprintf("%s: FWCTL_ARGS: %v", settings.File, err)})
		return flags
	}
	daemon.Flags().Visit(func(flag *pflag.Flag) { flags[flag.Name] = flag.Value.String() })
	return flags
}
