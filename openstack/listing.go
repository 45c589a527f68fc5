package openstack

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/pagination"
)

const (
	// Neutron answers 414 to more than about 200 IDs in one URL, and proxies allow fewer.
	idsPerRequest = 100
	maxPages      = 10_000
	// listingTimeout ends a listing whose pages trickle in for ever.
	listingTimeout = 10 * time.Minute
)

// list returns the resources whose filter field has one of the IDs.
func list[T any](ctx context.Context, c *Cloud, path, key, filter string, ids []string, fields ...string) ([]T, error) {
	var all []T
	for chunk := range slices.Chunk(ids, idsPerRequest) {
		query := url.Values{filter: chunk, "fields": fields}
		items, pages, err := listPages[T](ctx, c, path, key, query)
		// A 404 on the way means that the last item of a page has been deleted.
		for tries := 0; tries < 2 && pages > 0 && hasStatus(err, http.StatusNotFound); tries++ {
			items, pages, err = listPages[T](ctx, c, path, key, query)
		}
		if err != nil {
			return nil, err
		}
		all = append(all, items...)
	}
	return all, nil
}

// listPages also returns, with an error, how many pages it had by then.
func listPages[T any](ctx context.Context, c *Cloud, path, key string, query url.Values) (all []T, pages int, err error) {
	shape := shapes[key].only(query["fields"])
	var size int64
	err = c.eachPage(ctx, path, key, query, func(items []any) (bool, error) {
		pages++
		data, err := json.Marshal(items)
		if err != nil {
			return false, err
		}
		size += int64(len(data))
		if limit := repliesPerListing * c.maxReplyBytes; size > limit {
			return false, fmt.Errorf("the pages are larger than the limit of %d MiB", limit>>20)
		}
		if err := shape.check(items); err != nil {
			return false, err
		}
		var decoded []T
		err = json.Unmarshal(data, &decoded)
		all = append(all, decoded...)
		return true, err
	})
	return all, pages, err
}

// seesAny reports whether the credentials see at least one resource of a kind.
func (c *Cloud) seesAny(ctx context.Context, path, key string) (found bool, err error) {
	err = c.eachPage(ctx, path, key, url.Values{"fields": {"id"}, "limit": {"1"}}, func(items []any) (bool, error) {
		found = len(items) > 0
		return !found, nil
	})
	return found, err
}

// eachPage hands take the items of each page, for as long as it wants more.
func (c *Cloud) eachPage(ctx context.Context, path, key string, query url.Values, take func([]any) (more bool, err error)) error {
	ctx, cancel := context.WithTimeout(ctx, listingTimeout)
	defer cancel()
	base := c.network.ServiceURL(path) + "?"
	pager := pagination.NewPager(c.network, base+query.Encode(), func(result pagination.PageResult) pagination.Page {
		return readPage(result, base, key)
	})
	pages := 0
	c.requests.Add(1)
	err := pager.EachPage(ctx, func(_ context.Context, got pagination.Page) (bool, error) {
		page := got.(page)
		more, err := take(page.items)
		pages++
		switch {
		case err != nil || !more || page.next == "":
			return false, err
		case pages == maxPages:
			return false, fmt.Errorf("more than %d pages", maxPages)
		}
		c.requests.Add(1)
		return true, nil
	})
	if err != nil {
		return describe("listing "+path, err)
	}
	return nil
}

// A page is a [pagination.Page] of any of Neutron's listings.
type page struct {
	items []any
	next  string
	err   error
}

func (p page) GetBody() any                 { return p.items }
func (p page) NextPageURL() (string, error) { return p.next, nil }

// IsEmpty ends a listing, so a page with a link is not empty. Neutron cuts pages before it takes
// out what the caller may not see.
func (p page) IsEmpty() (bool, error) { return len(p.items) == 0 && p.next == "", p.err }

// readPage takes only the query of the next link, and puts it after base. Behind a proxy the link's
// host is often wrong, and the token must go to no other.
func readPage(result pagination.PageResult, base, key string) page {
	body, _ := result.Body.(map[string]any)
	if raw, ok := result.Body.([]byte); ok { // The pager decodes only what is labelled as JSON.
		if err := json.Unmarshal(raw, &body); err != nil {
			return page{err: errors.New("the reply is not JSON")}
		}
	}
	items, ok := body[key].([]any)
	if !ok {
		return page{err: fmt.Errorf("the reply has no list of %s", key)}
	}
	broken := page{err: errors.New("the link to the next page is broken")}
	var links []gophercloud.Link
	if err := (gophercloud.Result{Body: body[key+"_links"]}).ExtractInto(&links); err != nil {
		return broken
	}
	i := slices.IndexFunc(links, func(link gophercloud.Link) bool { return link.Rel == "next" })
	if i < 0 {
		return page{items: items}
	}
	next, err := url.Parse(links[i].Href)
	if err != nil || next.RawQuery == "" || next.RawQuery == result.RawQuery {
		return broken
	}
	return page{items: items, next: base + next.RawQuery}
}
