package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/daemon"
	"github.com/ovsfw/ovsfw/firewall/fleet"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/state"
	"github.com/ovsfw/ovsfw/openstack"
)

// sourceFlags say where a command's policy comes from, and which flows it becomes.
type sourceFlags struct {
	// required is set for a command that has no use for the last good policy.
	required bool
	// examinesOnly is set for a command that takes a policy whose tests fail.
	examinesOnly bool

	file        string
	environment bool
	cloud       openstack.CloudSource
	driver      openstack.DriverSource
	fleet       fleet.HostSource

	// Settings that a file has as keys.
	flood      string
	limit      uint32
	ethertypes []string

	// Choices of the commands that write flows.
	cookie          uint64
	zones, newPorts string
}

func addFileFlag(command *cobra.Command, path *string) {
	command.Flags().StringVarP(path, "file", "f", "", "a policy `FILE`, or a directory of them")
	_ = command.MarkFlagFilename("file", "yaml", "yml", "json")
}

func addSourceFlags(command *cobra.Command) *sourceFlags {
	s := &sourceFlags{}
	flags := command.Flags()
	addFileFlag(command, &s.file)
	flags.StringVar(&s.cloud.Name, "os-cloud", "", "read Neutron, as the cloud `NAME` in clouds.yaml")
	flags.BoolVar(&s.environment, "openstack", false, "read Neutron, with the credentials in the OS_* variables")
	addEtcdFlags(flags, &s.fleet.Cluster, "read the fleet's policy")
	return s
}

// addEnforcingFlags also adds the flags that decide which flows a policy becomes.
func addEnforcingFlags(command *cobra.Command) *sourceFlags {
	s := addSourceFlags(command)
	flags := command.Flags()
	s.required = true
	flags.StringVar(&s.flood, "flood", "", "under Neutron, `filter` or pass broadcast, multicast and unknown unicast (default: pass, but filter beside hybrid plugs)")
	flags.Uint32Var(&s.limit, "conntrack-limit", 0, "under Neutron, the most connections, `N`, that a port may hold")
	flags.StringSliceVar(&s.ethertypes, "permitted-ethertypes", nil, "under Neutron, a `LIST` of ethertypes to pass, such as 0x88cc")
	flags.Uint64Var(&s.cookie, "cookie", 0, "the flows' cookie, `N` (default: the agent's, or 0x6f76736677)")
	flags.StringVar(&s.zones, "zones", "32768-65535", "the `RANGE` of conntrack zones to give to ports")
	flags.StringVar(&s.newPorts, "new-ports", "", "`open` or closed: a port plugged since the last commit (default: closed under Neutron)")
	return s
}

// addLinkFlags adds what only a daemon needs of a source: the ways by which Neutron reaches it, and its name in a fleet.
func (s *sourceFlags) addLinkFlags(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVar(&s.driver.Socket, "driver-socket", "", "take the policy from Neutron's agent, on the socket `PATH`")
	flags.StringVar(&s.driver.Owner, "driver-socket-owner", "", "give that socket to the agent's `USER` (default: root alone)")
	flags.StringVar(&s.cloud.TransportURL, "transport-url", "", "be woken by Neutron's RabbitMQ at this `URL`, in oslo's syntax")
	flags.StringVar(&s.cloud.TransportFile, "transport-url-file", "", "the same, from a `FILE` with the URL, or from neutron.conf")
	flags.StringVar(&s.fleet.ID, "host-id", "", "this host's `ID` in the fleet (default: the switch's system-id, a dot, and the bridge)")
	command.MarkFlagsMutuallyExclusive("transport-url", "transport-url-file")
}

// choose returns the one source that the flags name, or nil.
func (s *sourceFlags) choose(config *firewall.Config) (daemon.Source, error) {
	inForce := func() *policy.Policy {
		p, _ := firewall.LastGood(context.Background(), *config) // Without one, a list that fails is an error.
		return p
	}
	var named []daemon.Source
	for _, flag := range []struct {
		given  bool
		source daemon.Source
	}{
		{s.file != "", daemon.FileSource{Path: s.file, InForce: inForce}},
		{s.cloud.Name != "", &s.cloud},
		{s.environment, &s.cloud},
		{s.driver.Socket != "", &s.driver},
		{len(s.fleet.Cluster.URLs) > 0, &s.fleet},
	} {
		if flag.given {
			named = append(named, flag.source)
		}
	}
	switch {
	case len(named) == 1:
		return named[0], nil
	case len(named) > 1 || s.required:
		return nil, usagef("name one source of the policy, such as -f FILE, --os-cloud NAME, --openstack or --etcd URL")
	}
	return nil, nil
}

// configure checks the flags, and puts what they say into config. The source may be nil.
func (s *sourceFlags) configure(config *firewall.Config) (daemon.Source, error) {
	chosen, err := s.choose(config)
	if err != nil {
		return nil, err
	}
	config.Source = state.File
	config.Cookie = s.cookie
	if chosen != nil {
		config.Source = chosen.Kind()
	}
	hasKeys := config.Source == state.File || config.Source == state.Fleet
	switch {
	case hasKeys && (s.flood != "" || s.limit != 0 || len(s.ethertypes) > 0):
		return nil, usagef("with a file, flood, conntrack_limit and permitted_ethertypes are keys in it, not flags")
	case s.cloud.TransportURL+s.cloud.TransportFile != "" && config.Source != state.Neutron:
		return nil, usagef("the message bus goes with --os-cloud or --openstack")
	case s.driver.Owner != "" && s.driver.Socket == "":
		return nil, usagef("--driver-socket-owner goes with --driver-socket")
	case config.Source != state.Fleet && (s.fleet.ID != "" || cmp.Or(s.fleet.Cluster.Prefix, fleet.DefaultPrefix) != fleet.DefaultPrefix):
		return nil, usagef("--host-id and --etcd-prefix go with --etcd")
	case s.newPorts != "" && s.newPorts != "open" && s.newPorts != "closed":
		return nil, usagef("--new-ports must be open or closed, not %q", s.newPorts)
	case s.cookie == 1<<64-1 || s.cookie != 0 && s.driver.Socket != "":
		return nil, usagef("--cookie cannot be all ones, nor go with --driver-socket, whose driver reserves the default")
	}
	config.CloseNewPorts = s.newPorts == "closed" || s.newPorts == "" && !hasKeys
	if config.FirstZone, config.LastZone, err = parseZones(s.zones); err != nil {
		return nil, err
	}
	settings, err := s.parseSettings()
	if err != nil {
		return nil, usageError{error: err}
	}
	s.cloud.Settings = settings
	s.driver.Settings = settings
	s.cloud.Version = buildVersion()
	s.driver.Version = buildVersion()
	s.fleet.Config = *config
	s.fleet.Version = buildVersion()
	return chosen, nil
}

func parseZones(text string) (first, last uint16, err error) {
	if text == "" {
		return 0, 0, nil
	}
	low, high, _ := strings.Cut(text, "-")
	from, fromErr := strconv.ParseUint(low, 10, 16)
	to, toErr := strconv.ParseUint(high, 10, 16)
	if errors.Join(fromErr, toErr) != nil || from < 4096 || from >= to {
		return 0, 0, usagef("--zones must be a range such as 32768-65535, above the zones 0-4095 of Neutron's driver")
	}
	return uint16(from), uint16(to), nil
}

func (s *sourceFlags) parseSettings() (policy.Settings, error) {
	settings := policy.Settings{PassFloods: s.flood != "filter", FloodsFollowPlugs: s.flood == "", ConntrackLimit: s.limit}
	if s.flood != "" && s.flood != "filter" && s.flood != "pass" {
		return settings, fmt.Errorf("--flood must be filter or pass, not %q", s.flood)
	}
	for _, text := range s.ethertypes {
		ethertype, err := policy.ParseEthertype(text)
		if err != nil {
			return settings, err
		}
		settings.PermittedEthertypes = append(settings.PermittedEthertypes, ethertype)
	}
	return settings, (&policy.Policy{Settings: settings}).Validate()
}
