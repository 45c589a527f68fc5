package ovsdb

import (
	"context"

	wire "github.com/ovn-kubernetes/libovsdb/ovsdb"
)

// ClearFailMode lets the bridge forward by itself whenever the switch starts. The switch then
// replaces all of the bridge's flows with plain forwarding.
func (db *Database) ClearFailMode(ctx context.Context) error {
	return db.transact(ctx, wire.Operation{
		Op: wire.OperationUpdate, Table: "Bridge", Where: []wire.Condition{named(db.bridge)},
		Row: wire.Row{"fail_mode": wire.OvsSet{GoSet: []any{}}},
	})
}
