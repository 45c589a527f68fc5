package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/daemon"
)

func (a *app) hostCommands() []*cobra.Command {
	return []*cobra.Command{a.restoreCommand(), a.uninstallCommand(), a.hookCommand()}
}

func (a *app) restoreCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "restore",
		Short: "Give each bridge its last good policy again",
		Long: `Give each bridge its last good policy again.

The package runs this whenever ovs-vswitchd starts, before that forwards a packet.
Where a daemon runs, this waits until the daemon has done so. It covers the bridges
in the state directory, or the one that --bridge names.

With --follow it keeps running, and looks after each bridge while that has no
daemon. The package runs that as ovsfw-standby.service.`,
		Args: cobra.NoArgs,
	}
	follow := command.Flags().Bool("follow", false, "keep doing so while no daemon runs, as ports, flows and the time change")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if *follow {
			a.config.Log = daemon.NewLog(a.stderr, a.output == "json")
			firewall.StandBy(command.Context(), a.config, command.Flags().Changed("bridge"))
			return nil
		}
		return a.onBridges(command, firewall.Bridges, firewall.Restore, "has its last good policy again", "")
	}
	return command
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
			return a.onBridges(command, firewall.StandaloneBridges, uninstall, "is no longer filtered",
				`; if it has fail_mode=secure for ovsfw's sake, run "ovs-vsctl del-fail-mode" on it`)
		},
	}
}

func uninstall(ctx context.Context, config firewall.Config) (removed bool, err error) {
	host, err := firewall.Open(ctx, config)
	if err != nil {
		return false, err
	}
	defer host.Close()
	return host.Uninstall(ctx)
}

// onBridges goes on after a failure, because each bridge may be the host's only way in.
func (a *app) onBridges(command *cobra.Command, list func(firewall.Config) ([]firewall.Config, error),
	work func(context.Context, firewall.Config) (bool, error), done, mend string,
) error {
	configs, failures := list(a.config)
	changed := []string{}
	for _, config := range configs {
		if command.Flags().Changed("bridge") && config.Bridge != a.config.Bridge {
			continue
		}
		did, err := work(command.Context(), config)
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
