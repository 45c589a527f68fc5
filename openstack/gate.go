package openstack

import (
	"context"
	"sync"
)

// A Gate lets work run for as long as it is open. The zero value is open, and so is nil.
type Gate struct {
	mu     sync.Mutex
	closed bool
	// moved is closed at the gate's next change. It is made when somebody waits.
	moved chan struct{}
}

func (g *Gate) set(open bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed == !open {
		return
	}
	g.closed = !open
	if g.moved != nil {
		close(g.moved)
		g.moved = nil
	}
}

func (g *Gate) look() (open bool, moved <-chan struct{}) {
	if g == nil {
		return true, nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.moved == nil {
		g.moved = make(chan struct{})
	}
	return !g.closed, g.moved
}

// whileOpen waits until the gate is open, and returns a context that ends when it closes.
func (g *Gate) whileOpen(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	open, moved := g.look()
	for !open && ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-moved:
			open, moved = g.look()
		}
	}
	go func() {
		select {
		case <-ctx.Done():
		case <-moved:
			cancel()
		}
	}()
	return ctx, cancel
}
