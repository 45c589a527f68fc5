package daemon

import (
	"context"
	"errors"
	"strings"
	"syscall"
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
	done := make(chan error, 1)
	d.mu.Lock()
	d.reloaders[done] = true
	select {
	case d.config.Reload <- syscall.SIGHUP:
	default: // One is waiting there already.
	}
	d.mu.Unlock()
	defer d.forgetReloader(done)

	for timeout := time.After(reloadPatience); ; {
		select {
		case err := <-done:
			if firewall.IsRefusal(err) {
				return refusal(err)
			}
			return err
		case <-timeout:
			if d.forgetReloader(done) {
				return errors.New("the source has not answered")
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func refusal(err error) error { return &plan.PolicyError{Faults: strings.Split(err.Error(), "\n")} }

func (d *Daemon) forgetReloader(done chan error) (wasWaiting bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	wasWaiting = d.reloaders[done]
	delete(d.reloaders, done)
	return wasWaiting
}

// takeReloaders returns those whom the source's present word answers, and needs the lock. While their
// request is still in the channel, that word is from an earlier look.
func (d *Daemon) takeReloaders() (waiters []chan error) {
	if len(d.config.Reload) > 0 {
		return nil
	}
	for waiter := range d.reloaders {
		waiters = append(waiters, waiter)
	}
	clear(d.reloaders)
	return waiters
}

// answerReloaders passes on that the source has failed or, with nil, has nothing new. It needs the lock.
func (d *Daemon) answerReloaders(err error) {
	waiters := d.takeReloaders()
	if err == nil && d.offer != nil && len(waiters) > 0 { // Its last policy is not in, and gets another try.
		d.offer.waiters, waiters = nil, append(waiters, d.offer.waiters...)
		d.offer = &offer{d.offer.record, waiters}
		d.offered.raise()
		return
	}
	if err != nil && d.config.Choices.Source == state.File { // Whatever is wrong with a file is its writer's to mend.
		err = refusal(err)
	}
	for _, waiter := range waiters {
		waiter <- err
	}
}
