package openstack

import "context"

// TryBus connects to the message bus, and returns the broker that answered, or "" if none is named.
func (c *CloudSource) TryBus(ctx context.Context) (broker string, err error) {
	bus, err := c.readBus()
	if bus == nil {
		return "", err
	}
	return bus.Try(ctx)
}
