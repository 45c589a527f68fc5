package yamltree

import (
	"bytes"
	"strings"

	"go.yaml.in/yaml/v4"
)

// The limits. A policy with 1,000 ports, 20,000 members and 10,000 rules is a tenth of each.
const (
	// MaxBytes holds for each file.
	MaxBytes = 16 << 20
	// maxValues holds for all the files together, both as written and with their aliases expanded.
	maxValues        = 1_500_000
	maxExpandedBytes = 4 * MaxBytes
	maxDepth         = 32

	// The parser needs up to a kilobyte for each item, so a few megabytes of one-letter items would
	// take gigabytes. Past freeItems, a file may have one for every bytesPerItem of its size, which
	// is denser than a list of port numbers.
	freeItems    = 100_000
	bytesPerItem = 5
)

// A Budget applies the limits to several files together. The zero value is ready.
type Budget struct {
	separators int
	expanded   extent
}

// Spent reports whether a limit has been passed, so that any further file would be refused too.
func (b Budget) Spent() bool { return b.separators > maxValues || b.expanded.tooLarge() }

// Plus returns what two budgets have used together.
func (b Budget) Plus(other Budget) Budget { return b.combined(other, 1) }

// Minus returns what has been used since an earlier state.
func (b Budget) Minus(earlier Budget) Budget { return b.combined(earlier, -1) }

func (b Budget) combined(other Budget, sign int) Budget {
	b.separators += sign * other.separators
	b.expanded.values += sign * other.expanded.values
	b.expanded.bytes += sign * other.expanded.bytes
	return b
}

// chargeText refuses a file before its tree is built. Each value needs a separator, and counting
// those costs far less than the tree.
func (b *Budget) chargeText(file string, text []byte) *Error {
	b.separators += count(text, ",", "\n", "\r", "[", "{", ": ", `":`, "- ", "? ")
	if b.separators > maxValues {
		return At(file, fileStart, "the policy has more than the limit of %d values and lines", maxValues)
	}
	items := count(text, ",", "[", "{", "-\n", ":\n", "?\n")
	if limit := freeItems + len(text)/bytesPerItem; items > limit {
		return At(file, fileStart, "the file has %d items, and the limit for its size is %d; is it a policy?", items, limit)
	}
	return nil
}

func count(text []byte, patterns ...string) int {
	total := 0
	for _, pattern := range patterns {
		total += bytes.Count(text, []byte(pattern))
	}
	return total
}

// An extent is a node's size with its aliases expanded.
type extent struct{ values, bytes, depth int }

func (e extent) tooLarge() bool { return e.values > maxValues || e.bytes > maxExpandedBytes }

// A checker walks one file's trees, and charges them to the budget.
type checker struct {
	file    string
	budget  *Budget
	anchors map[*yaml.Node]extent
	// mayHaveBadBytes is false for valid UTF-8, in which a replacement character is one like any other.
	mayHaveBadBytes bool
}

// check returns the extent of a node that is at the given depth.
func (c *checker) check(node *yaml.Node, depth int) (extent, *Error) {
	size := extent{1, len(node.Value), 1}
	if node.Kind == yaml.AliasNode {
		size = c.anchors[node.Alias]
	}
	c.budget.expanded.values += size.values
	c.budget.expanded.bytes += size.bytes
	if err := c.fault(node, size, depth); err != nil {
		return size, err
	}
	for _, child := range node.Content {
		inner, err := c.check(child, depth+1)
		if err != nil {
			return size, err
		}
		size = extent{size.values + inner.values, size.bytes + inner.bytes, max(size.depth, inner.depth+1)}
	}
	if node.Anchor != "" {
		c.anchors[node] = size
	}
	return size, nil
}

func (c *checker) fault(node *yaml.Node, size extent, depth int) *Error {
	switch {
	case size == extent{}:
		return At(c.file, node, "alias *%.64s refers to itself, or to another document", node.Value)
	case c.mayHaveBadBytes && strings.Contains(node.Value, badByte):
		return At(c.file, node, "%.64q has a byte that is not UTF-8; %s, or get the policy in force as UTF-8 from %q",
			node.Value, badByteAdvice, "fwctl export --last-good")
	case strings.HasPrefix(node.Tag, "!") && !strings.HasPrefix(node.Tag, "!!"):
		return At(c.file, node,
			"YAML takes %.32q for a tag; there is no negation, and text that starts with ! needs quotes", node.Tag)
	case depth+size.depth-1 > maxDepth:
		return At(c.file, node, "nested deeper than the limit of %d levels", maxDepth)
	case c.budget.expanded.tooLarge():
		return At(c.file, node, "with aliases expanded, the policy passes the limit of %d values or %d MiB",
			maxValues, maxExpandedBytes>>20)
	}
	return nil
}
