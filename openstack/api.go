package openstack

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	gopenstack "github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"
)

const requestTimeout = 30 * time.Second

// An apiError is an HTTP failure without the reply's body, which nobody has vetted for logs.
type apiError struct {
	what       string
	status     int
	retryAfter time.Duration
}

func (e *apiError) Error() string {
	return fmt.Sprintf("%s: HTTP %d %s", e.what, e.status, http.StatusText(e.status))
}

func describe(what string, err error) error {
	var reauth *gophercloud.ErrUnableToReauthenticate
	if errors.As(err, &reauth) {
		return describe("authenticating again", reauth.ErrReauth)
	}
	var after *gophercloud.ErrErrorAfterReauthentication
	if errors.As(err, &after) {
		return describe(what, after.ErrOriginal)
	}
	var byValue gophercloud.ErrUnexpectedResponseCode
	reply := &byValue
	if !errors.As(err, &byValue) && !errors.As(err, &reply) {
		if transport := new(url.Error); errors.As(err, &transport) {
			err = transport.Err // Its URL is mostly IDs.
		}
		return fmt.Errorf("%s: %w", what, err)
	}
	seconds, _ := strconv.Atoi(reply.ResponseHeader.Get("Retry-After"))
	return &apiError{what, reply.Actual, time.Duration(min(seconds, 300)) * time.Second}
}

func hasStatus(err error, statuses ...int) bool {
	var failure *apiError
	return errors.As(err, &failure) && slices.Contains(statuses, failure.status)
}

func (c *Cloud) connect(ctx context.Context) error {
	if c.network != nil {
		return nil
	}
	auth := c.credentials.auth
	provider, err := gopenstack.NewClient(auth.IdentityEndpoint)
	if err != nil {
		return describe("the auth URL", err)
	}
	provider.HTTPClient = http.Client{Timeout: requestTimeout, Transport: cappedTransport{c.transport, c.maxReplyBytes}}
	provider.UserAgent.Prepend("ovsfw")
	if err := gopenstack.Authenticate(ctx, provider, auth); err != nil {
		return describe("authenticating with Keystone", err)
	}
	inCatalog := provider.EndpointLocator
	provider.EndpointLocator = func(options gophercloud.EndpointOpts) (string, error) {
		if override := c.credentials.endpointOverride; override != "" {
			return gophercloud.NormalizeURL(override), nil
		}
		options.Version = 0 // Neutron has one version, and access rules may forbid asking for it.
		return inCatalog(options)
	}
	network, err := gopenstack.NewNetworkV2(provider, c.credentials.endpoint)
	if err != nil {
		return describe(fmt.Sprintf("finding Neutron in the catalog, with region_name %q and interface %s",
			c.credentials.endpoint.Region, c.credentials.endpoint.Availability), err)
	}
	c.network = network
	return nil
}

var errLimitedVisibility = errors.New("the credentials cannot see other projects' ports and rules, " +
	"and Neutron answers them with empty lists; give them the admin role (see docs/credentials.md)")

// checkVisibility tells a list that is empty from one that the credentials may not see. Only a caller
// that sees every project sees agents, and there is always at least the one on this host.
func (c *Cloud) checkVisibility(ctx context.Context) error {
	seesAgents, err := c.seesAny(ctx, "agents", "agents")
	switch {
	case hasStatus(err, http.StatusNotFound) && c.hasAdminRole(): // A Neutron without the agent extension.
		return nil
	case hasStatus(err, http.StatusForbidden, http.StatusNotFound), err == nil && !seesAgents:
		return errLimitedVisibility
	}
	return err
}

func (c *Cloud) hasAdminRole() bool {
	result, ok := c.network.GetAuthResult().(tokens.CreateResult)
	if !ok {
		return false
	}
	roles, _ := result.ExtractRoles()
	return slices.ContainsFunc(roles, func(role tokens.Role) bool { return role.Name == "admin" })
}
