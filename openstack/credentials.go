package openstack

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/config/clouds"
)

type credentials struct {
	auth     gophercloud.AuthOptions
	endpoint gophercloud.EndpointOpts
	tls      *tls.Config
}

// quoted is how YAML errors cite a value, which may be a password.
var quoted = regexp.MustCompile("(?s)`.*`|'[^']*'")

func fromCloudsFile(name string) (credentials, error) {
	auth, endpoint, tlsConfig, err := clouds.Parse(clouds.WithCloudName(name))
	if err != nil {
		return credentials{}, fmt.Errorf("cloud %q: %s", name, strings.Join(strings.Fields(quoted.ReplaceAllString(err.Error(), "(a value)")), " "))
	}
	return credentials{auth, endpoint, tlsConfig}, nil
}

// fromEnvironment reads an ordinary openrc, which Gophercloud's own reader refuses for want of
// OS_DOMAIN_NAME.
func fromEnvironment() (credentials, error) {
	env := func(names ...string) (value string) {
		for _, name := range names {
			value = cmp.Or(value, os.Getenv("OS_"+name))
		}
		return value
	}
	domain := func(prefix string) (id, name string) {
		for _, from := range []string{prefix + "DOMAIN", "DOMAIN", "DEFAULT_DOMAIN"} {
			if id = env(from + "_ID"); id != "" {
				return id, ""
			} else if name = env(from + "_NAME"); name != "" {
				return "", name
			}
		}
		return "default", ""
	}
	c := credentials{auth: gophercloud.AuthOptions{
		IdentityEndpoint: env("AUTH_URL"), UserID: env("USER_ID"), Password: env("PASSWORD"),
		ApplicationCredentialID: env("APPLICATION_CREDENTIAL_ID"), ApplicationCredentialName: env("APPLICATION_CREDENTIAL_NAME"),
		ApplicationCredentialSecret: env("APPLICATION_CREDENTIAL_SECRET"),
	}}
	if c.auth.IdentityEndpoint == "" {
		return c, errors.New("OS_AUTH_URL is not set; source an openrc, or use --os-cloud")
	}
	if c.auth.UserID == "" && env("USERNAME") != "" {
		c.auth.Username = env("USERNAME")
		c.auth.DomainID, c.auth.DomainName = domain("USER_")
	}
	if c.auth.Password == "" && c.auth.ApplicationCredentialSecret == "" {
		c.auth = gophercloud.AuthOptions{IdentityEndpoint: c.auth.IdentityEndpoint, TokenID: env("TOKEN")}
	}
	c.auth.Scope = &gophercloud.AuthScope{ProjectID: env("PROJECT_ID", "TENANT_ID")}
	if name := env("PROJECT_NAME", "TENANT_NAME"); c.auth.Scope.ProjectID == "" && name != "" {
		c.auth.Scope.ProjectName = name
		c.auth.Scope.DomainID, c.auth.Scope.DomainName = domain("PROJECT_")
	} else if c.auth.Scope.ProjectID == "" {
		c.auth.Scope.System = env("SYSTEM_SCOPE") == "all"
	}
	c.endpoint = gophercloud.EndpointOpts{
		Region:       env("REGION_NAME"),
		Availability: gophercloud.Availability(strings.TrimSuffix(cmp.Or(env("INTERFACE", "ENDPOINT_TYPE"), "public"), "URL")),
	}
	var err error
	if c.tls, err = loadTLS(env("CACERT"), env("CERT"), env("KEY")); err == nil {
		c.tls.InsecureSkipVerify, _ = strconv.ParseBool(env("INSECURE"))
	}
	return c, err
}

// loadTLS takes file names, any of which may be empty.
func loadTLS(authority, certificate, key string) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if authority != "" {
		pem, err := os.ReadFile(authority)
		if err != nil {
			return nil, fmt.Errorf("cannot read the CA: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no PEM certificate", authority)
		}
	}
	if certificate != "" {
		pair, err := tls.LoadX509KeyPair(certificate, cmp.Or(key, certificate))
		if err != nil {
			return nil, fmt.Errorf("cannot read the client certificate: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
