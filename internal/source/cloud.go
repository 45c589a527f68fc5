package source

import (
	"context"
	"os"
	"sync/atomic"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/openstack"
)

// Cloud is Neutron's API.
type Cloud struct {
	// Name is the cloud's in clouds.yaml. Without one, the OS_* variables have the credentials.
	Name     string
	Settings policy.Settings
	Watch    openstack.WatchOptions
	// TransportURL, or the file that has it, is the way to the message bus. Both may be empty.
	TransportURL, TransportFile string

	client atomic.Pointer[openstack.Cloud]
}

// Kind implements [Source].
func (*Cloud) Kind() firewall.Source { return firewall.Neutron }

// Check reads the files that say how to reach Neutron and its bus.
func (c *Cloud) Check() error {
	if _, err := c.open(); err != nil {
		return err
	}
	_, err := c.readBus()
	return err
}

func (c *Cloud) open() (*openstack.Cloud, error) {
	if client := c.client.Load(); client != nil {
		return client, nil
	}
	client, err := openstack.NewCloud(c.Name, c.Settings)
	if err != nil {
		return nil, InputError{err}
	}
	c.client.Store(client)
	return client, nil
}

func (c *Cloud) readBus() (bus *openstack.Bus, err error) {
	text := []byte(c.TransportURL)
	switch {
	case c.TransportFile != "":
		if text, err = ReadInput(c.TransportFile); err != nil {
			return nil, err
		}
	case c.TransportURL == "":
		return nil, nil
	}
	if bus, err = openstack.ParseBus(string(text)); err != nil {
		return nil, InputError{err}
	}
	return bus, nil
}

// Read implements [Source].
func (c *Cloud) Read(ctx context.Context, portIDs func() ([]string, error)) (*policy.Policy, error) {
	client, err := c.open()
	if err != nil {
		return nil, err
	}
	ids, err := portIDs()
	if err != nil {
		return nil, err
	}
	return client.Load(ctx, ids)
}

// Follow implements [Source].
func (c *Cloud) Follow(ctx context.Context, daemon *firewall.Daemon, _ <-chan os.Signal) error {
	client, err := c.open()
	if err != nil {
		return err
	}
	options := c.Watch
	if options.Bus, err = c.readBus(); err != nil {
		return err
	}
	client.Watch(ctx, options, daemon)
	return nil
}

// Requests is the number sent to Neutron so far. It is safe for concurrent use.
func (c *Cloud) Requests() uint64 {
	if client := c.client.Load(); client != nil {
		return client.Requests()
	}
	return 0
}
