package daemon

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// reloadPatience is how long a source may take to say what it has.
const reloadPatience = 30 * time.Second

// Reload has the source read again, and returns when what it has is enforced. A [plan.PolicyError]
// says that it was refused.
func (d *Daemon) Reload(ctx context.Context) error {
	if d.config.Reload == nil || d.config.Choices.Source == state.Driver {
		return errors.New("this daemon's source sends each policy by itself, and cannot be asked")
	}
	done := d.inbox.addReloader()
	defer d.inbox.forgetReloader(done)

	for timeout := time.After(reloadPatience); ; {
		select {
		case err := <-done:
			if firewall.IsRefusal(err) {
				return refusal(err)
			}
			if latest := d.lastCommitted(); err == nil && latest != nil && len(latest.StaleLists()) > 0 {
				return &plan.PolicyError{Faults: append(latest.StaleLists(), "all else is enforced")}
			}
			return err
		case <-timeout:
			if d.inbox.forgetReloader(done) {
				return errors.New("the source has not answered")
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func refusal(err error) error { return &plan.PolicyError{Faults: strings.Split(err.Error(), "\n")} }
