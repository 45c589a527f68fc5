package bridge

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ovn-kubernetes/libovsdb/cache"
	"github.com/ovn-kubernetes/libovsdb/client"
	"github.com/ovn-kubernetes/libovsdb/model"
	"github.com/ovn-kubernetes/libovsdb/ovsdb"
)

const restoreWaitKey = "flow-restore-wait"

type rootRow struct {
	UUID        string            `ovsdb:"_uuid"`
	OtherConfig map[string]string `ovsdb:"other_config"`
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
	ExternalIDs   map[string]string `ovsdb:"external_ids"`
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
	ExternalIDs map[string]string `ovsdb:"external_ids"`
}

// tables is a snapshot of libovsdb's cache, which replaces a row rather than change it.
type tables struct {
	roots      map[string]*rootRow
	bridges    map[string]*bridgeRow
	ports      map[string]*portRow
	interfaces map[string]*interfaceRow
}

type database struct {
	client   client.Client
	bridge   string
	closed   chan struct{}
	snapshot tables
	current  *View
}

func openDatabase(ctx context.Context, path, bridge string, wake func()) (*database, error) {
	probe, err := dial(ctx, path, "ovsdb-server") // libovsdb's own errors hide the cause.
	if err != nil {
		return nil, err
	}
	_ = probe.Close()
	root, br, port, iface := &rootRow{}, &bridgeRow{}, &portRow{}, &interfaceRow{}
	schema, err := model.NewClientDBModel("Open_vSwitch", map[string]model.Model{
		"Open_vSwitch": root, "Bridge": br, "Port": port, "Interface": iface,
	})
	if err != nil {
		return nil, err
	}
	db := &database{bridge: bridge, closed: make(chan struct{})}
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
	ctx, cancel := context.WithTimeout(ctx, replyTimeout)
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
			client.WithTable(root, &root.OtherConfig),
			client.WithTable(br, &br.Name, &br.DatapathType, &br.FailMode, &br.Controller, &br.McastSnooping,
				&br.Protocols, &br.FloodVLANs, &br.Ports, &br.ExternalIDs),
			client.WithTable(port, &port.Name, &port.Interfaces, &port.Tag, &port.Trunks, &port.VLANMode,
				&port.LACP, &port.ActiveMember, &port.OtherConfig),
			client.WithTable(iface, &iface.Name, &iface.Type, &iface.OFPort, &iface.MACInUse, &iface.ExternalIDs),
		))
	}
	if err != nil {
		db.close()
		return nil, fmt.Errorf("ovsdb-server at %s does not answer: %w", path, err)
	}
	return db, nil
}

func (db *database) close() {
	close(db.closed)
	db.client.Close()
}

var errDatabaseGone = absentError("the connection to ovsdb-server is lost")

func (db *database) view() (*View, error) {
	// A transaction reaches the cache table by table, so read until two reads agree.
	for {
		rows := db.client.Cache()
		if rows == nil || !db.client.Connected() {
			return nil, errDatabaseGone
		}
		latest := tables{
			roots: rowsOf[rootRow](rows, "Open_vSwitch"), bridges: rowsOf[bridgeRow](rows, "Bridge"),
			ports: rowsOf[portRow](rows, "Port"), interfaces: rowsOf[interfaceRow](rows, "Interface"),
		}
		if latest.equal(&db.snapshot) {
			break
		}
		db.snapshot, db.current = latest, nil
	}
	var err error
	if db.current == nil {
		db.current, err = db.snapshot.view(db.bridge)
	}
	return db.current, err
}

func (t *tables) equal(other *tables) bool {
	return maps.Equal(t.roots, other.roots) && maps.Equal(t.bridges, other.bridges) &&
		maps.Equal(t.ports, other.ports) && maps.Equal(t.interfaces, other.interfaces)
}

func rowsOf[Row any](rows *cache.TableCache, table string) map[string]*Row {
	cached := rows.Table(table).RowsShallow()
	typed := make(map[string]*Row, len(cached))
	for id, row := range cached {
		typed[id], _ = row.(*Row)
	}
	return typed
}

// catchUp relies on the server sending all pending updates before any reply.
func (db *database) catchUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, replyTimeout)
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

// Record sets and removes keys in the bridge's external_ids.
func (b *Bridge) Record(ctx context.Context, set map[string]string, remove []string) error {
	where := ovsdb.NewCondition("name", ovsdb.ConditionEqual, b.name)
	return b.db.editMap(ctx, "Bridge", where, "external_ids", set, remove)
}

// EndRestoreWait lets a switch that was started with flow-restore-wait pass packets.
func (b *Bridge) EndRestoreWait(ctx context.Context) error {
	where := ovsdb.NewCondition("next_cfg", ovsdb.ConditionGreaterThanOrEqual, 0)
	return b.db.editMap(ctx, "Open_vSwitch", where, "other_config", nil, []string{restoreWaitKey})
}

func (db *database) editMap(ctx context.Context, table string, where ovsdb.Condition, column string, set map[string]string, remove []string) error {
	keys, pairs := ovsdb.OvsSet{}, ovsdb.OvsMap{GoMap: map[any]any{}}
	for _, key := range slices.AppendSeq(remove, maps.Keys(set)) {
		keys.GoSet = append(keys.GoSet, key)
	}
	if len(keys.GoSet) == 0 {
		return nil
	}
	for key, value := range set {
		pairs.GoMap[key] = value
	}
	edit := ovsdb.Operation{Op: ovsdb.OperationMutate, Table: table, Where: []ovsdb.Condition{where}, Mutations: []ovsdb.Mutation{
		{Column: column, Mutator: ovsdb.MutateOperationDelete, Value: keys},
		{Column: column, Mutator: ovsdb.MutateOperationInsert, Value: pairs},
	}}
	ctx, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	results, err := db.client.Transact(ctx, edit)
	if err == nil {
		_, err = ovsdb.CheckOperationResults(results, []ovsdb.Operation{edit})
	}
	if err != nil {
		return fmt.Errorf("cannot write %s:%s in OVSDB: %w", table, column, err)
	}
	return nil
}
