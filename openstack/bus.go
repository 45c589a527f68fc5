package openstack

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// The kinds of resource whose changes Neutron announces.
const (
	kindRule         = "SecurityGroupRule"
	kindGroup        = "SecurityGroup"
	kindPort         = "Port"
	kindAddressGroup = "AddressGroup"
)

// An exchange's name has the version of its objects, which grows with releases, and AMQP cannot list exchanges.
// So the listener tries each minor version up to these, which are known, and then versionsAhead past the last that it finds.
var knownVersions = map[string]int{kindRule: 3, kindGroup: 7, kindPort: 11, kindAddressGroup: 2}

const versionsAhead = 4

const (
	busTimeout = 10 * time.Second
	maxBacklog = 4096
)

// An event is all that is kept of a message. The body holds the caller's token.
type event struct {
	kind string
	ids  []value
}

type listener struct {
	log    *slog.Logger
	events chan event
	// missed signals that messages may have been lost, or that the bus went up or down.
	missed  chan struct{}
	doubted chan struct{}
	up      atomic.Bool
}

func newListener(log *slog.Logger) *listener {
	return &listener{log: log, events: make(chan event, maxBacklog), missed: make(chan struct{}, 1), doubted: make(chan struct{}, 1)}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// doubt makes the listener look for exchanges again.
func (l *listener) doubt() { signal(l.doubted) }

func (l *listener) run(ctx context.Context, options WatchOptions) {
	bus := options.Bus
	retry := newBackoff(200 * time.Millisecond)
	lastFailure := ""
	for next := rand.N(len(bus.brokers)); ctx.Err() == nil; next++ {
		b := bus.brokers[next%len(bus.brokers)]
		allowed, release := options.AgentAtWork.whileOpen(ctx)
		err := l.listen(allowed, bus, b)
		isPause := allowed.Err() != nil
		release()
		if l.up.Swap(false) {
			retry.Reset()
			lastFailure = ""
			signal(l.missed)
		}
		switch {
		case ctx.Err() != nil:
		case isPause:
			l.log.Info("Neutron's agent is down, so the watcher leaves the message bus, and polls")
		case err != nil && err.Error() != lastFailure:
			lastFailure = err.Error()
			l.log.Warn("the message bus is down; polling instead", "broker", b.address, "error", err)
		}
		sleep(ctx, retry.NextBackOff())
		if options.RereadBus != nil {
			if fresh, err := options.RereadBus(); err == nil { // The file may be half written.
				bus = fresh
			}
		}
	}
}

func (l *listener) listen(ctx context.Context, bus *Bus, b broker) error {
	conn, err := bus.dial(ctx, b)
	if err != nil {
		return err
	}
	hangUp := func() { _ = conn.CloseDeadline(time.Now().Add(time.Second)) }
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	stuck := time.AfterFunc(3*busTimeout, hangUp)
	messages, err := subscribe(conn)
	stuck.Stop()
	if err != nil {
		return err
	}
	l.up.Store(true)
	signal(l.missed)
	l.log.Info("the message bus is up", "broker", b.address)
	for {
		select {
		case <-l.doubted:
			return nil
		case message, open := <-messages:
			if !open {
				return errors.New("the connection was closed")
			}
			l.pass(message.Body)
		}
	}
}

func (bus *Bus) dial(ctx context.Context, b broker) (*amqp.Connection, error) {
	config := amqp.Config{
		SASL: []amqp.Authentication{&amqp.PlainAuth{Username: b.user, Password: b.password}}, Vhost: bus.virtualHost,
		Heartbeat: busTimeout, Locale: "en_US",
		Dial: func(network, address string) (net.Conn, error) {
			conn, err := (&net.Dialer{Timeout: busTimeout}).DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return conn, conn.SetDeadline(time.Now().Add(busTimeout)) // The library lifts it after the handshake.
		},
	}
	if bus.tls == nil {
		return amqp.DialConfig("amqp://"+b.address, config)
	}
	config.TLSClientConfig = bus.tls.Clone() // The library writes the host's name into it.
	return amqp.DialConfig("amqps://"+b.address, config)
}

// subscribe binds a queue of our own. It declares no exchange: one with other settings than
// Neutron's would break Neutron.
func subscribe(conn *amqp.Connection) (<-chan amqp.Delivery, error) {
	channel, err := conn.Channel()
	if err != nil {
		return nil, err
	}
	queue, err := channel.QueueDeclare("", false, false, true, false, amqp.Table{"x-max-length": int32(maxBacklog)})
	if err != nil {
		return nil, err
	}
	err = bindAll(func(exchange string) (exists bool, err error) {
		err = channel.QueueBind(queue.Name, "", exchange, false, nil)
		if refusal := new(amqp.Error); errors.As(err, &refusal) && refusal.Code == amqp.NotFound {
			channel, err = conn.Channel() // A refusal closes the channel.
			return false, err
		}
		return err == nil, err
	})
	if err != nil {
		return nil, err
	}
	return channel.Consume(queue.Name, "", true, true, false, false, nil)
}

// bindAll binds every version of each exchange. During an upgrade, servers of two releases publish to different ones.
func bindAll(bind func(exchange string) (exists bool, err error)) error {
	for kind, newest := range knownVersions {
		bound := false
		for minor := 0; minor <= newest+versionsAhead; minor++ {
			exists, err := bind(fmt.Sprintf("neutron-vo-%s-1.%d_fanout", kind, minor))
			if err != nil {
				return err
			}
			if exists {
				bound = true
				newest = max(newest, minor)
			}
		}
		if !bound && kind != kindAddressGroup {
			return fmt.Errorf("there is no exchange for Neutron's %s objects; is this its virtual host, and is an agent running?", kind)
		}
	}
	return nil
}

func (l *listener) pass(body []byte) {
	events, ok := parseMessage(body)
	for _, e := range events {
		select {
		case l.events <- e:
		default:
			ok = false
		}
	}
	if !ok {
		signal(l.missed)
	}
}

func parseMessage(body []byte) (events []event, ok bool) {
	var envelope struct {
		Message string `json:"oslo.message"`
	}
	var message struct {
		Args struct {
			Resources []struct {
				Kind string `json:"versioned_object.name"`
				Data struct {
					ID     value   `json:"id"`
					Group  value   `json:"security_group_id"`
					Groups []value `json:"security_group_ids"`
				} `json:"versioned_object.data"`
			} `json:"resource_list"`
		} `json:"args"`
	}
	if json.Unmarshal(body, &envelope) != nil || json.Unmarshal([]byte(envelope.Message), &message) != nil {
		return nil, false
	}
	for _, resource := range message.Args.Resources {
		events = append(events, event{resource.Kind, append(resource.Data.Groups, resource.Data.ID, resource.Data.Group)})
	}
	return events, len(events) > 0
}
