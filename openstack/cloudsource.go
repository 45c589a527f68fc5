package openstack

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/ovsfw/ovsfw/firewall/daemon"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policyfile"
	"github.com/ovsfw/ovsfw/firewall/state"
	"github.com/ovsfw/ovsfw/firewall/text"
)

// busRetry is the time between looks at settings of the bus that have a fault.
const busRetry = 2 * time.Second

// CloudSource is Neutron's API.
type CloudSource struct {
	// Name is the cloud's in clouds.yaml. Without one, the OS_* variables have the name or the credentials.
	Name     string
	Settings policy.Settings
	Watch    WatchOptions
	// TransportURL, or the file that has it, is the way to the message bus. Both may be empty.
	TransportURL, TransportFile string
	// Host is the name under which Neutron knows this host. It may be empty.
	Host string
	// Version is that of fwctl.
	Version string

	client atomic.Pointer[Cloud]
}

// Kind implements [Source].
func (*CloudSource) Kind() state.Source { return state.Neutron }

// Check reads the files that say how to reach Neutron. Trouble with the bus is no reason not to start.
func (c *CloudSource) Check() error {
	_, err := c.open()
	return err
}

func (c *CloudSource) open() (*Cloud, error) {
	if client := c.client.Load(); client != nil {
		return client, nil
	}
	client, err := NewCloud(c.Name, c.Settings)
	if err != nil {
		return nil, daemon.InputError{Err: err}
	}
	c.client.Store(client)
	return client, nil
}

// readBus returns nil if no bus was asked for.
func (c *CloudSource) readBus() (*Bus, error) {
	if c.TransportFile == "" {
		if c.TransportURL == "" {
			return nil, nil
		}
		return ParseBus(c.TransportURL)
	}
	data, err := policyfile.ReadInput(c.TransportFile)
	if err != nil {
		return nil, err
	}
	bus, err := ParseBus(string(text.Decode(data)))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", c.TransportFile, err)
	}
	return bus, nil
}

// TryBus connects to the message bus, and returns the broker that answered, or "" if none is named.
func (c *CloudSource) TryBus(ctx context.Context) (broker string, err error) {
	bus, err := c.readBus()
	if bus == nil {
		return "", err
	}
	return bus.Try(ctx)
}

// Read implements [Source].
func (c *CloudSource) Read(ctx context.Context, portIDs func() ([]string, error)) (*policy.Policy, error) {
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
func (c *CloudSource) Follow(ctx context.Context, daemon *daemon.Daemon, reload <-chan os.Signal) error {
	client, err := c.open()
	if err != nil {
		return err
	}
	options := c.Watch
	options.Reload = reload
	options.RereadBus = c.readBus
	options.AgentAtWork = &Gate{}
	tender := &agentTender{
		cloud: &Cloud{name: c.Name, maxReplyBytes: defaultMaxReplyBytes}, host: c.hostName(), atWork: options.AgentAtWork,
		log: cmp.Or(options.Log, slog.New(slog.DiscardHandler)), onBridge: daemon.HasItsController,
		health: func() health { return healthOf(c.Version, daemon.Status()) },
	}
	tender.cloud.use(client.credentials)
	var tending sync.WaitGroup
	tending.Go(func() { tender.run(ctx) })
	defer tending.Wait()
	if options.Bus, err = c.readBus(); err != nil {
		options.Bus = c.pollUntilBusIsMended(ctx, client, options, daemon, err)
	}
	client.Watch(ctx, options, daemon)
	return nil
}

// hostName has Neutron's own default, which is the kernel's name for the host.
func (c *CloudSource) hostName() string {
	inFile := ""
	if config, err := LoadOsloConfig(c.TransportFile); c.TransportFile != "" && err == nil {
		inFile, _ = config.String("DEFAULT", "host")
	}
	kernels, _ := os.Hostname()
	return cmp.Or(c.Host, inFile, kernels)
}

// pollUntilBusIsMended follows Neutron without the bus, whose settings have a fault, and says so in
// each policy. It returns nil only when ctx ends.
func (c *CloudSource) pollUntilBusIsMended(ctx context.Context, client *Cloud, options WatchOptions, sink Sink, fault error) *Bus {
	const trouble = "the message bus cannot be used; polling instead"
	if log := options.Log; log != nil {
		log.Warn(trouble, "error", fault)
	}
	ctx, stopPolling := context.WithCancel(ctx)
	var polling sync.WaitGroup
	polling.Go(func() { client.Watch(ctx, options, noticeSink{sink, fmt.Sprintf("%s: %v", trouble, fault)}) })
	defer polling.Wait()
	defer stopPolling()
	bus, _ := backoff.Retry(ctx, c.readBus, backoff.WithBackOff(backoff.NewConstantBackOff(busRetry)), backoff.WithMaxElapsedTime(0))
	return bus
}

// A noticeSink adds a notice to each policy, which "fwctl status" shows as a warning.
type noticeSink struct {
	Sink
	notice string
}

func (s noticeSink) Offer(p *policy.Policy) {
	noted := *p
	noted.Notices = append(slices.Clone(p.Notices), s.notice)
	s.Sink.Offer(&noted)
}

// Requests is the number sent to Neutron so far. It is safe for concurrent use.
func (c *CloudSource) Requests() uint64 {
	if client := c.client.Load(); client != nil {
		return client.Requests()
	}
	return 0
}
