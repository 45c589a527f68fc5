package openstack

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

const (
	// logsInterval spares Neutron a request in every poll.
	logsInterval = 10 * time.Second
	// absentLogsInterval is how often a cloud without the log API, or that forbids it, is asked again.
	absentLogsInterval = 10 * time.Minute
	// logsTimeout bounds how long rules wait for logs.
	logsTimeout = 5 * time.Second
)

// A neutronLog is what "openstack network log create" makes.
type neutronLog struct {
	ID      value `json:"id"`
	Project value `json:"project_id"`
	Type    value `json:"resource_type"`
	// Group and Port may each be empty. If both are, the log is for all of the project's groups.
	Group   value `json:"resource_id"`
	Port    value `json:"target_id"`
	Event   value `json:"event"`
	Enabled value `json:"enabled"`
}

// networkLogs is the last that was heard of Neutron's logs.
type networkLogs struct {
	logs []neutronLog
	// failure is why they may be out of date, or empty.
	failure string
}

// refreshLogs never fails: a rule must not wait because logging is broken. It keeps the last logs, and says so.
func (c *Cloud) refreshLogs(ctx context.Context) {
	if time.Now().Before(c.logsDue) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, logsTimeout)
	defer cancel()
	query := url.Values{"fields": {"id", "project_id", "resource_type", "resource_id", "target_id", "event", "enabled"}}
	logs, pages, err := listPages[neutronLog](ctx, c, "log/logs", "logs", query)
	pause := logsInterval
	switch {
	case err == nil:
		c.logs = networkLogs{logs: activeLogs(logs)}
	case pages == 0 && hasStatus(err, http.StatusNotFound) && len(c.logs.logs) == 0:
		c.logs = networkLogs{}
		pause = absentLogsInterval
	case pages == 0 && hasStatus(err, http.StatusNotFound): // A proxy may say so for a moment, so look again soon.
		c.logs = networkLogs{}
	case hasStatus(err, http.StatusUnauthorized, http.StatusForbidden):
		c.logs.failure = fmt.Sprintf("%v; let the credentials GET /v2.0/log/logs", err)
		pause = absentLogsInterval
	default:
		c.logs.failure = err.Error()
	}
	c.logsDue = time.Now().Add(pause)
}

// activeLogs returns those that concern security groups and are enabled, in a fixed order.
func activeLogs(logs []neutronLog) []neutronLog {
	logs = slices.DeleteFunc(logs, func(l neutronLog) bool { return l.Type != "security_group" || l.Enabled.isFalse() })
	return sortByID(logs, func(l neutronLog) value { return l.ID })
}

// addLogs makes the ports log what Neutron's logs ask for.
func (b *builder) addLogs(heard networkLogs, groups []neutronGroup) {
	if heard.failure != "" {
		b.noticef("changes to Neutron's network logs are not followed: %s", heard.failure)
	}
	projects := map[string]value{}
	for _, group := range groups {
		projects[string(group.ID)] = group.Project
	}
	for _, log := range heard.logs {
		for i := range b.Ports {
			if !b.Ports[i].Unfiltered {
				log.applyTo(&b.Ports[i], projects)
			}
		}
	}
}

// applyTo chooses ports and groups as Neutron's server does for its own agent. Drops belong to no group, so
// a port that is chosen logs them all.
func (l *neutronLog) applyTo(port *policy.Port, projects map[string]value) {
	var chosen bool
	switch {
	case l.Port != "":
		chosen = port.Name == string(l.Port)
	case l.Group != "":
		chosen = slices.Contains(port.SecurityGroups, string(l.Group))
	default:
		chosen = l.Project != "" && slices.ContainsFunc(port.SecurityGroups, func(id string) bool { return projects[id] == l.Project })
	}
	if !chosen {
		return
	}
	port.LogDrops = port.LogDrops || l.Event == "DROP" || l.Event == "ALL"
	for _, id := range port.SecurityGroups {
		wanted := (l.Event == "ACCEPT" || l.Event == "ALL") && (l.Group == "" || id == string(l.Group))
		if wanted && !slices.Contains(port.LoggedGroups, id) {
			port.LoggedGroups = append(port.LoggedGroups, id)
		}
	}
}
