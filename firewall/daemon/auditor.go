package daemon

import (
	"time"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/health"
	"github.com/ovsfw/ovsfw/firewall/report"
)

// An auditor runs the proof of health after each transaction, and holds back a finding until its
// grace has passed.
type auditor struct {
	findings []report.Interference
	// due is when each finding counts, by its cause.
	due map[string]time.Time
	// next is the earliest of those that has yet to come, or zero.
	next time.Time
}

func (a *auditor) audit(result firewall.Result) {
	earlier := a.due
	a.findings = health.Check(result.Change, result.Ports)
	a.due = map[string]time.Time{}
	for _, finding := range a.findings {
		due, known := earlier[finding.Cause]
		if !known {
			due = time.Now().Add(health.Grace(result.Change, finding))
		}
		a.due[finding.Cause] = due
	}
}

// confirmed returns the findings that count now.
func (a *auditor) confirmed() []report.Interference {
	confirmed := []report.Interference{}
	a.next = time.Time{}
	for _, finding := range a.findings {
		if due := a.due[finding.Cause]; !time.Now().Before(due) {
			confirmed = append(confirmed, finding)
		} else if a.next.IsZero() || due.Before(a.next) {
			a.next = due
		}
	}
	return confirmed
}

// nextDue fires when a finding that confirmed held back counts. Without one it never does.
func (a *auditor) nextDue() <-chan time.Time {
	if a.next.IsZero() {
		return nil
	}
	return time.After(time.Until(a.next))
}
