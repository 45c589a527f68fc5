package daemon

import (
	"context"
	"errors"
	"os"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policyfile"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// FileSource is a policy file, or a directory of them.
type FileSource struct {
	Path string
	// InForce, unless nil, returns the policy that the file is to replace, or nil. A list that fails keeps
	// the content that it has there.
	InForce func() *policy.Policy
}

// Kind implements [Source].
func (FileSource) Kind() state.Source { return state.File }

// Check passes a file that is missing, which may yet come.
func (f FileSource) Check() error {
	if _, err := policyfile.Load(f.Path); errors.As(err, new(*policyfile.Error)) {
		return InputError{err}
	}
	return nil
}

// Read implements [Source].
func (f FileSource) Read(context.Context, func() ([]string, error)) (*policy.Policy, error) {
	p, err := policyfile.LoadAfter(f.InForce, f.Path)
	if err != nil {
		return nil, InputError{err}
	}
	return p, nil
}

// Follow implements [Source].
func (f FileSource) Follow(ctx context.Context, d *Daemon, reload <-chan os.Signal) error {
	policyfile.Follow(ctx, f.InForce, f.Path, reload, d)
	return nil
}
