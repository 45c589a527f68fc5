package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/daemon"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policyfile"
)

// A session is one command's policy and bridge. The bridge is opened only when it is needed, so that
// a file's faults show first, and commands that can do without a switch do.
type session struct {
	config firewall.Config
	// source and policy are nil if no source was named.
	source daemon.Source
	policy *policy.Policy
	opened *firewall.Host
	// examinesOnly is as in [sourceFlags].
	examinesOnly bool
}

func (s *session) host(ctx context.Context) (host *firewall.Host, err error) {
	if s.opened == nil {
		s.opened, err = firewall.Open(ctx, s.config)
	}
	return s.opened, err
}

// hasNoSwitch is false for a switch that is only out of reach, or lacks the bridge.
func (s *session) hasNoSwitch() bool {
	_, err := os.Stat(filepath.Join(s.config.RunDir, "db.sock"))
	return errors.Is(err, fs.ErrNotExist)
}

// withSession reads the policy that the flags name, and runs a command's work.
func (a *app) withSession(ctx context.Context, flags *sourceFlags, work func(*session) error) error {
	return a.withUnreadSession(flags, func(s *session) error {
		if err := a.readPolicy(ctx, s); err != nil {
			return err
		}
		return work(s)
	})
}

// withUnreadSession is for a command that chooses itself which of a cloud's ports to read.
func (a *app) withUnreadSession(flags *sourceFlags, work func(*session) error) error {
	from, err := flags.configure(&a.config)
	if err != nil {
		return err
	}
	s := &session{config: a.config, source: from, examinesOnly: flags.examinesOnly}
	defer func() {
		if s.opened != nil {
			s.opened.Close()
		}
	}()
	return work(s)
}

// readPolicy asks the session's source, if it has one. Of a cloud, it reads this bridge's ports.
func (a *app) readPolicy(ctx context.Context, s *session) (err error) {
	if s.source == nil {
		return nil
	}
	s.policy, err = s.source.Read(ctx, func() ([]string, error) {
		host, err := s.host(ctx)
		if err != nil {
			return nil, err
		}
		return host.PortIDs()
	})
	if s.examinesOnly {
		s.policy, err = a.despiteTests(s.policy, err)
	}
	return err
}

// despiteTests takes the result of a reading, and makes warnings of tests that fail.
// It is for the commands with which one finds out why they fail.
func (a *app) despiteTests(p *policy.Policy, err error) (*policy.Policy, error) {
	if refusal, ok := errors.AsType[*policyfile.Error](err); ok && refusal.FailsItsTests != nil {
		a.warn(refusal.Faults)
		return refusal.FailsItsTests, nil
	}
	return p, err
}

// withHost runs work on the bridge. The policy is nil if no source was named.
func (a *app) withHost(ctx context.Context, flags *sourceFlags, work func(*firewall.Host, *policy.Policy) error) error {
	return a.withSession(ctx, flags, func(s *session) error {
		host, err := s.host(ctx)
		if err != nil {
			return err
		}
		return work(host, s.policy)
	})
}

// withPolicyAsEnforced is withPolicy for those who judge connections. It gives a source's policy
// what the last good one has already: the host's blocks, quarantines and learned addresses.
func (a *app) withPolicyAsEnforced(ctx context.Context, flags *sourceFlags, work func(*firewall.Host, *policy.Policy) error) error {
	return a.withHost(ctx, flags, func(host *firewall.Host, p *policy.Policy) (err error) {
		if p != nil {
			p = host.WithAdditions(ctx, p)
		} else if p, err = firewall.LastGood(ctx, a.config); err != nil {
			return err
		}
		return work(host, p)
	})
}

// withPolicy runs work on the bridge with the source's policy, or else with the last good one.
func (a *app) withPolicy(ctx context.Context, flags *sourceFlags, work func(*firewall.Host, *policy.Policy) error) error {
	return a.withHost(ctx, flags, func(host *firewall.Host, p *policy.Policy) (err error) {
		if p == nil {
			if p, err = firewall.LastGood(ctx, a.config); err != nil {
				return err
			}
		}
		return work(host, p)
	})
}
