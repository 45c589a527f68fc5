package openstack

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/url"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
)

type credentials struct {
	auth     gophercloud.AuthOptions
	endpoint gophercloud.EndpointOpts
	// endpointOverride, unless empty, is Neutron's URL whatever the catalog says.
	endpointOverride string
	tls              *tls.Config
}

func (c credentials) equal(other credentials) bool {
	sameTLS := c.tls.InsecureSkipVerify == other.tls.InsecureSkipVerify && c.tls.RootCAs.Equal(other.tls.RootCAs) &&
		reflect.DeepEqual(c.tls.Certificates, other.tls.Certificates)
	c.tls = other.tls
	return sameTLS && reflect.DeepEqual(c, other)
}

// readCredentials finds what the openstack client would, with name as its --os-cloud.
func readCredentials(name string) (credentials, error) {
	name = cmp.Or(name, os.Getenv("OS_CLOUD"))
	config, err := readCloudConfig(name)
	var found credentials
	if err == nil {
		if name == "" {
			config.addOpenrcExtras()
		}
		found, err = config.credentials()
	}
	if err != nil && name != "" {
		return credentials{}, fmt.Errorf("cloud %q: %w", name, err)
	}
	return found, err
}

// addOpenrcExtras takes two variables that the client passes over. A host whose openrc has them
// may have no other way to Neutron.
func (c *cloudConfig) addOpenrcExtras() {
	c.top["interface"] = firstSet(c.top["interface"], variable("endpoint_type"))
	c.insecure, _ = strconv.ParseBool(os.Getenv("OS_INSECURE"))
}

func (c *cloudConfig) credentials() (credentials, error) {
	found := credentials{
		auth:             c.login(),
		endpoint:         c.endpoint(),
		endpointOverride: c.url(firstSet(c.top["network_endpoint_override"], c.top["network_endpoint"])),
		tls:              c.tls(),
	}
	return found, c.err
}

func (c *cloudConfig) endpoint() gophercloud.EndpointOpts {
	chosen := firstSet(c.top["network_endpoint_type"], c.top["network_interface"], c.top["endpoint_type"], c.top["interface"])
	availability := strings.TrimSuffix(cmp.Or(c.text(chosen), "public"), "URL")
	if !slices.Contains([]string{"public", "internal", "admin"}, availability) {
		c.fail(chosen.errorf("must be public, internal or admin"))
	}
	return gophercloud.EndpointOpts{
		Type:         c.text(c.top["network_service_type"]),
		Name:         c.text(c.top["network_service_name"]),
		Region:       cmp.Or(c.text(c.top["network_region_name"]), c.region),
		Availability: gophercloud.Availability(availability),
	}
}

func (c *cloudConfig) url(s setting) string {
	text := c.filledIn(s)
	if text == "" {
		return ""
	}
	if address, err := url.Parse(text); err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		c.fail(s.errorf("must look like https://HOST:PORT/PATH"))
	}
	return text
}

func (c *cloudConfig) tls() *tls.Config {
	verify := c.top["verify"]
	insecure := c.insecure || c.top["insecure"].saysTrue() || verify.isFalse()
	authority := c.top["cacert"]
	if insecure {
		authority = setting{}
	} else if !verify.isTrue() { // What is no boolean is the path of a CA.
		authority = firstSet(authority, verify)
	}
	path := func(s setting) string { return expandHome(c.filledIn(s)) }
	config := &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: insecure}
	if err := trust(config, path(authority)); err != nil {
		c.fail(authority.errorf("is of no use: %v", err))
	}
	if err := present(config, path(c.top["cert"]), path(c.top["key"])); err != nil {
		c.fail(c.top["cert"].errorf("or its key is of no use: %v", err))
	}
	return config
}

// trust puts the CAs in a file in place of the system's, unless its name is empty.
func trust(config *tls.Config, file string) error {
	if file == "" {
		return nil
	}
	pem, err := os.ReadFile(file)
	if err != nil {
		return fmt.Errorf("cannot read the CA: %w", err)
	}
	config.RootCAs = x509.NewCertPool()
	if !config.RootCAs.AppendCertsFromPEM(pem) {
		return fmt.Errorf("%s holds no PEM certificate", file)
	}
	return nil
}

// present adds a client certificate, unless its file's name is empty. The key may be in the same file.
func present(config *tls.Config, certificateFile, keyFile string) error {
	if certificateFile == "" {
		return nil
	}
	pair, err := tls.LoadX509KeyPair(certificateFile, cmp.Or(keyFile, certificateFile))
	if err != nil {
		return fmt.Errorf("cannot read the client certificate: %w", err)
	}
	config.Certificates = []tls.Certificate{pair}
	return nil
}
