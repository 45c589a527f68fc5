package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policyfile"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// FileSource is the path of a policy file, or of a directory of them.
type FileSource string

// Kind implements [Source].
func (FileSource) Kind() state.Source { return state.File }

// Check passes a file that is missing, which may yet come.
func (f FileSource) Check() error {
	if _, err := policyfile.Load(string(f)); errors.As(err, new(*policyfile.Error)) {
		return InputError{err}
	}
	return nil
}

// Read implements [Source].
func (f FileSource) Read(context.Context, func() ([]string, error)) (*policy.Policy, error) {
	p, err := policyfile.Load(string(f))
	if err != nil {
		return nil, InputError{err}
	}
	return p, nil
}

// Follow implements [Source].
func (f FileSource) Follow(ctx context.Context, daemon *Daemon, reload <-chan os.Signal) error {
	policyfile.Follow(ctx, string(f), reload, daemon)
	return nil
}

// RefuseIfCutShort refuses a policy from the file that has no "ports" key, if it would unfilter a
// port: now, or when one that the last good policy names is plugged.
func (f FileSource) RefuseIfCutShort(ctx context.Context, config firewall.Config, host *firewall.Host, p *policy.Policy) error {
	if p.Ports != nil {
		return nil
	}
	plan, err := host.Plan(ctx, p)
	if err != nil {
		return err
	}
	last, _ := firewall.LastGood(ctx, config) // Without one, the flows alone tell.
	if len(plan.Unfiltered) > 0 || last != nil && len(last.Ports) > 0 {
		return InputError{fmt.Errorf(`%s has no "ports" and may be cut short; to filter no port, add "ports: []"`, string(f))}
	}
	return nil
}
