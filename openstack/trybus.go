package openstack

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Try subscribes at the first broker that lets it, hangs up, and returns that broker's address.
func (bus *Bus) Try(ctx context.Context) (string, error) {
	var failures []error
	for _, b := range bus.brokers {
		conn, err := bus.dial(ctx, b)
		if err == nil {
			hangUp := func() { _ = conn.CloseDeadline(time.Now().Add(time.Second)) }
			stuck := time.AfterFunc(3*busTimeout, hangUp)
			_, err = subscribe(conn)
			stuck.Stop()
			hangUp()
		}
		if err == nil {
			return b.address, nil
		}
		failures = append(failures, fmt.Errorf("%s: %w", b.address, err))
	}
	return "", errors.Join(failures...)
}
