package firewall

import (
	"context"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/bridge"
	"github.com/ovsfw/ovsfw/firewall/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/flow"
)

// Switch is a connection to a bridge, as far as a transaction needs one. Package bridge has the real
// one, with the documentation of each method, and package fakeswitch has a fake. The contract test
// there keeps the two alike.
type Switch interface {
	Database
	FlowTables
	Datapath
	Packets
	Close()
}

// Database is the bridge's part of OVSDB.
type Database interface {
	View() (*ovsdb.View, error)
	CatchUp(ctx context.Context) error
	Reserve(ctx context.Context, view *ovsdb.View, set map[string]string) error
	Record(ctx context.Context, set map[string]string, remove []string) error
	SetPrefixFields(ctx context.Context, view *ovsdb.View, fields map[uint8][]string) error
	EndRestoreWait(ctx context.Context) error
	ParkControllers(ctx context.Context, park bool) error
	AwaitSwitch(ctx context.Context) error
}

// FlowTables is what decides where a packet goes: the flows, their meters, and the ports' flags.
type FlowTables interface {
	Flows(ctx context.Context) ([]flow.Flow, error)
	FlowsInPieces(ctx context.Context) ([]flow.Flow, error)
	CountedFlows(ctx context.Context, tables ...uint8) ([]flow.Flow, error)
	MonitorFlows(ctx context.Context, ignore openflow.Ignore) error
	Changes(ctx context.Context) (openflow.Changes, error)
	ExpectCommit(ctx context.Context) (done func())
	Commit(ctx context.Context, bundle flow.Bundle) error
	Ports(ctx context.Context) (map[uint16]openflow.PortState, error)
	SilentPorts(ctx context.Context) (map[uint16]bool, error)
	SetNoFlood(ctx context.Context, ports map[uint16]openflow.PortState) error
	SetShut(ctx context.Context, ports map[uint16]openflow.PortState) error
	SetFragments(ctx context.Context, mode openflow.Fragments) error
	Meters(ctx context.Context) (map[uint32]openflow.Meter, error)
	ChangeMeters(ctx context.Context, changes openflow.MeterChanges) error
	Reach(ctx context.Context, packets []string) ([]map[string]bool, error)
}

// Datapath is what remembers packets: the cache, the MAC table and conntrack. A sweep may use it
// beside the next transaction.
type Datapath interface {
	Settle(ctx context.Context, view *ovsdb.View) error
	ForgetMACs(ctx context.Context, stale func(port, vlan uint16, mac [6]byte) bool) (forgot bool, err error)
	Capacity(ctx context.Context, view *ovsdb.View) (bridge.Capacity, error)
	JoinSmallFragments(ctx context.Context, view *ovsdb.View) error
	LimitZones(ctx context.Context, view *ovsdb.View, limits map[uint16]uint32) error
	ChangeLimits(ctx context.Context, view *ovsdb.View, limits map[uint16]uint32) error
	EmptyZones(ctx context.Context, view *ovsdb.View, zones map[uint16]bool) error
	IsCrowded(ctx context.Context, view *ovsdb.View) (bool, error)
	HasHelper(ctx context.Context, view *ovsdb.View, name string, spareZone uint16) (bool, error)
	ForgetTCP(ctx context.Context, zone uint16) error
	InsertConnections(ctx context.Context, view *ovsdb.View, entries []ctmark.Entry) error
	WalkConnections(ctx context.Context, view *ovsdb.View, filter ctmark.Filter, visit func(ctmark.Entry)) error
	SweepMarks(ctx context.Context, view *ovsdb.View, sweep ctmark.Sweep) ([]*ctmark.Result, error)
}

// Packets is how a daemon gets and sends packets. Any goroutine may use it.
type Packets interface {
	Listen(ctx context.Context, controllerID uint16, handle func(openflow.PacketIn)) (stop func(), gone <-chan struct{}, err error)
	SendFrame(port uint16, frame []byte) error
	MeterDrops(ctx context.Context) (map[uint32]uint64, error)
}
