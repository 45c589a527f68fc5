package openstack

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// Bus is Neutron's RabbitMQ.
type Bus struct {
	brokers     []broker
	virtualHost string
	tls         *tls.Config
}

type broker struct{ address, user, password string }

var (
	configLine = regexp.MustCompile(`(?m)^\s*transport_url\s*[=:]\s*["']?([^\s"']+)`)
	tlsLine    = regexp.MustCompile(`(?m)^\s*(ssl|ssl_ca_file|ssl_cert_file|ssl_key_file)[ \t]*[=:][ \t]*["']?([^\s"']+)`)
)

// ParseBus reads a transport URL in oslo.messaging's syntax, or the first one in the text of a
// neutron.conf with its TLS options. Its errors never cite the text, which holds a password.
func ParseBus(text string) (*Bus, error) {
	_, section, _ := strings.Cut(text, "[oslo_messaging_rabbit]")
	section, _, _ = strings.Cut(section, "\n[")
	if line := configLine.FindStringSubmatch(text); line != nil {
		text = line[1]
	}
	scheme, rest, _ := strings.Cut(strings.TrimSpace(text), "://")
	if scheme != "rabbit" && scheme != "kombu" {
		return nil, errors.New("the transport URL must look like rabbit://USER:PASSWORD@HOST:PORT,.../VHOST")
	}
	rest, rawQuery, _ := strings.Cut(rest, "?")
	hosts, path, _ := strings.Cut(rest, "/")
	query, queryErr := url.ParseQuery(rawQuery)
	virtualHost, pathErr := url.PathUnescape(path)
	if queryErr != nil || pathErr != nil || strings.Contains(path+rawQuery, "@") {
		return nil, errors.New("the transport URL is malformed after its hosts; write / and ? in a password as %2F and %3F")
	}
	for _, option := range tlsLine.FindAllStringSubmatch(section, -1) {
		query.Add(option[1], option[2]) // The URL's own come first, and win.
	}
	bus, port := &Bus{virtualHost: cmp.Or(virtualHost, "/")}, "5672"
	if secure, err := strconv.ParseBool(cmp.Or(query.Get("ssl"), "false")); err != nil {
		return nil, errors.New("ssl in the transport URL must be true or false")
	} else if secure {
		if bus.tls, err = loadTLS(query.Get("ssl_ca_file"), query.Get("ssl_cert_file"), query.Get("ssl_key_file")); err != nil {
			return nil, err
		}
		port = "5671"
	}
	for i, host := range strings.Split(hosts, ",") {
		b, ok := parseBroker(host, port)
		if !ok {
			return nil, fmt.Errorf("host %d of the transport URL is not USER:PASSWORD@HOST:PORT", i+1)
		}
		bus.brokers = append(bus.brokers, b)
	}
	return bus, nil
}

func parseBroker(text, defaultPort string) (b broker, ok bool) {
	b.user, b.password = "guest", "guest"
	var userErr, passwordErr error
	if at := strings.LastIndex(text, "@"); at >= 0 {
		user, password, _ := strings.Cut(text[:at], ":")
		b.user, userErr = url.PathUnescape(user)
		b.password, passwordErr = url.PathUnescape(password)
		text = text[at+1:]
	}
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port = strings.Trim(text, "[]"), defaultPort
	}
	_, portErr := strconv.ParseUint(port, 10, 16)
	b.address = net.JoinHostPort(host, port)
	return b, host != "" && errors.Join(userErr, passwordErr, portErr) == nil
}
