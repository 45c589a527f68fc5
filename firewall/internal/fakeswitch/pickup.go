package fakeswitch

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/internal/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/internal/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// applyLeases tells nobody, as the product ignores such events.
func (s *Switch) applyLeases(bundle flow.Bundle) {
	for _, purge := range bundle.Purge {
		maps.DeleteFunc(s.state.Leases, func(key flow.Key, _ time.Time) bool { return key.Table == purge.Table && purge.Match.Covers(key.Match) })
	}
	for _, lease := range bundle.Leases {
		s.state.Leases[lease.Key] = time.Now().Add(time.Duration(lease.Seconds) * time.Second)
	}
}

// LiveLeases counts those that have not ended.
func (s State) LiveLeases() (count int) {
	for _, end := range s.Leases {
		if time.Now().Before(end) {
			count++
		}
	}
	return count
}

//revive:disable:exported

func (c *Conn) SilentPorts(ctx context.Context) (silent map[uint16]bool, err error) {
	err = c.call(ctx, "SilentPorts", func(state *State) error {
		silent = maps.Clone(state.Silent)
		return nil
	})
	return silent, err
}

func (c *Conn) ForgetTCP(ctx context.Context, zone uint16) error {
	return c.call(ctx, "ForgetTCP", func(state *State) error {
		state.Connections = slices.DeleteFunc(state.Connections, func(e ctmark.Entry) bool { return e.Zone == zone && e.Protocol == policy.TCP })
		return nil
	})
}

func (c *Conn) InsertConnections(ctx context.Context, view *ovsdb.View, entries []ctmark.Entry) error {
	return c.call(ctx, "InsertConnections", func(state *State) error {
		for _, entry := range entries {
			if entry.Protocol == policy.TCP && view.Userspace {
				continue
			}
			state.Connections = append(slices.DeleteFunc(state.Connections, func(e ctmark.Entry) bool {
				return e.Zone == entry.Zone && (e.Tuple == entry.Tuple || e.Tuple == entry.Reversed())
			}), entry)
		}
		return nil
	})
}

func (c *Conn) HasHelper(ctx context.Context, _ *ovsdb.View, name string, _ uint16) (found bool, err error) {
	err = c.call(ctx, "HasHelper", func(state *State) error {
		found = name != state.MissingHelper
		return nil
	})
	return found, err
}

func (c *Conn) IsCrowded(context.Context, *ovsdb.View) (bool, error) { return c.State().Crowded, nil }

// SetPrefixFields has nothing to do, as the fake has no datapath flows.
func (c *Conn) SetPrefixFields(context.Context, *ovsdb.View, map[uint8][]string) error { return nil }
