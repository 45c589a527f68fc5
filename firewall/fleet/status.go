package fleet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"golang.org/x/sync/errgroup"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/overlay"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// Status is the state of a fleet.
type Status struct {
	// Healthy is set when there are no Problems: every host is live and well, and has its policy.
	Healthy  bool     `json:"healthy"`
	Problems []string `json:"problems"`
	Warnings []string `json:"warnings"`
	Serial   uint64   `json:"serial"`
	// Policy is nil if none has been published.
	Policy *Version `json:"policy"`
	Canary *Canary  `json:"canary,omitempty"`
	// Trial is nil unless a policy awaits confirmation. Policy is then the one that would come back.
	Trial *Trial      `json:"trial,omitempty"`
	Hosts []*Host     `json:"hosts"`
	Ports []Placement `json:"ports"`
	Open  []OpenVM    `json:"open_vms"`
}

// OpenVM is a VM on a live host whose packets no rule stops.
type OpenVM struct {
	// Name is its port's, or else its interface's.
	Name string `json:"name"`
	Host string `json:"host"`
	// State is "unfiltered" or "audit".
	State string `json:"state"`
}

// Placement is where one of the policy's ports is plugged.
type Placement struct {
	Name string `json:"name"`
	// Hosts are live. Gone has those that are not, and that had the port when they last reported.
	Hosts []string `json:"hosts"`
	Gone  []string `json:"gone_hosts,omitempty"`
}

var errNoPolicy = errors.New(`etcd has no policy for this fleet; "fwctl fleet push" publishes one`)

// Status fails only if etcd does.
func (a *Admin) Status(ctx context.Context) (*Status, error) {
	shared, err := a.readShared(ctx)
	if err != nil {
		return nil, err
	}
	s := &Status{Problems: []string{}, Warnings: []string{}, Ports: []Placement{}, Open: []OpenVM{}}
	if s.Hosts, err = a.readHosts(ctx); err != nil {
		return nil, err
	}
	if err := a.addLastContacts(ctx, s.Hosts); err != nil {
		return nil, err
	}
	for _, err := range []error{a.alarm(ctx), shared.manifestErr, shared.blocks.err()} {
		if err != nil {
			s.Problems = append(s.Problems, err.Error())
		}
	}
	if m := shared.manifest; m != nil {
		s.Serial = m.Serial
		s.Policy = &m.Current
		s.Canary = m.Canary
		s.noteTrial(m)
		switch p, err := a.download(ctx, m.inForce()); {
		case errors.Is(err, errDamaged):
			s.Problems = append(s.Problems, err.Error())
		case err != nil:
			return nil, err
		default:
			s.placePorts(p)
			s.noteQuarantines(shared, p)
		}
	}
	s.judge(shared.damaged)
	return s, nil
}

func (s *Status) noteTrial(m *manifest) {
	switch {
	case m.isOnTrial(time.Now()):
		s.Trial = m.Trial
		s.Warnings = append(s.Warnings, fmt.Sprintf(`policy %s is in force, and goes back at %s unless "fwctl fleet confirm" comes first`,
			m.Trial.Name(), m.Trial.Until.Format(time.RFC3339)))
	case m.Trial != nil:
		s.Warnings = append(s.Warnings, fmt.Sprintf("policy %s was not confirmed, and went back at %s", m.Trial.Name(), m.Trial.Until.Format(time.RFC3339)))
	}
}

func (s *Status) noteQuarantines(shared *mirror, p *policy.Policy) {
	list, _ := shared.blocks.list() // Damage is among the problems.
	for _, block := range list.Blocks {
		if block.IsQuarantine() && !block.HasEnded(time.Now()) {
			s.Warnings = append(s.Warnings, fmt.Sprintf("port %q is in quarantine", block.Label(p)))
		}
	}
}

func (c *conn) readShared(ctx context.Context) (*mirror, error) {
	m := newMirror(c.keys)
	var err error
	m.revision, err = c.walk(ctx, c.keys.shared(), func(record *mvccpb.KeyValue) { m.put(record) })
	return m, err
}

// addLastContacts asks when each live host renewed its lease, which costs etcd no write.
func (a *Admin) addLastContacts(ctx context.Context, hosts []*Host) error {
	var group errgroup.Group
	group.SetLimit(16)
	for _, host := range hosts {
		if !host.Live {
			continue
		}
		group.Go(func() error {
			lease, err := a.TimeToLive(ctx, host.lease)
			if err == nil && lease.TTL >= 0 {
				silence := time.Duration(max(lease.GrantedTTL-lease.TTL-1, 0)) * time.Second
				host.LastContact = time.Now().Add(-silence).UTC().Truncate(time.Second)
			}
			return err
		})
	}
	return group.Wait()
}

// judge takes the keys of damaged claims, each with its host.
func (s *Status) judge(damaged map[string]string) {
	for _, host := range s.Hosts {
		problem := func(state, what string) {
			host.State = state
			said := "host " + host.ID + " " + what
			if host.Live && len(host.Problems) > 0 {
				said += ": " + strings.Join(host.Problems, "; ")
			}
			s.Problems = append(s.Problems, said)
		}
		switch {
		case !host.Live:
			problem("gone", "is gone")
		case host.Serial < s.Serial:
			problem("behind", "is behind")
		case host.Serial > s.Serial:
			problem("ahead", "has a newer policy than etcd")
		case len(host.Problems) > 0:
			problem("unhealthy", "is unhealthy")
		default:
			host.State = "ok"
		}
		for _, name := range slices.Sorted(maps.Keys(host.Ports)) {
			if state := host.Ports[name]; host.Live && (state == "unfiltered" || state == "audit") {
				s.Open = append(s.Open, OpenVM{name, host.ID, state})
			}
		}
		for _, warning := range host.Warnings {
			s.Warnings = append(s.Warnings, fmt.Sprintf("host %s: %s", host.ID, warning))
		}
	}
	for _, host := range slices.Compact(slices.Sorted(maps.Values(damaged))) {
		s.Warnings = append(s.Warnings, fmt.Sprintf("host %s has damaged records of learned addresses, which are ignored", host))
	}
	if s.Canary != nil {
		s.Warnings = append(s.Warnings, fmt.Sprintf(`policy %s is on trial at %s; if its push has ended, "fwctl fleet rollback" withdraws it`,
			s.Canary.Name(), strings.Join(s.Canary.Hosts, ", ")))
	}
	s.Healthy = len(s.Problems) == 0
}

// placePorts only warns: a VM that is shut down is nowhere, and one that migrates is in two places.
func (s *Status) placePorts(p *policy.Policy) {
	live := map[string][]string{}
	gone := map[string][]string{}
	for _, host := range s.Hosts {
		for name := range host.Ports {
			if host.Live {
				live[name] = append(live[name], host.ID)
			} else {
				gone[name] = append(gone[name], host.ID)
			}
		}
	}
	var nowhere []string
	for i := range p.Ports {
		name := p.Ports[i].Label()
		s.Ports = append(s.Ports, Placement{name, append([]string{}, live[name]...), gone[name]})
		if len(live[name])+len(gone[name]) == 0 {
			nowhere = append(nowhere, name)
		}
		if len(live[name]) > 1 {
			s.Warnings = append(s.Warnings, fmt.Sprintf("port %q is in %d places: %s", name, len(live[name]), strings.Join(live[name], ", ")))
		}
	}
	if len(nowhere) > 0 {
		s.Warnings = append(s.Warnings, "plugged nowhere: "+strings.Join(abridge(nowhere), ", "))
	}
}

const (
	maxLines      = 20
	maxLineLength = 1000
)

// abridge bounds a list of texts, for a report or a message.
func abridge(lines []string) []string {
	brief := []string{}
	for _, line := range lines[:min(len(lines), maxLines)] {
		brief = append(brief, fmt.Sprintf("%.*s", maxLineLength, line))
	}
	if len(lines) > maxLines {
		brief = append(brief, fmt.Sprintf("and %d more", len(lines)-maxLines))
	}
	return brief
}

// Read returns the policy that all hosts but canaries have, with the fleet's addresses and blocks.
func (a *Admin) Read(ctx context.Context) (*policy.Policy, error) {
	shared, err := a.readShared(ctx)
	if err != nil {
		return nil, err
	}
	blocks, blocksErr := shared.blocks.list()
	if err := errors.Join(shared.manifestErr, blocksErr); err != nil {
		return nil, err
	}
	p, err := a.download(ctx, shared.manifest.inForce())
	if err != nil {
		return nil, err
	}
	p.Serial = shared.manifest.Serial
	p.Learned = grants(owners(shared.claims), daemonView{})
	p.Blocks = blocks.Blocks
	p.BlocksSerial = blocks.Serial
	if err := p.Validate(); err != nil {
		return nil, err
	}
	return overlay.Record(&state.Record{Source: state.Fleet, Policy: p}, overlay.Additions{}, &ovsdb.View{}, time.Now()).Policy, nil
}
