// Package graph draws who may talk to whom, or who does.
//
// A [Picture] has a box for each group and each outside network, and an arrow for each pair of them, whatever the
// number of ports. The layout is our own: the one build of Graphviz that needs no C compiles itself from WebAssembly
// when the program starts, which every command would wait for.
package graph

import (
	"fmt"
	"slices"
	"strings"
)

// Kind is what a box stands for.
type Kind string

// The kinds.
const (
	Ports   Kind = "ports"
	Outside Kind = "outside"
)

// Picture is boxes and arrows. Their text may be users'.
type Picture struct {
	Title  string   `json:"title"`
	Boxes  []*Box   `json:"boxes"`
	Arrows []*Arrow `json:"arrows"`

	byID map[string]*Box
}

// Box is some ports, or some addresses outside.
type Box struct {
	ID    string   `json:"id"`
	Kind  Kind     `json:"kind"`
	Title string   `json:"title"`
	Lines []string `json:"lines"`
	// World is set for the internet, and for what is open to it.
	World bool `json:"world"`
}

// Arrow leads from those who open connections to those who take them.
type Arrow struct {
	From  string `json:"from"`
	To    string `json:"to"`
	Label string `json:"label"`
	World bool   `json:"world"`
}

func newPicture(title string) *Picture {
	return &Picture{Title: title, Boxes: []*Box{}, Arrows: []*Arrow{}, byID: map[string]*Box{}}
}

// box returns the one with an ID, and adds it if it is new.
func (p *Picture) box(id string, kind Kind, title string) *Box {
	if p.byID[id] == nil {
		p.byID[id] = &Box{ID: id, Kind: kind, Title: title, Lines: []string{}}
		p.Boxes = append(p.Boxes, p.byID[id])
	}
	return p.byID[id]
}

// connect writes into the box what would be an arrow to itself.
func (p *Picture) connect(from, to *Box, label string, world bool) {
	if from == to {
		to.Lines = append(to.Lines, "to each other: "+label)
		return
	}
	from.World = from.World || world
	to.World = to.World || world
	p.Arrows = append(p.Arrows, &Arrow{from.ID, to.ID, label, world})
}

// describePorts names a few, and counts them all.
func describePorts(names []string) string {
	const shown = 3
	names = slices.Sorted(slices.Values(names))
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%d ports: %s, …", len(names), names[0])
}
