// Package yamltree reads untrusted YAML and JSON into a syntax tree, within fixed limits. The tree
// keeps positions, and scalars as they were typed: decoding would read 022 as 18.
package yamltree

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The limits. A policy with 1,000 ports, 20,000 members and 10,000 rules is a tenth of each.
const (
	MaxBytes = 16 << 20
	// maxValues holds both for a file as written and with its aliases expanded.
	maxValues = 1_500_000
	maxDepth  = 32
)

// Error is a fault at a place in a file.
type Error struct {
	File         string
	Line, Column int
	Message      string
}

func (e *Error) Error() string {
	return fmt.Sprintf("%s:%d:%d: %s", e.File, e.Line, e.Column, e.Message)
}

// At returns an error at a node's position.
func At(file string, node *yaml.Node, format string, args ...any) *Error {
	return &Error{file, max(node.Line, 1), max(node.Column, 1), fmt.Sprintf(format, args...)}
}

// ReadAll reads enough of r for [Parse] to accept it, or to refuse it as too large.
func ReadAll(r io.Reader) ([]byte, error) { return io.ReadAll(io.LimitReader(r, MaxBytes+1)) }

// Parse returns the documents in data that are not empty. There is at least one.
func Parse(file string, data []byte) ([]*yaml.Node, *Error) {
	start := &yaml.Node{}
	if len(data) > MaxBytes {
		return nil, At(file, start, "the file is larger than the limit of %d MiB", MaxBytes>>20)
	}
	data = normalise(data)
	// Each value needs a separator, and counting those costs far less than building the tree.
	separators := 0
	for _, separator := range []string{",", "\n", "\r", "[", "{", ": ", `":`, "- ", "? "} {
		separators += bytes.Count(data, []byte(separator))
	}
	if separators > maxValues {
		return nil, At(file, start, "the file has more than the limit of %d values and lines", maxValues)
	}
	var documents []*yaml.Node
	m := measurer{file: file, anchors: map[*yaml.Node]extent{}}
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, syntaxError(file, data, err)
		}
		if len(document.Content) == 0 || IsNull(document.Content[0]) {
			continue
		}
		if _, err := m.measure(document.Content[0], 1); err != nil {
			return nil, err
		}
		documents = append(documents, document.Content[0])
	}
	if len(documents) == 0 {
		return nil, At(file, start, "the file is empty")
	}
	return documents, nil
}

var surrogatePair = regexp.MustCompile(`(?i)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}`)

// normalise turns what editors and shells write into the UTF-8 that the parser reads.
func normalise(data []byte) []byte {
	if decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data); err == nil {
		data = decoded
	}
	if !utf8.Valid(data) {
		data, _ = charmap.Windows1252.NewDecoder().Bytes(data)
	}
	data = bytes.TrimSuffix(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), []byte("\x1a"))
	if bytes.Contains(data, []byte(`\u`)) && json.Valid(data) { // YAML lacks JSON's surrogate pairs.
		data = surrogatePair.ReplaceAllFunc(data, func(escape []byte) []byte {
			var text string
			if len(escape) == 2 || json.Unmarshal([]byte(`"`+string(escape)+`"`), &text) != nil {
				return escape
			}
			return []byte(text)
		})
	}
	return data
}

func syntaxError(file string, data []byte, err error) *Error {
	var load *yaml.LoadError
	if !errors.As(err, &load) {
		return &Error{file, 1, 1, "not valid YAML: " + err.Error()}
	}
	fault := &Error{file, max(load.Mark.Line, 1), max(load.Mark.Column, 1), "not valid YAML: " + load.Message}
	if strings.Contains(load.Message, "max depth") {
		fault.Message = fmt.Sprintf("nested deeper than the limit of %d levels", maxDepth)
	} else if load.ContextMsg != "" && load.ContextMark.Line != fault.Line {
		fault.Message += fmt.Sprintf(" (%s from line %d)", load.ContextMsg, load.ContextMark.Line)
	}
	// The parser often stumbles a line or two after the cause.
	lines := bytes.SplitN(data, []byte("\n"), fault.Line+1)
	for _, line := range lines[min(max(fault.Line-3, 0), len(lines)):min(fault.Line, len(lines))] {
		for _, slip := range slips {
			if slip.pattern.Match(line) {
				fault.Message += "; " + slip.advice
				return fault
			}
		}
	}
	return fault
}

var slips = []struct {
	pattern *regexp.Regexp
	advice  string
}{
	{regexp.MustCompile(`^ *\t`), "indent with spaces, not tabs"},
	{regexp.MustCompile(`\x{a0}`), "there is a no-break space on this line or just before it"},
	{regexp.MustCompile("^```"), "remove the Markdown fence"},
	{regexp.MustCompile(`^\s*//`), "comments start with #"},
}

// An extent is a node's size with its aliases expanded.
type extent struct{ values, bytes, depth int }

type measurer struct {
	file    string
	anchors map[*yaml.Node]extent
}

func (m measurer) measure(node *yaml.Node, depth int) (extent, *Error) {
	size := extent{1, len(node.Value), 1}
	if node.Kind == yaml.AliasNode {
		var known bool
		if size, known = m.anchors[node.Alias]; !known {
			return size, At(m.file, node, "alias *%s refers to itself, or to another document", node.Value)
		}
	}
	if strings.HasPrefix(node.Tag, "!") && !strings.HasPrefix(node.Tag, "!!") {
		return size, At(m.file, node, "YAML takes %.32q for a tag; there is no negation, and text that starts with ! needs quotes", node.Tag)
	}
	if depth+size.depth-1 > maxDepth {
		return size, At(m.file, node, "nested deeper than the limit of %d levels", maxDepth)
	}
	for _, child := range node.Content {
		inner, err := m.measure(child, depth+1)
		if err != nil {
			return size, err
		}
		size = extent{size.values + inner.values, size.bytes + inner.bytes, max(size.depth, inner.depth+1)}
		if size.values > maxValues || size.bytes > 2*MaxBytes {
			return size, At(m.file, child, "with aliases expanded, the file passes the limit of %d values or %d MiB", maxValues, 2*MaxBytes>>20)
		}
	}
	if node.Anchor != "" {
		m.anchors[node] = size
	}
	return size, nil
}
