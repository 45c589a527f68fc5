package main

import (
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A shadow compares a policy with another firewall's flows. The other firewall lags behind the
// source, so a difference counts only when two comparisons in a row find it.
type shadow struct {
	*app
	flags *daemonFlags

	policy    *policy.Policy
	compared  time.Time
	suspected []firewall.Difference
	settled   bool
	reported  map[firewall.Difference]bool
}

func (a *app) runShadow(ctx context.Context, f *daemonFlags) error {
	a.streaming = true
	s, alive, lastFailure := &shadow{app: a, flags: f}, notifySystemd(func() bool { return true }), ""
	a.config.Log.Info("shadowing; nothing will be changed", "bridge", a.config.Bridge)
	for {
		if err := a.withHost(ctx, func(host *firewall.Host) error { return s.compare(ctx, host) }); err == nil {
			lastFailure = ""
		} else if ctx.Err() == nil && err.Error() != lastFailure {
			lastFailure = err.Error()
			a.config.Log.Error("cannot compare", "error", err)
		}
		alive()
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(f.watch.Interval):
		}
	}
}

func (s *shadow) compare(ctx context.Context, host *firewall.Host) error {
	p, err := s.flags.load(ctx, host)
	if s.flags.file != "" {
		p, err = loadFile(s.flags.file)
	}
	unchanged := reflect.DeepEqual(p, s.policy)
	if err != nil || unchanged && s.settled && time.Since(s.compared) < s.flags.options.Resync {
		return err
	}
	found, probed, err := host.Compare(ctx, p)
	if err != nil {
		return err
	}
	if !unchanged {
		s.warn(p.Notices)
	}
	confirmed := map[firewall.Difference]bool{}
	for _, d := range found {
		if !slices.Contains(s.suspected, d) || confirmed[d] {
			continue
		}
		if confirmed[d] = true; s.reported[d] {
			continue
		}
		if err := s.print(d, func(out page) {
			out.linef("%s %s %s %s: the switch would %s it, ovsfw would %s it (%s)", "DIFFERS:", d.Port, d.Direction, d.Packet, d.Switch, d.Policy, d.Reason)
		}); err != nil {
			return err
		}
	}
	// One more look settles what is new. Short connections must not keep the switch busy for ever.
	s.settled = len(found) == len(confirmed) || unchanged && !s.settled
	s.policy, s.compared, s.suspected, s.reported = p, time.Now(), found, confirmed
	if s.settled {
		s.config.Log.Info("compared", "packets", probed, "differences", len(confirmed))
	}
	return nil
}
