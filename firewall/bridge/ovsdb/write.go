package ovsdb

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	wire "github.com/ovn-kubernetes/libovsdb/ovsdb"

	"github.com/ovsfw/ovsfw/firewall/socket"
)

// ErrConflict says that the other bridges are no longer as a view showed them. Nothing was written.
var ErrConflict = errors.New("another bridge's records changed meanwhile")

// Record sets and removes keys in the bridge's external_ids.
func (db *Database) Record(ctx context.Context, set map[string]string, remove []string) error {
	if len(set)+len(remove) == 0 {
		return nil
	}
	return db.transact(ctx, editMap("Bridge", named(db.bridge), "external_ids", set, remove))
}

// Reserve sets keys in the bridge's external_ids, provided that the other bridges and their
// external_ids are still those of the view. Otherwise it returns [ErrConflict].
func (db *Database) Reserve(ctx context.Context, view *View, set map[string]string) error {
	names := []wire.Row{{"name": db.bridge}}
	var operations []wire.Operation
	for name, externalIDs := range view.Neighbours {
		names = append(names, wire.Row{"name": name})
		operations = append(operations, expect(named(name), "external_ids", wire.Row{"external_ids": toMap(externalIDs)}))
	}
	everyBridge := wire.NewCondition("name", wire.ConditionNotEqual, "")
	operations = append(operations, expect(everyBridge, "name", names...))
	return db.transact(ctx, append(operations, editMap("Bridge", named(db.bridge), "external_ids", set, nil))...)
}

// EndRestoreWait lets a switch that was started with flow-restore-wait pass packets.
func (db *Database) EndRestoreWait(ctx context.Context) error {
	return db.transact(ctx, editMap("Open_vSwitch", theOneRow[0], "other_config", nil, []string{restoreWaitKey}))
}

// theOneRow chooses that of the table Open_vSwitch.
var theOneRow = []wire.Condition{wire.NewCondition("next_cfg", wire.ConditionGreaterThanOrEqual, 0)}

func named(name string) wire.Condition { return wire.NewCondition("name", wire.ConditionEqual, name) }

func toMap(pairs map[string]string) wire.OvsMap {
	converted := wire.OvsMap{GoMap: make(map[any]any, len(pairs))}
	for key, value := range pairs {
		converted.GoMap[key] = value
	}
	return converted
}

// expect fails its transaction at once unless a column of the chosen bridges is just these rows.
func expect(where wire.Condition, column string, rows ...wire.Row) wire.Operation {
	return wire.Operation{
		Op: wire.OperationWait, Table: "Bridge", Where: []wire.Condition{where},
		Columns: []string{column}, Until: string(wire.WaitConditionEqual), Rows: rows, Timeout: new(int),
	}
}

func editMap(table string, where wire.Condition, column string, set map[string]string, remove []string) wire.Operation {
	var keys wire.OvsSet
	for _, key := range slices.AppendSeq(slices.Clone(remove), maps.Keys(set)) { // An insert replaces nothing.
		keys.GoSet = append(keys.GoSet, key)
	}
	return wire.Operation{Op: wire.OperationMutate, Table: table, Where: []wire.Condition{where}, Mutations: []wire.Mutation{
		{Column: column, Mutator: wire.MutateOperationDelete, Value: keys},
		{Column: column, Mutator: wire.MutateOperationInsert, Value: toMap(set)},
	}}
}

func (db *Database) transact(ctx context.Context, operations ...wire.Operation) error {
	_, err := db.query(ctx, operations...)
	return err
}

// query is a transaction with a result for each operation.
func (db *Database) query(ctx context.Context, operations ...wire.Operation) ([]wire.OperationResult, error) {
	ctx, cancel := context.WithTimeout(ctx, socket.ReplyTimeout)
	defer cancel()
	results, err := db.client.Transact(ctx, operations...)
	if err != nil {
		return nil, fmt.Errorf("cannot write to OVSDB: %w", err)
	}
	for _, result := range results {
		switch result.Error {
		case "":
		case "timed out": // That is how a wait fails.
			return nil, ErrConflict
		default:
			return nil, fmt.Errorf("cannot write to OVSDB: %s: %s", result.Error, result.Details)
		}
	}
	return results, nil
}
