package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policyfile"
	"github.com/ovsfw/ovsfw/openstack"
)

// A source is where a command's policy comes from, as its flags say.
type source struct {
	file, cloudName, driverSocket string
	environment                   bool

	// Settings that a file has as keys.
	flood      string
	limit      uint32
	ethertypes []string

	// Choices of the commands that write flows.
	cookie          uint64
	zones, newPorts string

	settings policy.Settings
	policy   *policy.Policy
	cloud    *openstack.Cloud
}

func addFileFlag(command *cobra.Command, path *string) {
	command.Flags().StringVarP(path, "file", "f", "", "a policy `FILE`, or a directory of them")
	_ = command.MarkFlagFilename("file", "yaml", "yml", "json")
}

func newSource(command *cobra.Command) *source {
	s, flags := &source{}, command.Flags()
	addFileFlag(command, &s.file)
	flags.StringVar(&s.cloudName, "os-cloud", "", "read Neutron, as the cloud `NAME` in clouds.yaml")
	flags.BoolVar(&s.environment, "openstack", false, "read Neutron, with the credentials in the OS_* variables")
	return s
}

// newEnforcingSource adds the flags that decide which flows a policy becomes.
func newEnforcingSource(command *cobra.Command) *source {
	s, flags := newSource(command), command.Flags()
	flags.StringVar(&s.flood, "flood", "", "under Neutron, `filter` or pass broadcast, multicast and unknown unicast (default pass)")
	flags.Uint32Var(&s.limit, "conntrack-limit", 0, "under Neutron, the most connections, `N`, that a port may hold")
	flags.StringSliceVar(&s.ethertypes, "permitted-ethertypes", nil, "under Neutron, a `LIST` of ethertypes to pass, such as 0x88cc")
	flags.Uint64Var(&s.cookie, "cookie", 0, "the flows' cookie, `N` (default: the agent's, or 0x6f76736677)")
	flags.StringVar(&s.zones, "zones", "32768-65535", "the `RANGE` of conntrack zones to give to ports")
	flags.StringVar(&s.newPorts, "new-ports", "", "`open` or closed: a port plugged since the last commit (default: closed under Neutron)")
	return s
}

func (s *source) given() int {
	count := 0
	for _, given := range []bool{s.file != "", s.cloudName != "", s.environment, s.driverSocket != ""} {
		if given {
			count++
		}
	}
	return count
}

// configure checks the flags, and puts what they say into config. It reads no policy.
func (s *source) configure(config *firewall.Config, required bool) (err error) {
	if s.given() > 1 || required && s.given() == 0 {
		return usagef("name one source of the policy, such as -f FILE, --os-cloud NAME or --openstack")
	}
	switch config.Source = firewall.File; {
	case s.driverSocket != "":
		config.Source = firewall.Driver
	case s.cloudName != "" || s.environment:
		config.Source = firewall.Neutron
	case s.flood != "" || s.limit != 0 || len(s.ethertypes) > 0:
		return usagef("with a file, flood, conntrack_limit and permitted_ethertypes are keys in it, not flags")
	}
	if s.newPorts != "" && s.newPorts != "open" && s.newPorts != "closed" {
		return usagef("--new-ports must be open or closed, not %q", s.newPorts)
	}
	config.CloseNewPorts = s.newPorts == "closed" || s.newPorts == "" && config.Source != firewall.File
	if config.Cookie = s.cookie; s.cookie == 1<<64-1 || s.cookie != 0 && s.driverSocket != "" {
		return usagef("--cookie cannot be all ones, nor go with --driver-socket, whose driver reserves the default")
	}
	if config.FirstZone, config.LastZone, err = parseZones(s.zones); err != nil {
		return err
	}
	if err := s.parseSettings(); err != nil {
		return usageError{error: err}
	}
	return nil
}

// openCloud reads the credentials, if the source is a cloud.
func (s *source) openCloud() (err error) {
	if s.cloudName != "" || s.environment {
		if s.cloud, err = openstack.NewCloud(s.cloudName, s.settings); err != nil {
			return usageError{error: err}
		}
	}
	return nil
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

func (s *source) parseSettings() error {
	if s.flood != "" && s.flood != "filter" && s.flood != "pass" {
		return fmt.Errorf("--flood must be filter or pass, not %q", s.flood)
	}
	s.settings = policy.Settings{PassFloods: s.flood != "filter", ConntrackLimit: s.limit}
	for _, text := range s.ethertypes {
		ethertype, err := policy.ParseEthertype(text)
		if err != nil {
			return err
		}
		s.settings.PermittedEthertypes = append(s.settings.PermittedEthertypes, ethertype)
	}
	return (&policy.Policy{Settings: s.settings}).Validate()
}

func loadFile(path string) (*policy.Policy, error) {
	p, err := policyfile.Load(path)
	if err != nil {
		return nil, usageError{err, errors.As(err, new(*policyfile.Error))}
	}
	return p, nil
}

// open also reads a file, so that its faults show before the switch is asked anything.
func (s *source) open(config *firewall.Config, required bool) (err error) {
	if err = s.configure(config, required); err == nil && s.file != "" {
		s.policy, err = loadFile(s.file)
	} else if err == nil {
		err = s.openCloud()
	}
	return err
}

// load returns the source's policy for a bridge, or nil if no source was named.
func (s *source) load(ctx context.Context, host *firewall.Host) (*policy.Policy, error) {
	if s.cloud == nil {
		return s.policy, nil
	}
	ids, err := host.PortIDs()
	if err != nil {
		return nil, err
	}
	return s.cloud.Load(ctx, ids)
}

// withPolicy runs work on the bridge with the source's policy. Without a source, which required
// forbids, that is the last good one.
func (a *app) withPolicy(ctx context.Context, s *source, required bool, work func(*firewall.Host, *policy.Policy) error) error {
	if err := s.open(&a.config, required); err != nil {
		return err
	}
	return a.withHost(ctx, func(host *firewall.Host) error {
		p, err := s.load(ctx, host)
		if p == nil && err == nil {
			p, err = firewall.LastGood(ctx, a.config)
		}
		if err != nil {
			return err
		}
		return work(host, p)
	})
}
