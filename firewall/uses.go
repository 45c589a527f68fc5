package firewall

import (
	"context"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// RecordUses stores which rules have decided packets since the last time, for the switch's counters do not
// outlast it. It needs no lock: of two writers, the next look makes up for the one that lost.
func (h *Host) RecordUses(ctx context.Context, p *policy.Policy) (state.Uses, error) {
	uses, err := h.Uses(ctx, p)
	if err == nil {
		_ = h.Place.Store().KeepUses(uses) // A failing disk is for status to name.
	}
	return uses, err
}

// KeepRecordingUses does that at intervals until ctx ends, whenever inForce returns a record.
func KeepRecordingUses(ctx context.Context, config Config, interval time.Duration, inForce func() *state.Record) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
		record := inForce()
		if record == nil {
			continue
		}
		if host, err := Open(ctx, config); err == nil { // A switch that is away counts nothing.
			_, _ = host.RecordUses(ctx, record.Policy)
			host.Close()
		}
	}
}
