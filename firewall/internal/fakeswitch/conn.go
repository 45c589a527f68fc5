package fakeswitch

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/internal/bridge"
	"github.com/ovsfw/ovsfw/firewall/internal/bridge/ofctl"
	"github.com/ovsfw/ovsfw/firewall/internal/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/internal/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/internal/bridge/socket"
	"github.com/ovsfw/ovsfw/firewall/internal/enforce"
	"github.com/ovsfw/ovsfw/firewall/internal/flow"
)

const errGone = socket.Absent("the fake switch is gone")

// Conn is a connection to the switch. Its methods are those of [enforce.Switch].
type Conn struct {
	*Switch
	wake    func()
	view    *ovsdb.View
	ignore  openflow.Ignore
	changes openflow.Changes
}

// Connect fails while the switch is stopped.
func (s *Switch) Connect(_ context.Context, wake func()) (enforce.Switch, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return nil, errGone
	}
	c := &Conn{Switch: s, wake: wake, view: s.view, changes: openflow.Changes{Flows: map[uint8]int{}}}
	s.conns[c] = true
	return c, nil
}

// Listening reports whether [Switch.Connect] would work.
func (s *Switch) Listening(context.Context) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.stopped
}

func (c *Conn) catchUp() {
	c.view = c.Switch.view
	c.wake()
}

// call does a method's work under the lock, after whatever a test has set in its way.
func (c *Conn) call(ctx context.Context, method string, work func(*State) error) error {
	c.mu.Lock()
	lag, before := c.lag, c.beforeOne[method]
	delete(c.beforeOne, method)
	c.mu.Unlock()
	if before != nil {
		before()
	}
	if lag > 0 {
		select {
		case <-time.After(lag):
		case <-ctx.Done():
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.state.Calls = append(c.state.Calls, method)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case !c.conns[c]:
		return errGone
	case c.failures[method] != nil:
		return c.failures[method]
	}
	return work(&c.state)
}

//revive:disable:exported

func (c *Conn) Close() { c.Edit(func(*State) { delete(c.conns, c) }) }

func (c *Conn) View() (*ovsdb.View, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.view, nil
}

func (c *Conn) CatchUp(ctx context.Context) error {
	return c.call(ctx, "CatchUp", func(*State) error {
		c.view = c.Switch.view
		return nil
	})
}

// write changes OVSDB. Its writer hears of that before the reply.
func (c *Conn) write(state *State, set map[string]string, remove []string) {
	for _, key := range remove {
		delete(state.View.ExternalIDs, key)
	}
	maps.Copy(state.View.ExternalIDs, set)
	c.publish()
	c.catchUp()
}

func (c *Conn) Reserve(ctx context.Context, view *ovsdb.View, set map[string]string) error {
	return c.call(ctx, "Reserve", func(state *State) error {
		if !maps.EqualFunc(view.Neighbours, state.View.Neighbours, maps.Equal) {
			return ovsdb.ErrConflict
		}
		c.write(state, set, nil)
		return nil
	})
}

func (c *Conn) Record(ctx context.Context, set map[string]string, remove []string) error {
	if len(set)+len(remove) == 0 {
		return nil
	}
	return c.call(ctx, "Record", func(state *State) error {
		c.write(state, set, remove)
		return nil
	})
}

func (c *Conn) EndRestoreWait(ctx context.Context) error {
	return c.call(ctx, "EndRestoreWait", func(state *State) error {
		state.View.RestoreWait = false
		c.write(state, nil, nil)
		return nil
	})
}

func (c *Conn) Flows(ctx context.Context) (flows []flow.Flow, err error) {
	err = c.call(ctx, "Flows", func(state *State) error {
		flows = state.Dump()
		return nil
	})
	return flows, err
}

func (c *Conn) MonitorFlows(ctx context.Context, ignore openflow.Ignore) error {
	return c.call(ctx, "MonitorFlows", func(*State) error {
		c.ignore = ignore
		return nil
	})
}

func (c *Conn) Changes(ctx context.Context) (changes openflow.Changes, err error) {
	err = c.call(ctx, "Changes", func(*State) error {
		changes, c.changes = c.changes, openflow.Changes{Flows: map[uint8]int{}}
		return nil
	})
	return changes, err
}

func (c *Conn) ExpectCommit(context.Context) (done func()) { return func() {} }

func (c *Conn) Commit(ctx context.Context, bundle flow.Bundle) error {
	if bundle.IsEmpty() {
		return nil
	}
	if bundle.Len() == 0 {
		return c.call(ctx, "Lease", func(*State) error {
			c.applyLeases(bundle)
			return nil
		})
	}
	return c.call(ctx, "Commit", func(state *State) error {
		if c.overflows(bundle) {
			return &ofctl.RefusedError{Reason: "OFPFMFC_TABLE_FULL"}
		}
		loss := c.nextLoss
		c.nextLoss = 0
		switch loss {
		case NeverArrives:
		case Arrives:
			c.apply(bundle)
		case ArrivesLate:
			time.AfterFunc(time.Second, func() { c.Edit(func(*State) { c.apply(bundle) }) })
		default:
			c.apply(bundle)
			state.Confirmed++
			return nil
		}
		return errors.New("the fake switch does not answer")
	})
}

// overflows counts as the switch does, which meets a bundle's additions before its deletions.
func (c *Conn) overflows(bundle flow.Bundle) bool {
	sizes := map[uint8]int{}
	for key := range c.state.Flows {
		sizes[key.Table]++
	}
	return slices.ContainsFunc(bundle.Add, func(f flow.Flow) bool {
		if _, replaces := c.state.Flows[f.Key]; replaces {
			return false
		}
		sizes[f.Table]++
		limit, limited := c.maxFlows[f.Table]
		return limited && sizes[f.Table] > limit
	})
}

func (c *Conn) Ports(ctx context.Context) (ports map[uint16]openflow.PortState, err error) {
	err = c.call(ctx, "Ports", func(state *State) error {
		ports = maps.Clone(state.Ports)
		for number, port := range ports {
			port.Fragments = state.Fragments
			ports[number] = port
		}
		return nil
	})
	return ports, err
}

func (c *Conn) SetNoFlood(ctx context.Context, ports map[uint16]openflow.PortState) error {
	if len(ports) == 0 {
		return nil
	}
	return c.call(ctx, "SetNoFlood", func(state *State) (err error) {
		for number, wanted := range ports {
			port, found := state.Ports[number]
			if !found {
				err = errors.New("the fake switch has no such port")
				continue
			}
			port.NoFlood = wanted.NoFlood
			state.Ports[number], state.CacheIsStale = port, true
		}
		return err
	})
}

// Reach has every packet reach every interface, or none.
func (c *Conn) Reach(ctx context.Context, packets []string) (all []map[string]bool, err error) {
	err = c.call(ctx, "Reach", func(state *State) error {
		reached := map[string]bool{}
		for _, iface := range state.View.Interfaces {
			reached[iface.Name] = state.CutsOff == nil || !slices.ContainsFunc(state.Dump(), state.CutsOff)
		}
		all = slices.Repeat([]map[string]bool{reached}, len(packets))
		return nil
	})
	return all, err
}

func (c *Conn) Settle(ctx context.Context, _ *ovsdb.View) error {
	return c.call(ctx, "Settle", func(state *State) error {
		state.CacheIsStale = false
		return nil
	})
}

func (c *Conn) ForgetMACs(ctx context.Context, stale func(port, vlan uint16, mac [6]byte) bool) (forgot bool, err error) {
	err = c.call(ctx, "ForgetMACs", func(state *State) error {
		for mac, port := range state.MACs {
			forgot = forgot || stale(port, 5, mac)
		}
		if forgot {
			clear(state.MACs)
			state.CacheIsStale = true
		}
		return nil
	})
	return forgot, err
}

func (c *Conn) LimitZones(ctx context.Context, _ *ovsdb.View, limits map[uint16]uint32) error {
	return c.call(ctx, "LimitZones", func(state *State) error {
		maps.Copy(state.Limits, limits)
		maps.DeleteFunc(state.Limits, func(_ uint16, limit uint32) bool { return limit == 0 })
		return nil
	})
}

func (c *Conn) EmptyZones(ctx context.Context, _ *ovsdb.View, zones map[uint16]bool) error {
	return c.call(ctx, "EmptyZones", func(state *State) error {
		state.Connections = slices.DeleteFunc(state.Connections, func(e ctmark.Entry) bool { return zones[e.Zone] })
		return nil
	})
}

func (c *Conn) WalkConnections(ctx context.Context, _ *ovsdb.View, filter ctmark.Filter, visit func(ctmark.Entry)) error {
	return c.call(ctx, "WalkConnections", func(state *State) error {
		for _, e := range state.Connections {
			if (filter.Zones == nil || filter.Zones[e.Zone]) && (e.Marked() || !filter.MarkedOnly) {
				visit(e)
			}
		}
		return nil
	})
}

func (c *Conn) SweepMarks(ctx context.Context, _ *ovsdb.View, sweep ctmark.Sweep) (results []ctmark.Result, err error) {
	err = c.call(ctx, "SweepMarks", func(state *State) error {
		for i, e := range state.Connections {
			if !e.Marked() || sweep.Zones != nil && !sweep.Zones[e.Zone] {
				continue
			}
			judgement, chosen, err := sweep.Judge(ctx, e)
			if err != nil {
				return err
			}
			result := ctmark.Result{Entry: e, Judgement: judgement, Action: ctmark.Kept}
			if chosen && judgement.Verdict == ctmark.Allowed {
				state.Connections[i].Mark &^= 1
				result.Action = ctmark.Cleared
			}
			if chosen {
				results = append(results, result)
			}
		}
		return nil
	})
	return results, err
}

func (c *Conn) ParkControllers(ctx context.Context, park bool) error {
	if view, _ := c.View(); !view.HasController || view.ControllerParked == park {
		return nil
	}
	return c.call(ctx, "ParkControllers", func(state *State) error {
		state.View.ControllerParked = park
		c.write(state, nil, nil)
		return nil
	})
}

func (c *Conn) AwaitSwitch(ctx context.Context) error {
	return c.call(ctx, "AwaitSwitch", func(*State) error { return nil })
}

func (c *Conn) SetShut(ctx context.Context, ports map[uint16]openflow.PortState) error {
	return c.call(ctx, "SetShut", func(state *State) error {
		for number, port := range state.Ports {
			if wanted, found := ports[number]; found {
				port.Shut = wanted.Shut
				state.Ports[number] = port
			}
		}
		return nil
	})
}

// SetFragments, JoinSmallFragments and Capacity are not among the calls, as their order matters to nobody.
func (c *Conn) SetFragments(_ context.Context, mode openflow.Fragments) error {
	c.Edit(func(state *State) { state.Fragments = mode })
	return nil
}

func (c *Conn) JoinSmallFragments(context.Context, *ovsdb.View) error { return nil }

func (c *Conn) Capacity(context.Context, *ovsdb.View) (capacity bridge.Capacity, err error) {
	c.Edit(func(state *State) { capacity = state.Capacity })
	return capacity, nil
}
