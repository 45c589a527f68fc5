// Package ovsdb follows what OVSDB says about a bridge, and keeps ovsfw's records there.
package ovsdb

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/ovn-kubernetes/libovsdb/cache"
	"github.com/ovn-kubernetes/libovsdb/client"
	"github.com/ovn-kubernetes/libovsdb/model"

	"github.com/ovsfw/ovsfw/firewall/socket"
)

const (
	restoreWaitKey = "flow-restore-wait"
	// The package's script sets these two in the switch's external_ids.
	guardedKey, holdKey = "ovsfw-guarded", "ovsfw-hold"
)

type rootRow struct {
	UUID        string            `ovsdb:"_uuid"`
	OtherConfig map[string]string `ovsdb:"other_config"`
	ExternalIDs map[string]string `ovsdb:"external_ids"`
}

type bridgeRow struct {
	UUID          string            `ovsdb:"_uuid"`
	Name          string            `ovsdb:"name"`
	DatapathType  string            `ovsdb:"datapath_type"`
	FailMode      *string           `ovsdb:"fail_mode"`
	Controller    []string          `ovsdb:"controller"`
	McastSnooping bool              `ovsdb:"mcast_snooping_enable"`
	Protocols     []string          `ovsdb:"protocols"`
	FloodVLANs    []int             `ovsdb:"flood_vlans"`
	Ports         []string          `ovsdb:"ports"`
	Mirrors       []string          `ovsdb:"mirrors"`
	FlowTables    map[int]string    `ovsdb:"flow_tables"`
	ExternalIDs   map[string]string `ovsdb:"external_ids"`
	OtherConfig   map[string]string `ovsdb:"other_config"`
}

type portRow struct {
	UUID         string            `ovsdb:"_uuid"`
	Name         string            `ovsdb:"name"`
	Interfaces   []string          `ovsdb:"interfaces"`
	Tag          *int              `ovsdb:"tag"`
	Trunks       []int             `ovsdb:"trunks"`
	VLANMode     *string           `ovsdb:"vlan_mode"`
	LACP         *string           `ovsdb:"lacp"`
	ActiveMember *string           `ovsdb:"bond_active_slave"`
	OtherConfig  map[string]string `ovsdb:"other_config"`
}

type interfaceRow struct {
	UUID        string            `ovsdb:"_uuid"`
	Name        string            `ovsdb:"name"`
	Type        string            `ovsdb:"type"`
	OFPort      *int              `ovsdb:"ofport"`
	MACInUse    *string           `ovsdb:"mac_in_use"`
	Status      map[string]string `ovsdb:"status"`
	ExternalIDs map[string]string `ovsdb:"external_ids"`
}

type mirrorRow struct {
	UUID       string  `ovsdb:"_uuid"`
	Name       string  `ovsdb:"name"`
	OutputPort *string `ovsdb:"output_port"`
	OutputVLAN *int    `ovsdb:"output_vlan"`
}

type controllerRow struct {
	UUID        string            `ovsdb:"_uuid"`
	Target      string            `ovsdb:"target"`
	Connected   bool              `ovsdb:"is_connected"`
	ExternalIDs map[string]string `ovsdb:"external_ids"`
}

// tables is a snapshot of libovsdb's cache, which replaces a row rather than change it.
type tables struct {
	roots       map[string]*rootRow
	bridges     map[string]*bridgeRow
	ports       map[string]*portRow
	interfaces  map[string]*interfaceRow
	mirrors     map[string]*mirrorRow
	controllers map[string]*controllerRow
}

// Database is a connection to ovsdb-server, on behalf of one bridge.
type Database struct {
	client   client.Client
	bridge   string
	version  Version
	closed   chan struct{}
	snapshot tables
	current  *View
}

// Open connects to the socket at path. Wake, which must not block, is called after any change.
func Open(ctx context.Context, path, bridge string, version Version, wake func()) (*Database, error) {
	probe, err := socket.Dial(ctx, path, "ovsdb-server") // libovsdb's own errors hide the cause.
	if err != nil {
		return nil, err
	}
	_ = probe.Close()
	root := &rootRow{}
	br := &bridgeRow{}
	port := &portRow{}
	iface := &interfaceRow{}
	mirror := &mirrorRow{}
	controller := &controllerRow{}
	schema, err := model.NewClientDBModel("Open_vSwitch", map[string]model.Model{
		"Open_vSwitch": root, "Bridge": br, "Port": port, "Interface": iface, "Mirror": mirror, "Controller": controller,
	})
	if err != nil {
		return nil, err
	}
	db := &Database{bridge: bridge, version: version, closed: make(chan struct{})}
	if db.client, err = client.NewOVSDBClient(schema, client.WithEndpoint("unix:"+path)); err != nil {
		return nil, err
	}
	go func() {
		select {
		case <-db.client.DisconnectNotify():
			wake()
		case <-db.closed:
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, socket.ReplyTimeout)
	defer cancel()
	if err = db.client.Connect(ctx); err == nil {
		if rows := db.client.Cache(); rows != nil {
			rows.AddEventHandler(&cache.EventHandlerFuncs{
				AddFunc:    func(string, model.Model) { wake() },
				UpdateFunc: func(string, model.Model, model.Model) { wake() },
				DeleteFunc: func(string, model.Model) { wake() },
			})
		}
		// Naming the columns keeps statistics, which change all the time, from waking us.
		_, err = db.client.Monitor(ctx, db.client.NewMonitor(
			client.WithTable(root, &root.OtherConfig, &root.ExternalIDs),
			client.WithTable(br, &br.Name, &br.DatapathType, &br.FailMode, &br.Controller, &br.McastSnooping,
				&br.Protocols, &br.FloodVLANs, &br.Ports, &br.Mirrors, &br.FlowTables, &br.ExternalIDs, &br.OtherConfig),
			client.WithTable(port, &port.Name, &port.Interfaces, &port.Tag, &port.Trunks, &port.VLANMode,
				&port.LACP, &port.ActiveMember, &port.OtherConfig),
			client.WithTable(iface, &iface.Name, &iface.Type, &iface.OFPort, &iface.MACInUse, &iface.Status, &iface.ExternalIDs),
			client.WithTable(mirror, &mirror.Name, &mirror.OutputPort, &mirror.OutputVLAN),
			client.WithTable(controller, &controller.Target, &controller.Connected, &controller.ExternalIDs),
		))
	}
	if err != nil {
		db.Close()
		return nil, fmt.Errorf("ovsdb-server at %s does not answer: %w", path, err)
	}
	return db, nil
}

// SetVersion is for a switch that had not said its version by [Open].
func (db *Database) SetVersion(version Version) {
	db.version = version
	db.current = nil
}

// Close ends the connection.
func (db *Database) Close() {
	close(db.closed)
	db.client.Close()
}

var errDatabaseGone = socket.Absent("the connection to ovsdb-server is lost")

// View returns the same pointer for as long as nothing has changed.
func (db *Database) View() (*View, error) {
	// A transaction reaches the cache table by table, so read until two reads agree.
	for {
		rows := db.client.Cache()
		if rows == nil || !db.client.Connected() {
			return nil, errDatabaseGone
		}
		latest := tables{
			roots: rowsOf[rootRow](rows, "Open_vSwitch"), bridges: rowsOf[bridgeRow](rows, "Bridge"),
			ports: rowsOf[portRow](rows, "Port"), interfaces: rowsOf[interfaceRow](rows, "Interface"),
			mirrors: rowsOf[mirrorRow](rows, "Mirror"), controllers: rowsOf[controllerRow](rows, "Controller"),
		}
		if latest.equal(&db.snapshot) {
			break
		}
		db.snapshot = latest
		db.current = nil
	}
	var err error
	if db.current == nil {
		db.current, err = db.snapshot.view(db.bridge, db.version)
	}
	return db.current, err
}

func (t *tables) equal(other *tables) bool {
	return maps.Equal(t.roots, other.roots) && maps.Equal(t.bridges, other.bridges) &&
		maps.Equal(t.ports, other.ports) && maps.Equal(t.interfaces, other.interfaces) &&
		maps.Equal(t.mirrors, other.mirrors) && maps.Equal(t.controllers, other.controllers)
}

func rowsOf[Row any](rows *cache.TableCache, table string) map[string]*Row {
	cached := rows.Table(table).RowsShallow()
	typed := make(map[string]*Row, len(cached))
	for id, row := range cached {
		typed[id], _ = row.(*Row)
	}
	return typed
}

// CatchUp waits until [Database.View] shows every transaction that ended before the call.
// It relies on the server sending all pending updates before any reply.
func (db *Database) CatchUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, socket.ReplyTimeout)
	defer cancel()
	err := db.client.Echo(ctx)
	switch {
	case errors.Is(err, client.ErrNotConnected):
		return errDatabaseGone
	case err != nil:
		return fmt.Errorf("ovsdb-server does not answer: %w", errors.Join(ctx.Err(), err))
	}
	return nil
}
