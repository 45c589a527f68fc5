package migrate

import (
	"context"
	"errors"
	"io"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
)

// Import takes in the connections of a port that is filtered here, each as p judges it. A file
// that is damaged, or for a port that p lacks, changes nothing and gets a [PolicyError].
func Import(ctx context.Context, h *firewall.Host, p *policy.Policy, in io.Reader) (report.Imported, error) {
	file, err := ReadFile(in)
	if errors.As(err, new(*FileError)) {
		return report.Imported{}, &plan.PolicyError{Faults: []string{err.Error()}}
	}
	if err != nil {
		return report.Imported{}, err
	}
	if p, err = adoptLearned(ctx, h, p, file.Header); err != nil {
		return report.Imported{}, err
	}
	arrival, err := judgeImport(ctx, h.Inspector, p, file)
	if err != nil {
		return report.Imported{}, err
	}
	if arrival.Port.Zone != 0 {
		err = firewall.InsertConnections(ctx, h.Bridge, arrival.View, arrival.Port, arrival.Entries)
	}
	return arrival.Imported, err
}

// renew gives what an earlier [Import] has taken in its time again. Unlike that, it lists no conntrack table, which would
// stall a userspace switch. It does nothing once the VM runs here, as the file is then out of date.
func renew(ctx context.Context, h *firewall.Host, p *policy.Policy, in io.Reader) error {
	file, err := ReadFile(in)
	if err != nil {
		return err
	}
	arrival, err := judgeImport(ctx, h.Inspector, p, file)
	if err != nil {
		return err
	}
	if silent, err := h.Bridge.SilentPorts(ctx); err != nil || !silent[arrival.Port.OFPort] {
		return err
	}
	if _, err := adoptLearned(ctx, h, p, Header{Resolved: file.Resolved}); err != nil {
		return err
	}
	return h.Bridge.InsertConnections(ctx, arrival.View, arrival.Entries)
}

// adoptLearned hands a daemon the addresses that the VM had learned and resolved, and returns the policy with them.
func adoptLearned(ctx context.Context, h *firewall.Host, p *policy.Policy, header Header) (*policy.Policy, error) {
	if len(header.Learned)+len(header.Resolved) == 0 {
		return p, nil
	}
	// An address that is refused here is none of the port's, and its connections count as skipped.
	if err := firewall.AddLearned(ctx, h.Config, header.Learned, header.Resolved); err != nil && h.Config.Log != nil {
		h.Config.Log.Warn("not all learned addresses were taken over", "error", err)
	}
	return firewall.LastGood(ctx, h.Config)
}
