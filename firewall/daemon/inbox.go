package daemon

import (
	"os"
	"slices"
	"sync"
	"syscall"

	"github.com/ovsfw/ovsfw/firewall/overlay"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// An inbox is where other goroutines leave work for the loop, and wait for its answer. There are three kinds:
//
//   - An offer is a source's policy. Only the newest counts, so a burst costs one commit. It stays until it is
//     enforced, also after a refusal, since a change of the bridge may make it fit.
//   - An order is a command such as "fwctl block". Each is tried once, in the order in which they came.
//   - A reloader waits for the source to look again. It becomes a waiter of the offer that results.
type inbox struct {
	// arrived wakes the loop.
	arrived wakeup
	// reload is the channel on which the source is asked to look again, and fromFile says that it is a file.
	reload   chan<- os.Signal
	fromFile bool

	mu        sync.Mutex
	offer     *offer
	orders    []*pendingOrder
	reloaders map[chan error]bool
}

// An offer is a policy that is not enforced yet. Later offers replace it, and inherit its waiters.
type offer struct {
	record  *state.Record
	waiters []chan error
}

// An errand is an order that someone waits for.
type pendingOrder struct {
	order overlay.Order
	done  chan error
}

func (in *inbox) submit(o *offer) {
	in.mu.Lock()
	if in.offer != nil {
		o.waiters = append(o.waiters, in.offer.waiters...)
		in.offer.waiters = nil
	}
	o.waiters = append(o.waiters, in.takeReloaders()...)
	in.offer = o
	in.mu.Unlock()
	in.arrived.raise()
}

func (in *inbox) pending() *offer {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.offer
}

// answer tells an offer's waiters how it went. An offer that failed stays, to be tried again.
func (in *inbox) answer(o *offer, err error) {
	if o == nil {
		return
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, waiter := range o.waiters {
		waiter <- err
	}
	o.waiters = nil
	if err == nil && in.offer == o {
		in.offer = nil
	}
}

// withdraw keeps an offer from being tried again.
func (in *inbox) withdraw(o *offer) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.offer == o {
		in.offer = nil
	}
}

// takeOrder returns the oldest, or nil. Each gets a round of its own, so that offers come between.
func (in *inbox) takeOrder() *pendingOrder {
	in.mu.Lock()
	defer in.mu.Unlock()
	if len(in.orders) == 0 {
		return nil
	}
	e := in.orders[0]
	in.orders = in.orders[1:]
	if len(in.orders) > 0 {
		in.arrived.raise()
	}
	return e
}

// failWaiters tells all who wait that the switch is out of reach. An offer stays, and an order does not.
func (in *inbox) failWaiters(err error) {
	in.answer(in.pending(), err)
	for e := in.takeOrder(); e != nil; e = in.takeOrder() {
		e.done <- err
	}
}

func (in *inbox) forgetReloader(done chan error) (wasWaiting bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	wasWaiting = in.reloaders[done]
	delete(in.reloaders, done)
	return wasWaiting
}

// takeReloaders returns those whom the source's present word answers, and needs the lock. While their
// request is still in the channel, that word is from an earlier look.
func (in *inbox) takeReloaders() (waiters []chan error) {
	if len(in.reload) > 0 {
		return nil
	}
	for waiter := range in.reloaders {
		waiters = append(waiters, waiter)
	}
	clear(in.reloaders)
	return waiters
}

// answerReloaders passes on that the source has failed or, with nil, has nothing new.
func (in *inbox) answerReloaders(err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	waiters := in.takeReloaders()
	if err == nil && in.offer != nil && len(waiters) > 0 { // Its last policy is not in, and gets another try.
		waiters = append(waiters, in.offer.waiters...)
		in.offer.waiters = nil
		in.offer = &offer{in.offer.record, waiters}
		in.arrived.raise()
		return
	}
	if err != nil && in.fromFile { // Whatever is wrong with a file is its writer's to mend.
		err = refusal(err)
	}
	for _, waiter := range waiters {
		waiter <- err
	}
}

func (in *inbox) addOrder(order overlay.Order) *pendingOrder {
	pending := &pendingOrder{order, make(chan error, 1)}
	in.mu.Lock()
	in.orders = append(in.orders, pending)
	in.mu.Unlock()
	in.arrived.raise()
	return pending
}

func (in *inbox) cancelOrder(pending *pendingOrder) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.orders = slices.DeleteFunc(in.orders, func(other *pendingOrder) bool { return other == pending })
}

// addReloader asks the source to look again, and returns where the outcome will be.
func (in *inbox) addReloader() chan error {
	done := make(chan error, 1)
	in.mu.Lock()
	defer in.mu.Unlock()
	in.reloaders[done] = true
	select {
	case in.reload <- syscall.SIGHUP:
	default: // A request is waiting there already.
	}
	return done
}
