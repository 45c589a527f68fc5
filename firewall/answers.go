package firewall

import (
	"context"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
)

// StopHoldingAnswers returns when the resolvers' answers no longer go through a daemon.
func StopHoldingAnswers(ctx context.Context, bridge Switch, view *ovsdb.View) error {
	if err := bridge.Commit(ctx, flow.Bundle{Purge: []flow.Flow{pipeline.Listening}}); err != nil {
		return err
	}
	return bridge.Settle(ctx, view)
}
