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

// An exchange's name has the version of its objects, which grows with releases, and AMQP cannot
// list exchanges. These are the highest minor versions to try: a few more than exist.
var newestVersions = map[string]int{kindRule: 6, kindGroup: 10, kindPort: 15, kindAddressGroup: 5}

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

func (l *listener) run(ctx context.Context, bus *Bus) {
	retry := newBackoff(200 * time.Millisecond)
	lastFailure := ""
	for next := rand.N(len(bus.brokers)); ctx.Err() == nil; next++ {
		b := bus.brokers[next%len(bus.brokers)]
		err := l.listen(ctx, bus, b)
		wasUp := l.up.Swap(false)
		if wasUp {
			retry.Reset()
			lastFailure = ""
			signal(l.missed)
		}
		if err != nil && ctx.Err() == nil && err.Error() != lastFailure {
			lastFailure = err.Error()
			l.log.Warn("the message bus is down; polling instead", "broker", b.address, "error", err)
		}
		sleep(ctx, retry.NextBackOff())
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
	for kind, newest := range newestVersions {
		bound := false
		for minor := newest; minor >= 0 && !bound; minor-- { // Neutron publishes every version in use.
			err := channel.QueueBind(queue.Name, "", fmt.Sprintf("neutron-vo-%s-1.%d_fanout", kind, minor), false, nil)
			if refusal := new(amqp.Error); errors.As(err, &refusal) && refusal.Code == amqp.NotFound {
				channel, err = conn.Channel() // A refusal closes the channel.
			} else {
				bound = true
			}
			if err != nil {
				return nil, err
			}
		}
		if !bound && kind != kindAddressGroup {
			return nil, fmt.Errorf("there is no exchange for Neutron's %s objects; is this its virtual host, and is an agent running?", kind)
		}
	}
	return channel.Consume(queue.Name, "", true, true, false, false, nil)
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
