package openstack

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const longestBackoff = 10 * time.Second

// newBackoff returns pauses that double from first up to longestBackoff, each give or take a quarter.
func newBackoff(first time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval:     min(first, longestBackoff),
		MaxInterval:         longestBackoff,
		Multiplier:          2,
		RandomizationFactor: 0.25,
	}
}

// jitter keeps a thousand hosts from asking at the same moment.
func jitter(d time.Duration) time.Duration { return d*3/4 + rand.N(d/2+1) }

func sleep(ctx context.Context, pause time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(pause):
	}
}
