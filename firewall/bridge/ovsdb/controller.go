package ovsdb

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	wire "github.com/ovn-kubernetes/libovsdb/ovsdb"

	"github.com/ovsfw/ovsfw/firewall/socket"
)

// A parked controller has a target that nobody serves, and its own in external_ids. Deleting it instead
// would make the switch clear the bridge's flows.
const (
	parkedTarget = "unix:ovsfw-daemon-is-down"
	ownTargetKey = "ovsfw-target"
)

func (c *controllerRow) isParked() bool {
	return c.Target == parkedTarget && c.ExternalIDs[ownTargetKey] != ""
}

// controllersOf leaves out targets such as "ptcp:", at which the switch only listens.
func (t *tables) controllersOf(bridge string) (rows []*controllerRow) {
	for _, row := range t.bridges {
		for _, id := range row.Controller {
			if controller := t.controllers[id]; row.Name == bridge && controller != nil && !strings.HasPrefix(controller.Target, "p") {
				rows = append(rows, controller)
			}
		}
	}
	return rows
}

// ParkControllers keeps the bridge, as the last view showed it, from its controllers. With false it undoes that.
func (db *Database) ParkControllers(ctx context.Context, park bool) error {
	var operations []wire.Operation
	for _, row := range db.snapshot.controllersOf(db.bridge) {
		if row.isParked() == park {
			continue
		}
		this := wire.NewCondition("_uuid", wire.ConditionEqual, wire.UUID{GoUUID: row.UUID})
		target := row.ExternalIDs[ownTargetKey]
		remember := editMap("Controller", this, "external_ids", nil, []string{ownTargetKey})
		if park {
			target = parkedTarget
			remember = editMap("Controller", this, "external_ids", map[string]string{ownTargetKey: row.Target}, nil)
		}
		operations = append(operations, remember,
			wire.Operation{Op: wire.OperationUpdate, Table: "Controller", Where: []wire.Condition{this}, Row: wire.Row{"target": target}})
	}
	if len(operations) == 0 {
		return nil
	}
	return db.transact(ctx, operations...)
}

// AwaitSwitch returns when ovs-vswitchd has acted on all that the database says now.
func (db *Database) AwaitSwitch(ctx context.Context) error {
	read := wire.Operation{Op: wire.OperationSelect, Table: "Open_vSwitch", Where: theOneRow, Columns: []string{"next_cfg"}}
	results, err := db.query(ctx, wire.Operation{
		Op: wire.OperationMutate, Table: "Open_vSwitch", Where: theOneRow,
		Mutations: []wire.Mutation{{Column: "next_cfg", Mutator: wire.MutateOperationAdd, Value: 1}},
	}, read)
	if err != nil {
		return err
	}
	asked, _ := results[1].Rows[0]["next_cfg"].(float64)
	read.Where = []wire.Condition{wire.NewCondition("cur_cfg", wire.ConditionGreaterThanOrEqual, int(asked))}
	_, err = backoff.Retry(ctx, func() ([]wire.OperationResult, error) {
		caughtUp, err := db.query(ctx, read)
		switch {
		case err != nil:
			return nil, backoff.Permanent(err)
		case len(caughtUp[0].Rows) == 0:
			return nil, errors.New("ovs-vswitchd does not follow its database")
		}
		return caughtUp, nil
	}, backoff.WithBackOff(backoff.NewConstantBackOff(5*time.Millisecond)), backoff.WithMaxElapsedTime(socket.ReplyTimeout))
	return err
}
