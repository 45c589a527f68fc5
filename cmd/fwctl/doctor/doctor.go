// Package doctor answers whether ovsfw can run on a host, and what will differ. It changes nothing.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/daemon"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/firewall/state"
	"github.com/ovsfw/ovsfw/openstack"
)

// Doctor looks at one bridge, as the daemon would use it.
type Doctor struct {
	Config firewall.Config
	// Source may be nil.
	Source daemon.Source
	// UntriedSource, unless empty, is the flag of a source that the service has and the doctor was not given.
	UntriedSource string
	// AgentConfig are the files that Neutron's agent reads, in its order. Without any, the usual
	// places are tried if the bridge has an agent.
	AgentConfig []string
	// Preview, unless empty, is the command that prints what the driver would send.
	Preview []string
}

// Report is all that the doctor found.
type Report struct {
	// Ready is set if no finding is a failure.
	Ready    bool             `json:"ready"`
	Findings []report.Finding `json:"findings"`
}

func (r *Report) add(check, level, mend, format string, args ...any) {
	r.Findings = append(r.Findings, report.Finding{Check: check, Level: level, Message: fmt.Sprintf(format, args...), Mend: mend})
}

// Examine goes on after a failure wherever it can, so that one run shows all that must be mended.
func (d Doctor) Examine(ctx context.Context) *Report {
	r := &Report{}
	besideAgent := d.examineBridge(ctx, r)
	r.examineStateDir(d.Config.StateDir)
	if besideAgent || len(d.AgentConfig) > 0 {
		d.examineAgent(r)
	}
	if d.UntriedSource != "" {
		r.add("policy", report.Warning, "give the doctor the flags and variables that the service has", "the service's source (%s) was not tried", d.UntriedSource)
	}
	switch from := d.Source.(type) {
	case *openstack.CloudSource:
		r.examineBus(ctx, from)
	case *openstack.DriverSource:
		r.examineDriverSocket(ctx, from)
		r.examineSELinux(os.DirFS("/"))
	}
	r.Ready = !slices.ContainsFunc(r.Findings, func(f report.Finding) bool { return f.Level == report.Failure })
	return r
}

func (d Doctor) examineBridge(ctx context.Context, r *Report) (besideAgent bool) {
	host, err := firewall.Open(ctx, d.Config)
	if err != nil {
		r.add("switch", report.Failure, "run as root where Open vSwitch runs; --bridge and OVS_RUNDIR say where to look", "%v", err)
		d.readPolicy(ctx, r, func() ([]string, error) { return nil, nil })
		return false
	}
	defer host.Close()
	found, err := host.Examine(ctx, d.readPolicy(ctx, r, host.PortIDs))
	if found != nil {
		r.Findings = append(r.Findings, found.Findings...)
		besideAgent = found.BesideAgent
	}
	r.examineNetworkTools(os.DirFS("/etc"), d.Config.Bridge, host.IsSecure())
	if err != nil {
		r.add("switch", report.Failure, "mend that, and ask again", "the bridge could not be examined: %v", err)
	}
	return besideAgent
}

// readPolicy returns the source's policy, or without one that can be asked, the last good one or nil.
func (d Doctor) readPolicy(ctx context.Context, r *Report, portIDs func() ([]string, error)) *policy.Policy {
	if driver, isDriver := d.Source.(*openstack.DriverSource); isDriver {
		if p := d.previewDriver(ctx, r, driver, portIDs); p != nil {
			return p
		}
	}
	if d.Source == nil || d.Source.Kind() == state.Driver {
		last, err := firewall.LastGood(ctx, d.Config)
		if err != nil && !errors.Is(err, state.ErrNoPolicy) {
			r.add("state", report.Warning, "the daemon writes it anew from its source", "the last good policy cannot be read: %v", err)
		}
		return last
	}
	check := "policy"
	mend := `mend it; "fwctl check" needs no switch`
	if d.Source.Kind() == state.Neutron {
		check = "credentials"
		mend = `give ovsfw a cloud with the admin role, in which "openstack port list" shows this host's ports`
	}
	p, err := d.Source.Read(ctx, portIDs)
	if err != nil {
		r.add(check, report.Failure, mend, "%v", err)
		return nil
	}
	r.add(check, report.OK, "", "the source shows %d ports and %d security groups", len(p.Ports), len(p.SecurityGroups))
	return p
}

// previewDriver returns nil if Neutron cannot be asked.
func (d Doctor) previewDriver(ctx context.Context, r *Report, driver *openstack.DriverSource, portIDs func() ([]string, error)) *policy.Policy {
	command := d.Preview
	if files := d.agentFiles(); len(command) == 0 && len(files) > 0 {
		command = openstack.PreviewCommand(files)
	}
	ids, err := portIDs()
	if len(command) == 0 || len(ids) == 0 || err != nil { // Other findings say why.
		return nil
	}
	p, err := driver.Preview(ctx, command, ids)
	if err != nil {
		r.add("policy", report.Warning, "install the driver for the agent's Python; for an agent in a container, give --preview-command",
			"the driver could not ask Neutron for the ports' policy: %v", err)
		return nil
	}
	r.add("policy", report.OK, "", "the driver would send %d ports and %d security groups", len(p.Ports), len(p.SecurityGroups))
	return p
}

func (r *Report) examineStateDir(dir string) {
	nearest := filepath.Clean(dir)
	err := unix.Access(nearest, unix.W_OK)
	for errors.Is(err, fs.ErrNotExist) && nearest != filepath.Dir(nearest) { // The daemon makes what is missing.
		nearest = filepath.Dir(nearest)
		err = unix.Access(nearest, unix.W_OK)
	}
	if err != nil {
		r.add("state", report.Failure, "run as root, or name another with --state-dir", "the state directory %s cannot be written: %v", dir, err)
	}
}

func (r *Report) examineBus(ctx context.Context, cloud *openstack.CloudSource) {
	switch broker, err := cloud.TryBus(ctx); {
	case err != nil:
		r.add("bus", report.Warning, "mend the transport URL, or do without it", "the watcher would poll, as the message bus fails: %v", err)
	case broker == "":
		r.add("bus", report.OK, "", "no message bus is named, so the watcher will poll")
	default:
		r.add("bus", report.OK, "", "the message bus at %s has Neutron's exchanges", broker)
	}
}
