package ovsdb

import (
	"context"
	"fmt"

	wire "github.com/ovn-kubernetes/libovsdb/ovsdb"
)

// RecordLimits gives conntrack zones their limits in the database, as Open vSwitch 3.3 and later can.
// A limit of 0 deletes the zone's record. The datapath must have a record already.
func (db *Database) RecordLimits(ctx context.Context, view *View, limits map[uint16]uint32) error {
	roots, err := db.query(ctx, wire.Operation{Op: wire.OperationSelect, Table: "Open_vSwitch", Where: theOneRow, Columns: []string{"datapaths"}})
	if err != nil {
		return err
	}
	var datapath any
	for _, root := range roots[0].Rows {
		datapaths, _ := root["datapaths"].(wire.OvsMap)
		datapath = datapaths.GoMap[view.DatapathType]
	}
	if datapath == nil {
		return fmt.Errorf("OVSDB has no record of the %s datapath", view.DatapathType)
	}
	var operations []wire.Operation
	replaced := wire.OvsSet{}
	added := wire.OvsMap{GoMap: map[any]any{}}
	for zone, limit := range limits {
		replaced.GoSet = append(replaced.GoSet, int(zone))
		if name := fmt.Sprint("zone", zone); limit > 0 {
			operations = append(operations, wire.Operation{Op: wire.OperationInsert, Table: "CT_Zone", UUIDName: name, Row: wire.Row{"limit": limit}})
			added.GoMap[int(zone)] = wire.UUID{GoUUID: name}
		}
	}
	return db.transact(ctx, append(operations, wire.Operation{
		Op: wire.OperationMutate, Table: "Datapath", Where: []wire.Condition{wire.NewCondition("_uuid", wire.ConditionEqual, datapath)},
		Mutations: []wire.Mutation{
			{Column: "ct_zones", Mutator: wire.MutateOperationDelete, Value: replaced},
			{Column: "ct_zones", Mutator: wire.MutateOperationInsert, Value: added},
		},
	})...)
}
