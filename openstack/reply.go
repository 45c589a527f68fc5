package openstack

import (
	"errors"
	"fmt"
	"io"
	"net/http"
)

const (
	defaultMaxReplyBytes = 64 << 20
	// repliesPerListing caps all the pages of a listing together, at this many of the largest reply.
	repliesPerListing = 4
)

// A cappedTransport makes a reply fail once it passes a size, counted after decompression. A deadline
// alone would let a reply that never ends fill the memory first.
type cappedTransport struct {
	next     http.RoundTripper
	maxBytes int64
}

func (t cappedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if err == nil {
		response.Body = cappedBody{http.MaxBytesReader(nil, response.Body, t.maxBytes)}
	}
	return response, err
}

// A cappedBody rewords the standard library's error, which speaks of a request.
type cappedBody struct{ io.ReadCloser }

func (b cappedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		err = fmt.Errorf("the reply is larger than the limit of %d MiB", tooLarge.Limit>>20)
	}
	return n, err
}
