package main

import (
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"

	"github.com/ovsfw/ovsfw/e2e/lab"
)

// A cell is in the row of docs/performance.md that begins so, some columns from its end.
type cell struct {
	row     string
	fromEnd int
}

var headlines = []struct {
	work         string
	neutron, ovn cell
}{
	{"A new rule", cell{"| typical | Neutron / ovsfw |", 3}, cell{"| typical | OVN / ovsfw |", 3}},
	{"A new port", cell{"| typical | Neutron / ovsfw |", 1}, cell{"| typical | OVN / ovsfw |", 1}},
	{"DPDK: new connections", cell{"| New connections, each", 2}, cell{"| New connections, each", 1}},
	{"DPDK: packets from another host", cell{"| Packets from and to", 2}, cell{"| Packets from and to", 1}},
	{"DPDK: packets between local VMs", cell{"| Packets between two", 2}, cell{"| Packets between two", 1}},
}

func (c cell) in(t lab.T, page string) float64 {
	_, rest, found := strings.Cut(page, "\n"+c.row)
	if !found {
		t.Fatalf("the page has no row %q", c.row)
	}
	line, _, _ := strings.Cut(rest, " |\n")
	cells := strings.Split(line, "|")
	ratio, err := strconv.ParseFloat(strings.TrimSpace(cells[len(cells)-c.fromEnd]), 64)
	lab.Must(t, err)
	return ratio
}

// plot measures nothing. It draws the ratios that the page has, as bars from 1 on a logarithmic scale.
func plot(t *lab.Program) {
	const width, top, rowHeight, barHeight, parity, decade = 760, 56, 44, 15, 320, 130
	const neutronColour, ovnColour = "#0072b2", "#e69f00"
	page, err := os.ReadFile("docs/performance.md")
	lab.Must(t, err)
	bottom := top + rowHeight*len(headlines)
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">`+"\n", width, bottom+30)
	fmt.Fprintln(&svg, `<rect width="100%" height="100%" fill="white"/>`)
	fmt.Fprintf(&svg, `<text x="12" y="26" font-size="15">How many times as fast ovsfw is as <tspan fill=%q font-weight="bold">Neutron's driver</tspan>`+
		` and <tspan fill=%q font-weight="bold">OVN</tspan>. Left of 1, it is slower.</text>`+"\n", neutronColour, ovnColour)
	for power := range 4 {
		x := parity + decade*power
		fmt.Fprintf(&svg, `<path d="M%d %dV%d" stroke="#bbb"/><text x="%[1]d" y="%[4]d" text-anchor="middle">%.0f</text>`+"\n", x, top-8, bottom, bottom+18, math.Pow10(power))
	}
	bar := func(y int, ratio float64, colour string) {
		end := parity + decade*math.Log10(ratio)
		fmt.Fprintf(&svg, `<rect x="%.1f" y="%d" width="%.1f" height="%d" fill=%q/><text x="%.1f" y="%d">%g</text>`+"\n",
			min(end, parity), y, max(math.Abs(end-parity), 1), barHeight, colour, max(end, parity)+6, y+barHeight-3, ratio)
	}
	for i, h := range headlines {
		y := top + rowHeight*i
		fmt.Fprintf(&svg, `<text x="12" y="%d">%s</text>`+"\n", y+barHeight+5, h.work)
		bar(y, h.neutron.in(t, string(page)), neutronColour)
		bar(y+barHeight+1, h.ovn.in(t, string(page)), ovnColour)
	}
	lab.Must(t, os.WriteFile("docs/performance.svg", []byte(svg.String()+"</svg>\n"), 0o644))
}
