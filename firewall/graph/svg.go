package graph

import (
	"bytes"
	"fmt"
	"html"
	"slices"
	"strings"

	"github.com/mattn/go-runewidth"

	"github.com/ovsfw/ovsfw/firewall/text"
)

// The text is monospaced, so that its width is known without a font.
const (
	letterWidth = 7.3
	lineHeight  = 15.0
	padding     = 8.0
	margin      = 20.0
	headHeight  = 56.0

	longestBoxLine   = 30
	longestLabelLine = 20
)

const (
	worldColour = "#c62828"
	inkColour   = "#263238"
)

// lineColours tell neighbouring trunks apart. None is near the red of the world.
var lineColours = []string{"#1565c0", "#2e7d32", "#6a1b9a", "#00838f", "#5d4037", "#455a64"}

// fold breaks users' text into lines, after a space or a comma where it can.
func fold(line string, longest int) (lines []string) {
	for line = text.Escape(line); runewidth.StringWidth(line) > longest; {
		head := runewidth.Truncate(line, longest, "")
		if end := strings.LastIndex(head, ", "); end > 0 {
			head = head[:end+1]
		} else if end := strings.LastIndexAny(head, " ,"); end > 0 {
			head = head[:end+1]
		}
		lines = append(lines, strings.TrimSpace(head))
		line = strings.TrimSpace(line[len(head):])
	}
	return append(lines, line)
}

func textItem(lines []string, pad float64) *item {
	it := &item{lines: lines, height: lineHeight*float64(len(lines)) + 2*pad}
	for _, line := range lines {
		it.width = max(it.width, letterWidth*float64(runewidth.StringWidth(line))+2*padding)
	}
	return it
}

func boxItem(box *Box) *item {
	lines := fold(box.Title, longestBoxLine)
	for _, line := range box.Lines {
		lines = append(lines, fold(line, longestBoxLine)...)
	}
	it := textItem(lines, padding)
	it.box = box
	return it
}

func labelItem(t *trunk) *item {
	it := textItem(fold(t.label, longestLabelLine), 2)
	it.trunk = t
	return it
}

// SVG returns the picture as a file that needs nothing else.
func (p *Picture) SVG() []byte {
	const leastWidth = 560.0
	l := newLayout(p)
	var out bytes.Buffer
	width := max(l.width, leastWidth) + 2*margin
	height := l.height + headHeight + 2*margin
	fmt.Fprintf(&out, `<svg xmlns="http://www.w3.org/2000/svg" width="%.0f" height="%.0f" viewBox="0 0 %.0[1]f %.0[2]f" `+
		`font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="12" fill="%s">`+"\n", width, height, inkColour)
	fmt.Fprintf(&out, `<rect width="100%%" height="100%%" fill="white"/>`+"\n")
	fmt.Fprintf(&out, `<text x="%.0f" y="30" font-size="16" font-weight="bold">%s</text>`+"\n", margin, html.EscapeString(p.Title))
	if slices.ContainsFunc(p.Boxes, func(box *Box) bool { return box.World }) {
		fmt.Fprintf(&out, `<text x="%.0f" y="50" fill="%s">Red is open to the world.</text>`+"\n", margin, worldColour)
	}
	fmt.Fprintf(&out, `<g transform="translate(%.0f %.0f)">`+"\n", margin, margin+headHeight)
	colours := l.colours()
	for _, world := range []bool{false, true} { // The red lines go on top.
		for _, s := range l.segments {
			if s.trunk.world == world {
				drawSegment(&out, s, colours[s.trunk])
			}
		}
	}
	for _, it := range slices.Concat(slices.Concat(l.columns...), l.alone) {
		if it.box != nil {
			drawBox(&out, it)
		} else if it.lines != nil {
			drawText(&out, it, "white", colours[it.trunk], colours[it.trunk], `rx="9"`)
		}
	}
	out.WriteString("</g>\n</svg>\n")
	return out.Bytes()
}

func (l *layout) colours() map[*trunk]string {
	colours := map[*trunk]string{}
	for _, it := range slices.Concat(l.columns...) {
		switch {
		case it.trunk == nil || colours[it.trunk] != "":
		case it.trunk.world:
			colours[it.trunk] = worldColour
		default:
			colours[it.trunk] = lineColours[len(colours)%len(lineColours)]
		}
	}
	return colours
}

// anchor spreads the ends of a box's lines along its side, in the order of their other ends.
func anchor(it, other *item, all []*item) float64 {
	if it.box == nil {
		return it.y
	}
	above := 0
	for _, each := range all {
		if each.y < other.y {
			above++
		}
	}
	return it.y + it.height*((float64(above)+1)/float64(len(all)+1)-0.5)
}

func drawSegment(out *bytes.Buffer, s segment, colour string) {
	const headLength, headWidth = 9.0, 4.0
	x1 := s.left.x + s.left.width
	y1 := anchor(s.left, s.right, s.left.after)
	x2 := s.right.x
	y2 := anchor(s.right, s.left, s.right.before)
	head := func(tip, base, y float64) {
		fmt.Fprintf(out, `<path d="M%.1f %.1fL%.1f %.1fV%.1fz" fill="%s"/>`+"\n", tip, y, base, y-headWidth, y+headWidth, colour)
	}
	if s.trunk.backwards && s.left.box != nil {
		head(x1, x1+headLength, y1)
		x1 += headLength
	} else if !s.trunk.backwards && s.right.box != nil {
		head(x2, x2-headLength, y2)
		x2 -= headLength
	}
	onward := x2
	if s.right.lines == nil { // A passage.
		onward += s.right.width
	}
	thickness := 1.3
	if s.trunk.world {
		thickness = 2.6
	}
	fmt.Fprintf(out, `<path d="M%.1f %.1fC%.1f %.1[2]f %.1[3]f %.1[4]f %.1f %.1[4]fH%.1[6]f" fill="none" stroke="%s" stroke-width="%.1f"/>`+"\n",
		x1, y1, (x1+x2)/2, y2, x2, onward, colour, thickness)
}

func drawBox(out *bytes.Buffer, it *item) {
	fill, stroke := boxColours(it.box)
	shape := `rx="3" stroke-width="1.5"`
	if it.box.Kind == Outside {
		shape = `rx="14" stroke-width="1.5" stroke-dasharray="5 3"`
	}
	drawText(out, it, fill, stroke, inkColour, shape)
}

func boxColours(box *Box) (fill, stroke string) {
	switch {
	case box.World:
		return "#ffe3e0", worldColour
	case box.Kind == Outside:
		return "#f5f5f5", "#78909c"
	}
	return "#e8f0fb", "#546e7a"
}

func drawText(out *bytes.Buffer, it *item, fill, stroke, ink, shape string) {
	fmt.Fprintf(out, `<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f" fill="%s" stroke="%s" %s/>`+"\n", it.x, it.y-it.height/2, it.width, it.height, fill, stroke, shape)
	for i, line := range it.lines {
		weight := "normal"
		if it.box != nil && i < len(fold(it.box.Title, longestBoxLine)) {
			weight = "bold"
		}
		baseline := it.y + lineHeight*(float64(i)-float64(len(it.lines))/2) + 11.5
		fmt.Fprintf(out, `<text x="%.1f" y="%.1f" text-anchor="middle" fill="%s" font-weight="%s">%s</text>`+"\n",
			it.x+it.width/2, baseline, ink, weight, html.EscapeString(line))
	}
}
