package graph

import (
	"bytes"
	"fmt"
	"strings"
)

// Dot returns the picture in the language of Graphviz.
func (p *Picture) Dot() []byte {
	var out bytes.Buffer
	fmt.Fprintf(&out, "digraph {\n  label=%s; labelloc=t; rankdir=LR\n  node [shape=box, style=filled]\n", quote([]string{p.Title}))
	names := map[string]string{}
	for i, box := range p.Boxes {
		names[box.ID] = fmt.Sprint("box", i)
		fill, stroke := boxColours(box)
		style := "filled"
		if box.Kind == Outside {
			style = "filled,rounded,dashed"
		}
		fmt.Fprintf(&out, "  %s [label=%s, style=%q, fillcolor=%q, color=%q]\n", names[box.ID], quote(boxItem(box).lines), style, fill, stroke)
	}
	for _, arrow := range p.Arrows {
		look := ""
		if arrow.World {
			look = fmt.Sprintf(", color=%q, fontcolor=%[1]q, penwidth=2.5", worldColour)
		}
		fmt.Fprintf(&out, "  %s -> %s [label=%s%s]\n", names[arrow.From], names[arrow.To], quote(fold(arrow.Label, longestLabelLine)), look)
	}
	out.WriteString("}\n")
	return out.Bytes()
}

// Graphviz reads entities, and escapes such as \N, in any label.
var dotEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;", "\n", `\n`)

func quote(lines []string) string { return `"` + dotEscapes.Replace(strings.Join(lines, "\n")) + `"` }
