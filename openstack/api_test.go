package openstack

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
)

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// An endlessBody is white space, which JSON allows without end. It gives up far past any cap.
type endlessBody struct{ sent int }

func (b *endlessBody) Read(p []byte) (int, error) {
	if b.sent > 8<<20 {
		return 0, io.ErrUnexpectedEOF
	}
	b.sent += len(p)
	return copy(p, bytes.Repeat([]byte(" "), len(p))), nil
}

func TestAReplyThatNeverEndsMeetsTheCap(t *testing.T) {
	for _, test := range []struct {
		path   string
		status int
		words  string
	}{
		{"/auth/tokens", http.StatusCreated, "Keystone: the reply is larger than the limit of 1 MiB"},
		{"/ports", http.StatusOK, "listing ports: the reply is larger than the limit of 1 MiB"},
		{"/ports", http.StatusInternalServerError, "HTTP 500"},
	} {
		f, c := newCloud(t)
		f.ids, c.maxReplyBytes = f.ids[:2], 1<<20
		first, sound, body := mustLoad(t, f, c), c.transport, &endlessBody{}
		c.network = nil
		c.transport = roundTripFunc(func(r *http.Request) (*http.Response, error) {
			if strings.HasSuffix(r.URL.Path, test.path) {
				return &http.Response{StatusCode: test.status, Body: io.NopCloser(body), Request: r}, nil
			}
			return sound.RoundTrip(r)
		})
		p, err := c.Load(t.Context(), f.ids)
		if p != nil || err == nil || !strings.Contains(err.Error(), test.words) || body.sent > 2<<20 {
			t.Errorf("got %v after %d bytes, want %q", err, body.sent, test.words)
		}
		c.network, c.transport = nil, sound
		if mustLoad(t, f, c) != first {
			t.Errorf("the policy changed after %q", test.words)
		}
	}
}

func TestPagesThatNeverEndMeetTheCap(t *testing.T) {
	f, c := newCloud(t)
	c.maxReplyBytes = 1 << 18
	f.resources["ports"][0]["name"] = strings.Repeat("x", 1<<16)
	port, _ := json.Marshal(f.resources["ports"][0])
	pages := 0
	f.fault = func(w http.ResponseWriter, _ *http.Request) bool {
		pages++
		if pages > 100 {
			return false
		}
		fmt.Fprintf(w, `{"ports": [%s], "ports_links": [{"rel": "next", "href": "?marker=%d"}]}`, port, pages)
		return true
	}
	_, err := c.Load(t.Context(), f.ids[:1])
	if err == nil || !strings.Contains(err.Error(), "the pages are larger than the limit of 1 MiB") {
		t.Errorf("got %v", err)
	}
}
