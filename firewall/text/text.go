// Package text is where users' bytes become text, and where text is made fit for a terminal.
package text

import (
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// decoder takes UTF-8, or UTF-16 with a byte order mark. A byte that is neither becomes U+FFFD.
func decoder() transform.Transformer {
	return transform.Chain(unicode.BOMOverride(transform.Nop), unicode.UTF8.NewDecoder())
}

// Decode returns a file's content as UTF-8 without a byte order mark.
func Decode(data []byte) []byte {
	decoded, _, _ := transform.Bytes(decoder(), data) // It replaces what it cannot read.
	return decoded
}

// NewReader is [Decode] for a stream.
func NewReader(r io.Reader) io.Reader { return transform.NewReader(r, decoder()) }
