package openstack

import (
	"context"
	"encoding/json"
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

const (
	requestTimeout = 30 * time.Second
	// Neutron answers 414 to more than about 200 IDs in one URL, and proxies allow fewer.
	idsPerRequest = 100
	maxPages      = 10_000
)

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
	auth.AllowReauth = auth.TokenID == ""
	if auth.ApplicationCredentialSecret != "" { // It has its own scope, and Keystone refuses another.
		auth.Scope, auth.TenantID, auth.TenantName, auth.Password = &gophercloud.AuthScope{}, "", "", ""
	}
	provider, err := gopenstack.NewClient(auth.IdentityEndpoint)
	if err != nil {
		return describe("the auth URL", err)
	}
	provider.HTTPClient = http.Client{Timeout: requestTimeout, Transport: c.transport}
	provider.UserAgent.Prepend("ovsfw")
	if err := gopenstack.Authenticate(ctx, provider, auth); err != nil {
		return describe("authenticating with Keystone", err)
	}
	if c.network, err = gopenstack.NewNetworkV2(provider, c.credentials.endpoint); err != nil {
		c.network = nil
		return describe("finding Neutron in the catalog", err)
	}
	return nil
}

// list returns the resources whose filter field has one of the IDs.
func list[T any](ctx context.Context, c *Cloud, path, key, filter string, ids []string, fields ...string) ([]T, error) {
	var all []T
	for chunk := range slices.Chunk(ids, idsPerRequest) {
		query := url.Values{filter: chunk, "fields": fields}
		items, err := listPages[T](ctx, c, path, key, query)
		// A 404 on the way means that the last item of a page has been deleted.
		for tries := 0; tries < 2 && len(items) > 0 && hasStatus(err, http.StatusNotFound); tries++ {
			items, err = listPages[T](ctx, c, path, key, query)
		}
		if err != nil {
			return nil, err
		}
		all = append(all, items...)
	}
	return all, nil
}

func listPages[T any](ctx context.Context, c *Cloud, path, key string, query url.Values) (all []T, err error) {
	next := query.Encode()
	for range maxPages {
		var items []T
		if items, next, err = getPage[T](ctx, c, path, key, next); err != nil {
			return all, err
		}
		if all = append(all, items...); next == "" || len(items) == 0 {
			return all, nil
		}
	}
	return nil, fmt.Errorf("listing %s: more than %d pages", path, maxPages)
}

// getPage returns only the query of the next link. Behind a proxy its host is often wrong, and
// the token must go to no other.
func getPage[T any](ctx context.Context, c *Cloud, path, key, query string) (items []T, next string, err error) {
	var page map[string]json.RawMessage
	c.requests.Add(1)
	//nolint:bodyclose // Gophercloud closes a body that it decodes.
	if _, err := c.network.Get(ctx, c.network.ServiceURL(path)+"?"+query, &page, nil); err != nil {
		return nil, "", describe("listing "+path, err)
	}
	if json.Unmarshal(page[key], &items) != nil || items == nil {
		return nil, "", fmt.Errorf("listing %s: the reply has no list of %s", path, key)
	}
	var links []gophercloud.Link
	if raw := page[key+"_links"]; raw != nil {
		err = json.Unmarshal(raw, &links)
	}
	for _, link := range links {
		if err == nil && link.Rel == "next" {
			var address *url.URL
			if address, err = url.Parse(link.Href); err == nil {
				next = address.RawQuery
			}
		}
	}
	if err != nil || next == query {
		return nil, "", fmt.Errorf("listing %s: the link to the next page is broken", path)
	}
	return items, next, nil
}

var errBlind = errors.New("the credentials cannot see other projects' ports and rules, and Neutron answers them with empty lists; " +
	"give them the admin role (see docs/openstack.md)")

// checkSight tells an empty answer from a blind one. Only a caller that sees every project sees
// agents, and there is always at least the one on this host.
func (c *Cloud) checkSight(ctx context.Context) error {
	agents, _, err := getPage[struct{}](ctx, c, "agents", "agents", "fields=id&limit=1")
	switch {
	case hasStatus(err, http.StatusNotFound) && c.hasAdminRole(): // A Neutron without the agent extension.
		return nil
	case hasStatus(err, http.StatusForbidden, http.StatusNotFound), err == nil && len(agents) == 0:
		return errBlind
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
