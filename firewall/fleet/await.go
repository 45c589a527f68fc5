package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	shortestPoll = 20 * time.Millisecond
	longestPoll  = 500 * time.Millisecond
)

// progress is how far a manifest has come.
type progress struct {
	enforcing, awaited, gone []string
	failures                 []error
}

// progressOf looks at the canaries, none of which may be gone, or without any at all hosts.
func progressOf(hosts []*Host, serial uint64, canaries []string) (p progress) {
	failf := func(format string, args ...any) { p.failures = append(p.failures, fmt.Errorf(format, args...)) }
	for _, id := range canaries {
		if !slices.ContainsFunc(hosts, func(host *Host) bool { return host.ID == id && host.Live }) {
			failf("host %s is gone", id)
		}
	}
	for _, host := range hosts {
		switch {
		case len(canaries) > 0 && !slices.Contains(canaries, host.ID):
		case !host.Live:
			p.gone = append(p.gone, host.ID)
		case host.Refused == serial:
			failf("host %s refused the policy, and keeps its last one: %s", host.ID, host.Refusal)
		case host.Serial != serial:
			p.awaited = append(p.awaited, host.ID)
		case len(host.Problems) > 0:
			failf("host %s is unhealthy: %s", host.ID, strings.Join(host.Problems, "; "))
		default:
			p.enforcing = append(p.enforcing, host.ID)
		}
	}
	return p
}

// await returns when the hosts have answered the manifest with that serial, and have been well for
// the time to hold. It asks again and again, where a watch would have to outlive members and compactions.
func (a *Admin) await(ctx context.Context, serial uint64, canaries []string, timeout, hold time.Duration) (progress, error) {
	var p progress
	var wellSince time.Time
	start := time.Now()
	for lastAnswer := start; ; {
		asked := time.Now()
		hosts, overtaken, err := a.poll(ctx, serial)
		switch {
		case ctx.Err() != nil:
			return p, errors.New("interrupted while waiting for the hosts")
		case err != nil && time.Since(lastAnswer) > max(timeout, electionTime):
			return p, fmt.Errorf("cannot tell which hosts enforce the policy: %w", err)
		case err != nil:
			sleep(ctx, shortestPoll)
			_ = a.reconnect(ctx) // The next poll finds out.
			continue
		}
		lastAnswer = time.Now()
		p = progressOf(hosts, serial, canaries)
		answered := len(p.awaited) == 0
		if answered && wellSince.IsZero() {
			wellSince = time.Now()
		}
		switch {
		case len(p.failures) > 0 && (answered || len(canaries) > 0):
			return p, errors.Join(p.failures...)
		case answered && time.Since(wellSince) >= hold:
			return p, nil
		case overtaken:
			return p, errors.New("another push replaced the policy before every host had it")
		case !answered && time.Since(start) > timeout:
			return p, errors.Join(append(p.failures, lateHosts(hosts, p.awaited, timeout)...)...)
		}
		sleep(ctx, min(shortestPoll+3*time.Since(asked)+time.Since(start)/20, longestPoll))
	}
}

func (a *Admin) poll(ctx context.Context, serial uint64) (hosts []*Host, overtaken bool, err error) {
	if hosts, err = a.readHosts(ctx); err != nil {
		return nil, false, err
	}
	data, _, err := a.get(ctx, a.keys.manifest())
	if err != nil {
		return nil, false, err
	}
	m, _ := decodeManifest(data) // One that cannot be read is not ours either.
	return hosts, m == nil || m.Serial != serial, nil
}

func lateHosts(hosts []*Host, awaited []string, timeout time.Duration) (late []error) {
	for _, host := range hosts {
		if slices.Contains(awaited, host.ID) {
			said := append([]string{fmt.Sprintf("host %s does not enforce the policy after %s", host.ID, timeout)}, host.Problems...)
			late = append(late, errors.New(strings.Join(said, "; ")))
		}
	}
	return late
}
