// Package yamltree reads untrusted YAML and JSON into a syntax tree, within fixed limits. The tree
// keeps positions, and scalars as they were typed: decoding would read 022 as 18.
package yamltree

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"github.com/ovsfw/ovsfw/firewall/text"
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

// ReadAll reads enough of r for [Budget.Parse] to accept it, or to refuse it as too large.
func ReadAll(r io.Reader) ([]byte, error) { return io.ReadAll(io.LimitReader(r, MaxBytes+1)) }

// fileStart is the place of a fault that concerns a whole file.
var fileStart = &yaml.Node{}

// TooLarge is the fault of a file of which [ReadAll] has returned more than [MaxBytes].
func TooLarge(file string) *Error {
	return At(file, fileStart, "the file is larger than the limit of %d MiB", MaxBytes>>20)
}

// Parse returns the documents in data that are not empty. There is at least one.
func (b *Budget) Parse(file string, data []byte) ([]*yaml.Node, *Error) {
	if len(data) > MaxBytes {
		return nil, TooLarge(file)
	}
	decoded := joinSurrogates(bytes.TrimSuffix(text.Decode(data), dosEndMark))
	if fault := b.chargeText(file, decoded); fault != nil {
		return nil, fault
	}
	documents, fault := compose(file, decoded)
	if fault != nil {
		return nil, fault
	}
	c := checker{file: file, budget: b, anchors: map[*yaml.Node]extent{}, mayHaveBadBytes: !utf8.Valid(data)}
	for _, document := range documents {
		if _, fault := c.check(document, 1); fault != nil {
			return nil, fault
		}
	}
	return documents, nil
}

// compose builds the trees of the documents that are not empty.
func compose(file string, text []byte) ([]*yaml.Node, *Error) {
	// A bracket at the start of a line could open a key, so the parser keeps every token until it
	// closes. For JSON that is the whole file, at four times the memory. After "---" it is no key.
	marker := ""
	if bytes.HasPrefix(text, []byte("{")) || bytes.HasPrefix(text, []byte("[")) {
		marker = "--- "
	}
	decoder := yaml.NewDecoder(io.MultiReader(strings.NewReader(marker), bytes.NewReader(text)))
	var documents []*yaml.Node
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			fault := syntaxError(file, text, err)
			if fault.Line == 1 {
				fault.Column = max(fault.Column-len(marker), 1)
			}
			return nil, cmp.Or(controlCharacter(file, text), fault)
		}
		if len(document.Content) > 0 && !IsNull(document.Content[0]) {
			shiftFirstLine(document.Content[0], -len(marker))
			documents = append(documents, document.Content[0])
		}
	}
	if len(documents) == 0 {
		return nil, At(file, fileStart, "the file is empty")
	}
	return documents, nil
}

func shiftFirstLine(node *yaml.Node, columns int) {
	if node.Line != 1 {
		return
	}
	node.Column += columns
	for _, child := range node.Content {
		shiftFirstLine(child, columns)
	}
}

func syntaxError(file string, data []byte, err error) *Error {
	var load *yaml.LoadError
	if !errors.As(err, &load) {
		return &Error{file, 1, 1, "not valid YAML: " + err.Error()}
	}
	message := fmt.Sprintf("not valid YAML: %.200s", load.Message)
	fault := &Error{file, max(load.Mark.Line, 1), max(load.Mark.Column, 1), message}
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
	{regexp.MustCompile(`^[^#]*\x{fffd}`), "there is a byte that is not UTF-8; " + badByteAdvice},
}
