package fleet

import (
	"fmt"
	"slices"
	"time"
)

// keptVersions is how far back a fleet can be rolled.
const keptVersions = 5

// A manifest says which policy each host is to enforce. It is the one key that a push changes.
type manifest struct {
	Format int `json:"format"`
	// Serial rises with every change, also with a rollback. A host never goes down.
	Serial  uint64  `json:"serial"`
	Current Version `json:"current"`
	Canary  *Canary `json:"canary,omitempty"`
	Trial   *Trial  `json:"trial,omitempty"`
	// Earlier has the newest first.
	Earlier []Version `json:"earlier,omitempty"`
}

// Version is a policy that has been stored.
type Version struct {
	// Digest is the SHA-256 of the chunks, in hex.
	Digest string    `json:"digest"`
	Chunks int       `json:"chunks"`
	Ports  int       `json:"ports"`
	Pushed time.Time `json:"pushed"`
}

// Name is what people call the version.
func (v Version) Name() string { return shortDigest(v.Digest) }

func shortDigest(digest string) string { return digest[:min(12, len(digest))] }

// Canary is a version that only some hosts have.
type Canary struct {
	Version
	Hosts []string `json:"hosts"`
}

// Trial is a version that every host has until a time. Each then goes back to the current one by its own
// clock, so that needs neither the pusher nor etcd.
type Trial struct {
	Version
	Until time.Time `json:"until"`
}

func (m *manifest) isOnTrial(now time.Time) bool { return m.Trial != nil && m.Trial.Until.After(now) }

func decodeManifest(data []byte) (*manifest, error) {
	m := &manifest{}
	if err := decodeVersioned("the fleet's manifest", data, trialFormat, m); err != nil {
		return nil, err
	}
	isDamaged := func(v Version) bool { return len(v.Digest) != 64 || v.Chunks < 1 || v.Chunks > maxChunks }
	if m.Serial == 0 || m.Serial >= 1<<53 || slices.ContainsFunc(m.versions(), isDamaged) {
		return nil, fmt.Errorf("the fleet's manifest is %w", errDamaged)
	}
	return m, nil
}

// versions lists all whose chunks must be kept.
func (m *manifest) versions() []Version {
	all := append([]Version{m.Current}, m.Earlier...)
	if m.Canary != nil {
		all = append(all, m.Canary.Version)
	}
	if m.Trial != nil {
		all = append(all, m.Trial.Version)
	}
	return all
}

// versionFor returns what a host is to enforce now, and by when that must be confirmed, or zero.
func (m *manifest) versionFor(host string, now time.Time) (v Version, confirmBy time.Time) {
	switch {
	case m.Canary != nil && slices.Contains(m.Canary.Hosts, host):
		return m.Canary.Version, time.Time{}
	case m.isOnTrial(now):
		return m.Trial.Version, m.Trial.Until
	}
	return m.Current, time.Time{}
}

// inForce is what all hosts but canaries have.
func (m *manifest) inForce() Version {
	v, _ := m.versionFor("", time.Now())
	return v
}

// with returns the manifest in which every host has v. To push a policy twice adds no step to roll back.
func (m manifest) with(v Version) manifest {
	if m.Current.Digest != "" && m.Current.Digest != v.Digest {
		m.Earlier = append([]Version{m.Current}, m.Earlier[:min(len(m.Earlier), keptVersions-1)]...)
	}
	return m.refreshedTo(v)
}

// refreshedTo is [manifest.with] for a version that differs only in its lists, which is no step either.
func (m manifest) refreshedTo(v Version) manifest {
	m.Current = v
	m.Canary = nil
	m.Trial = nil
	return m
}

// rolledBack takes back the last step, which may be a trial, or a canary that nobody has withdrawn.
func (m manifest) rolledBack() (before manifest, exists bool) {
	switch {
	case m.Canary != nil || m.Trial != nil:
		m.Canary = nil
		m.Trial = nil
	case len(m.Earlier) > 0:
		m.Current = m.Earlier[0]
		m.Earlier = m.Earlier[1:]
	default:
		return m, false
	}
	return m, true
}
