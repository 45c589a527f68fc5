package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/firewall"
)

func (a *app) hostCommands() []*cobra.Command {
	return []*cobra.Command{a.restoreCommand(), a.uninstallCommand(), a.hookCommand()}
}

func (a *app) restoreCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "restore",
		Short: "Give each bridge without a daemon its last good policy again",
		Long: `Give each bridge without a daemon its last good policy again.

The package runs this whenever ovs-vswitchd has started, so that a bridge with
fail_mode=secure does not cut the host off while the service is stopped. It
covers the bridges in the state directory, or the one that --bridge names, and
leaves alone those whose policy is Neutron's.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return a.onStandaloneBridges(command, (*firewall.Host).Restore, "has its last good policy again", "")
		},
	}
}

func (a *app) uninstallCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "uninstall",
		Short: "Take ovsfw off each bridge, and leave it able to forward by itself",
		Long: `Take ovsfw off each bridge, and leave it able to forward by itself.

The package runs this when it is removed. It is "fwctl remove", and it also clears
fail_mode=secure where nobody else programs the bridge. It covers the bridges in
the state directory, or the one that --bridge names, and leaves alone those of
Neutron. Stop the daemon first.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return a.onStandaloneBridges(command, (*firewall.Host).Uninstall, "is no longer filtered",
				`; if it has fail_mode=secure for ovsfw's sake, run "ovs-vsctl del-fail-mode" on it`)
		},
	}
}

// onStandaloneBridges goes on after a failure, because each bridge may be the host's only way in.
func (a *app) onStandaloneBridges(command *cobra.Command, work func(*firewall.Host, context.Context) (bool, error), done, mend string) error {
	configs, failures := firewall.StandaloneBridges(a.config)
	changed := []string{}
	for _, config := range configs {
		if command.Flags().Changed("bridge") && config.Bridge != a.config.Bridge {
			continue
		}
		did := false
		host, err := firewall.Open(command.Context(), config)
		if err == nil {
			did, err = work(host, command.Context())
			host.Close()
		}
		if did {
			changed = append(changed, config.Bridge)
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("bridge %s: %w%s", config.Bridge, err, mend))
		}
	}
	return errors.Join(failures, a.print(map[string][]string{"bridges": changed}, func(out page) {
		for _, bridge := range changed {
			out.linef("bridge %s %s", bridge, done)
		}
	}))
}

// warnIfStranded is for a bridge that ovsfw has just left.
func (a *app) warnIfStranded(ctx context.Context, host *firewall.Host) {
	if stranded, _ := host.Stranded(ctx); stranded { // The removal is done, so a failure to look is no news.
		a.warn([]string{fmt.Sprintf("%s has fail_mode=secure, and will forward nothing once the switch restarts; run: ovs-vsctl del-fail-mode %[1]s",
			a.config.Bridge)})
	}
}
