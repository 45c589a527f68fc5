package firewall

import (
	"context"
	"errors"
	"io"

	"github.com/ovsfw/ovsfw/firewall/change"
	"github.com/ovsfw/ovsfw/firewall/enforce"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/firewall/transfer"
)

// ImportConnections takes in the connections of a port that is filtered here, each as p judges it. A file
// that is damaged, or for a port that p lacks, changes nothing and gets a [PolicyError].
func (h *Host) ImportConnections(ctx context.Context, p *policy.Policy, in io.Reader) (report.Imported, error) {
	file, err := transfer.Read(in)
	if errors.As(err, new(*transfer.Error)) {
		return report.Imported{}, &change.PolicyError{Faults: []string{err.Error()}}
	}
	if err != nil {
		return report.Imported{}, err
	}
	if p, err = h.adoptLearned(ctx, p, file.Learned); err != nil {
		return report.Imported{}, err
	}
	arrival, err := h.JudgeImport(ctx, p, file)
	if err != nil {
		return report.Imported{}, err
	}
	if arrival.Port.Zone != 0 {
		err = enforce.Import(ctx, h.Bridge, arrival.View, arrival.Port, arrival.Entries)
	}
	return arrival.Imported, err
}

// adoptLearned hands a daemon the addresses that the VM had learned, and returns the policy with them.
func (h *Host) adoptLearned(ctx context.Context, p *policy.Policy, learned []policy.Learned) (*policy.Policy, error) {
	if len(learned) == 0 {
		return p, nil
	}
	// An address that is refused here is none of the port's, and its connections count as skipped.
	if err := AddLearned(ctx, h.config, learned); err != nil && h.config.Log != nil {
		h.config.Log.Warn("not all learned addresses were taken over", "error", err)
	}
	return LastGood(ctx, h.config)
}
