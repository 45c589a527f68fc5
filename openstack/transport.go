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

// oslo.messaging takes this port with TLS too.
const defaultBrokerPort = "5672"

const rabbitSection = "oslo_messaging_rabbit"

var startsAsURL = regexp.MustCompile(`^\s*[\w+]+://`)

// ParseBus reads a transport URL in oslo.messaging's syntax, or the text of a neutron.conf with its
// transport_url and TLS options. Its errors never cite the text, which holds a password.
func ParseBus(text string) (*Bus, error) {
	if startsAsURL.MatchString(text) {
		return parseTransportURL(text, &OsloConfig{})
	}
	config, err := ParseOsloConfig(text)
	if err != nil {
		return nil, fmt.Errorf("neither a transport URL nor a neutron.conf: %w", err)
	}
	transportURL, found := config.String("DEFAULT", "transport_url")
	if !found {
		return nil, errors.New("neither a transport URL nor a neutron.conf with transport_url under [DEFAULT]")
	}
	return parseTransportURL(transportURL, config)
}

func parseTransportURL(text string, config *OsloConfig) (*Bus, error) {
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
	tlsConfig, err := busTLS(query, config)
	if err != nil {
		return nil, err
	}
	bus := &Bus{virtualHost: cmp.Or(virtualHost, "/"), tls: tlsConfig}
	for i, host := range strings.Split(hosts, ",") {
		if host == "" {
			continue
		}
		b, ok := parseBroker(host)
		if !ok {
			return nil, fmt.Errorf("host %d of the transport URL is not USER:PASSWORD@HOST:PORT", i+1)
		}
		bus.brokers = append(bus.brokers, b)
	}
	if len(bus.brokers) == 0 {
		return nil, errors.New("the transport URL has no host")
	}
	return bus, nil
}

// busTLS returns nil if TLS is off. An option in the URL's query beats the same one in the file.
func busTLS(query url.Values, config *OsloConfig) (*tls.Config, error) {
	option := func(key, older string) string {
		inFile, _ := config.String(rabbitSection, key, older)
		return cmp.Or(query.Get(key), inFile)
	}
	secure, ok := parseOsloBool(cmp.Or(option("ssl", "rabbit_use_ssl"), "false"))
	if !ok {
		return nil, errors.New("ssl, in the transport URL or under [" + rabbitSection + "], must be true or false")
	}
	if !secure {
		return nil, nil
	}
	tlsConfig := &tls.Config{MinVersion: tls.VersionTLS12}
	if err := trust(tlsConfig, option("ssl_ca_file", "kombu_ssl_ca_certs")); err != nil {
		return nil, fmt.Errorf("ssl_ca_file: %w", err)
	}
	if err := present(tlsConfig, option("ssl_cert_file", "kombu_ssl_certfile"), option("ssl_key_file", "kombu_ssl_keyfile")); err != nil {
		return nil, fmt.Errorf("ssl_cert_file or ssl_key_file: %w", err)
	}
	return tlsConfig, nil
}

func parseBroker(text string) (b broker, ok bool) {
	var userErr, passwordErr error
	if at := strings.LastIndex(text, "@"); at >= 0 {
		user, password, _ := strings.Cut(text[:at], ":")
		b.user, userErr = url.PathUnescape(user)
		b.password, passwordErr = url.PathUnescape(password)
		text = text[at+1:]
	}
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host = strings.Trim(text, "[]")
	}
	port = cmp.Or(port, defaultBrokerPort)
	b.user = cmp.Or(b.user, "guest")
	b.password = cmp.Or(b.password, "guest")
	_, portErr := strconv.ParseUint(port, 10, 16)
	b.address = net.JoinHostPort(host, port)
	return b, host != "" && errors.Join(userErr, passwordErr, portErr) == nil
}
