package lab

import (
	"sync"
	"time"
)

// maxStreamPackets bounds a stream that nobody stops.
const maxStreamPackets = 2_000_000

// Stream is one packet, sent again and again.
type Stream struct {
	to      *VM
	stop    chan struct{}
	stopped sync.WaitGroup

	mu   sync.Mutex
	sent []Token
}

// Stream sends a packet about every 2 ms, until [Stream.Stop]. It slows down while few arrive.
func (vm *VM) Stream(to *VM, p Packet) *Stream { return vm.stream(to, p, 10*time.Millisecond) }

// Flood is [VM.Stream] at a steady rate.
func (vm *VM) Flood(to *VM, p Packet) *Stream { return vm.stream(to, p, 2*time.Millisecond) }

func (vm *VM) stream(to *VM, p Packet, whileLost time.Duration) *Stream {
	s := &Stream{to: to, stop: make(chan struct{})}
	s.stopped.Go(func() {
		for pause := time.Duration(0); len(s.sent) < maxStreamPackets; {
			select {
			case <-s.stop:
				return
			case <-time.After(pause):
			}
			s.mu.Lock()
			s.sent = append(s.sent, vm.Send(p))
			s.mu.Unlock()
			// Backing off when little arrives keeps a starved switch's socket from overflowing,
			// which would be a loss that is not the firewall's.
			if pause = 2 * time.Millisecond; len(s.sent) > 30 && to.Copies(s.sent[len(s.sent)-30]) == 0 {
				pause = whileLost
			}
			if OnKernel {
				pause *= 5
			}
		}
	})
	vm.on.T.Cleanup(s.Halt)
	return s
}

// Halt stops sending.
func (s *Stream) Halt() {
	select {
	case <-s.stop:
	default:
		close(s.stop)
	}
	s.stopped.Wait()
}

// Stop returns how many packets were sent, and how many of them arrived.
func (s *Stream) Stop() (sent, arrived int) {
	s.Halt()
	for quiet := 0; quiet < 8 && arrived < len(s.sent) || quiet == 0; quiet++ {
		Drain()
		if now := s.Arrived(); now > arrived {
			arrived, quiet = now, 0
		}
	}
	return len(s.sent), arrived
}

// Arrived is how many packets have arrived so far.
func (s *Stream) Arrived() (count int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, token := range s.sent {
		count += min(s.to.Copies(token), 1)
	}
	return count
}

// FirstArrival returns when the first packet that got through arrived, or the zero time.
func (s *Stream) FirstArrival() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, token := range s.sent {
		if first := s.to.arrival(token); first.copies > 0 {
			return first.at
		}
	}
	return time.Time{}
}
