package openstack

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
)

func TestAnEmptyPageWithALinkIsNotTheEnd(t *testing.T) {
	f, c := newCloud(t)
	f.fault = func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Query().Has("marker") {
			return false
		}
		key := strings.ReplaceAll(strings.TrimPrefix(r.URL.Path, "/v2.0/"), "-", "_")
		w.Header().Set("Content-Type", "text/plain")
		fmt.Fprintf(w, `{%q: [], "%[1]s_links": [{"rel": "next", "href": "?%s&marker=0"}]}`, key, r.URL.RawQuery)
		return true
	}
	if p := mustLoad(t, f, c); len(p.SecurityGroups[0].Rules) != 1 {
		t.Errorf("the group is %+v", p.SecurityGroups[0])
	}
}

func TestEmptyPagesThatNeverEndMeetTheCap(t *testing.T) {
	withoutNetwork(t, func(t *testing.T, f *fakeCloud, c *Cloud, _ *fakeSink) {
		f.fault = func(w http.ResponseWriter, _ *http.Request) bool {
			fmt.Fprintf(w, `{"ports": [], "ports_links": [{"rel": "next", "href": "?marker=%d"}]}`, c.Requests())
			return c.Requests() <= maxPages
		}
		_, err := c.Load(t.Context(), f.ids[:1])
		if err == nil || !strings.Contains(err.Error(), "more than 10000 pages") || c.Requests() != maxPages {
			t.Errorf("got %v after %d requests", err, c.Requests())
		}
	})
}
