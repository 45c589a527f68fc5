package daemon

import (
	"context"
	"os"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// Source is where a policy comes from.
type Source interface {
	Kind() state.Source
	// Check finds the mistakes in the source's set-up that waiting would not mend.
	Check() error
	// Read returns the policy as it is now. Only a source that needs the bridge's iface-ids asks for them.
	Read(ctx context.Context, portIDs func() ([]string, error)) (*policy.Policy, error)
	// Follow offers the daemon each new policy, and reports each failure to it, until ctx ends. It
	// returns an error only if it cannot start. A value on reload asks for a new look at once.
	Follow(ctx context.Context, daemon *Daemon, reload <-chan os.Signal) error
}

// InputError is for the user to mend: a bad file, flag or credential.
type InputError struct{ Err error }

func (e InputError) Error() string { return e.Err.Error() }
func (e InputError) Unwrap() error { return e.Err }
