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
	// listingTimeout ends a listing whose pages trickle in for ever.
	listingTimeout = 10 * time.Minute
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
	provider.HTTPClient = http.Client{Timeout: requestTimeout, Transport: cappedTransport{c.transport, c.maxReplyBytes}}
	provider.UserAgent.Prepend("ovsfw")
	if err := gopenstack.Authenticate(ctx, provider, auth); err != nil {
		return describe("authenticating with Keystone", err)
	}
	network, err := gopenstack.NewNetworkV2(provider, c.credentials.endpoint)
	if err != nil {
		return describe("finding Neutron in the catalog", err)
	}
	c.network = network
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

// listPages also returns, with an error, the items that it had by then.
func listPages[T any](ctx context.Context, c *Cloud, path, key string, query url.Values) ([]T, error) {
	ctx, cancel := context.WithTimeout(ctx, listingTimeout)
	defer cancel()
	var all []T
	var size int64
	next := query.Encode()
	for range maxPages {
		got, err := getPage[T](ctx, c, path, key, next)
		if err != nil {
			return all, err
		}
		size += got.size
		if limit := repliesPerListing * c.maxReplyBytes; size > limit {
			return nil, fmt.Errorf("listing %s: the pages are larger than the limit of %d MiB", path, limit>>20)
		}
		all = append(all, got.items...)
		if got.next == "" || len(got.items) == 0 {
			return all, nil
		}
		next = got.next
	}
	return nil, fmt.Errorf("listing %s: more than %d pages", path, maxPages)
}

type page[T any] struct {
	items []T
	// size is that of the items in the reply, in bytes.
	size int64
	// next is the query for the next page, or empty.
	next string
}

func getPage[T any](ctx context.Context, c *Cloud, path, key, query string) (page[T], error) {
	var reply map[string]json.RawMessage
	c.requests.Add(1)
	//nolint:bodyclose // Gophercloud closes a body that it decodes.
	if _, err := c.network.Get(ctx, c.network.ServiceURL(path)+"?"+query, &reply, nil); err != nil {
		return page[T]{}, describe("listing "+path, err)
	}
	var items []T
	if err := json.Unmarshal(reply[key], &items); err != nil || items == nil {
		return page[T]{}, fmt.Errorf("listing %s: the reply has no list of %s", path, key)
	}
	next, err := nextQuery(reply[key+"_links"])
	if err != nil || next == query {
		return page[T]{}, fmt.Errorf("listing %s: the link to the next page is broken", path)
	}
	return page[T]{items, int64(len(reply[key])), next}, nil
}

// nextQuery returns only the query of the next link. Behind a proxy its host is often wrong, and
// the token must go to no other.
func nextQuery(rawLinks json.RawMessage) (string, error) {
	if rawLinks == nil {
		return "", nil
	}
	var links []gophercloud.Link
	if err := json.Unmarshal(rawLinks, &links); err != nil {
		return "", err
	}
	for _, link := range links {
		if link.Rel == "next" {
			address, err := url.Parse(link.Href)
			if err != nil {
				return "", err
			}
			return address.RawQuery, nil
		}
	}
	return "", nil
}

var errLimitedVisibility = errors.New("the credentials cannot see other projects' ports and rules, " +
	"and Neutron answers them with empty lists; give them the admin role (see docs/openstack.md)")

// checkVisibility tells a list that is empty from one that the credentials may not see. Only a caller
// that sees every project sees agents, and there is always at least the one on this host.
func (c *Cloud) checkVisibility(ctx context.Context) error {
	agents, err := getPage[struct{}](ctx, c, "agents", "agents", "fields=id&limit=1")
	switch {
	case hasStatus(err, http.StatusNotFound) && c.hasAdminRole(): // A Neutron without the agent extension.
		return nil
	case hasStatus(err, http.StatusForbidden, http.StatusNotFound), err == nil && len(agents.items) == 0:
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
