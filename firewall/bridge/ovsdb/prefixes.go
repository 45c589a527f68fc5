package ovsdb

import (
	"context"
	"fmt"

	wire "github.com/ovn-kubernetes/libovsdb/ovsdb"
)

// ourTables is in the external_ids of the tables' settings that are ovsfw's.
var ourTables = map[string]string{"owner": "ovsfw"}

// SetPrefixFields tells the switch for which fields of each table to keep a tree of prefixes. It leaves
// alone a table that has settings already. Without fields, it takes away those that it has made.
func (db *Database) SetPrefixFields(ctx context.Context, view *View, fields map[uint8][]string) error {
	if fields == nil {
		return db.forgetPrefixFields(ctx, view)
	}
	var operations []wire.Operation
	added := wire.OvsMap{GoMap: map[any]any{}}
	for table, names := range fields {
		if view.FlowTables[int(table)] != "" {
			continue
		}
		row := fmt.Sprint("table", table)
		prefixes := wire.OvsSet{}
		for _, name := range names {
			prefixes.GoSet = append(prefixes.GoSet, name)
		}
		operations = append(operations, wire.Operation{
			Op: wire.OperationInsert, Table: "Flow_Table", UUIDName: row, Row: wire.Row{"prefixes": prefixes, "external_ids": toMap(ourTables)},
		})
		added.GoMap[int(table)] = wire.UUID{GoUUID: row}
	}
	if len(operations) == 0 {
		return nil
	}
	return db.transact(ctx, append(operations, db.editFlowTables(wire.MutateOperationInsert, added))...)
}

func (db *Database) forgetPrefixFields(ctx context.Context, view *View) error {
	if len(view.FlowTables) == 0 {
		return nil
	}
	ours := []wire.Condition{wire.NewCondition("external_ids", wire.ConditionIncludes, toMap(ourTables))}
	found, err := db.query(ctx, wire.Operation{Op: wire.OperationSelect, Table: "Flow_Table", Where: ours, Columns: []string{"_uuid"}})
	if err != nil {
		return err
	}
	removed := wire.OvsMap{GoMap: map[any]any{}}
	for _, row := range found[0].Rows {
		for table, settings := range view.FlowTables {
			if id := (wire.UUID{GoUUID: settings}); row["_uuid"] == id {
				removed.GoMap[table] = id
			}
		}
	}
	return db.transact(ctx, db.editFlowTables(wire.MutateOperationDelete, removed))
}

func (db *Database) editFlowTables(how wire.Mutator, tables wire.OvsMap) wire.Operation {
	return wire.Operation{
		Op: wire.OperationMutate, Table: "Bridge", Where: []wire.Condition{named(db.bridge)},
		Mutations: []wire.Mutation{{Column: "flow_tables", Mutator: how, Value: tables}},
	}
}
