package daemon

import (
	"context"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policy/diff"
	"github.com/ovsfw/ovsfw/firewall/report"
)

// Shadow compares a source's policy with another firewall's flows, and changes nothing. The other
// firewall lags behind the source, so a difference counts only when two comparisons in a row find it.
type Shadow struct {
	// Config must have a Log.
	Config firewall.Config
	Source Source
	// Interval is the time between looks at the source, and Resync between comparisons while that
	// has nothing new.
	Interval, Resync time.Duration
	// Report gets each difference once, and Warn each new policy's notices.
	Report func(report.Difference) error
	Warn   func([]string)

	policy    *policy.Policy
	compared  time.Time
	suspected []report.Difference
	settled   bool
	reported  map[report.Difference]bool
}

// Run works until ctx ends.
func (s *Shadow) Run(ctx context.Context) error {
	if err := s.Source.Check(); err != nil {
		return err
	}
	alive := notifySystemd(func() bool { return true })
	lastFailure := ""
	s.Config.Log.Info("shadowing; nothing will be changed", "bridge", s.Config.Bridge)
	for {
		if err := s.compare(ctx); err == nil {
			lastFailure = ""
		} else if ctx.Err() == nil && err.Error() != lastFailure {
			lastFailure = err.Error()
			s.Config.Log.Error("cannot compare", "error", err)
		}
		alive()
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(s.Interval):
		}
	}
}

func (s *Shadow) compare(ctx context.Context) error {
	host, err := firewall.Open(ctx, s.Config)
	if err != nil {
		return err
	}
	defer host.Close()
	p, err := s.Source.Read(ctx, host.PortIDs)
	if err != nil {
		return err
	}
	unchanged := s.policy != nil && len(diff.Changes(s.policy, p, diff.ForPlan)) == 0
	if unchanged && s.settled && time.Since(s.compared) < s.Resync {
		return nil
	}
	found, probed, err := host.Compare(ctx, p)
	if err != nil {
		return err
	}
	if !unchanged {
		s.Warn(p.Notices)
	}
	confirmed, err := s.reportConfirmed(found)
	if err != nil {
		return err
	}
	// One more look settles what is new. Short connections must not keep the switch busy for ever.
	s.settled = len(found) == len(confirmed) || unchanged && !s.settled
	s.policy = p
	s.compared = time.Now()
	s.suspected = found
	s.reported = confirmed
	if s.settled {
		s.Config.Log.Info("compared", "packets", probed, "differences", len(confirmed))
	}
	return nil
}

// reportConfirmed returns the differences that the last comparison found too, and reports the new ones.
func (s *Shadow) reportConfirmed(found []report.Difference) (map[report.Difference]bool, error) {
	confirmed := map[report.Difference]bool{}
	for _, d := range found {
		if confirmed[d] || !slices.Contains(s.suspected, d) {
			continue
		}
		confirmed[d] = true
		if s.reported[d] {
			continue
		}
		if err := s.Report(d); err != nil {
			return nil, err
		}
	}
	return confirmed, nil
}
