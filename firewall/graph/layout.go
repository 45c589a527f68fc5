package graph

import (
	"cmp"
	"slices"
)

// The layout is in columns, from those who open connections on the left to those who take them on the right.
// Boxes are in the even columns. The arrows that leave one box with one label make a trunk: the label is in the
// next column, and one line runs on from there, from which each arrow branches off just before its end. So a
// group that reaches thirty others in one way costs one label and one line.

// An item takes room in a column: a box, a label, or the place where a trunk passes.
type item struct {
	box   *Box
	trunk *trunk
	// lines is the text, which a passage lacks.
	lines         []string
	width, height float64
	column        int
	// y is that of the middle.
	x, y          float64
	before, after []*item
}

type trunk struct {
	origin *item
	label  string
	world  bool
	// backwards is set for arrows that point to the origin, because they close a circle.
	backwards bool
}

// A segment is a line between items of neighbouring columns.
type segment struct {
	left, right *item
	trunk       *trunk
}

type layout struct {
	columns  [][]*item
	segments []segment
	// alone are the boxes without arrows.
	alone         []*item
	width, height float64
}

const (
	columnGap = 56.0
	rowGap    = 14.0
	sweeps    = 12
)

func newLayout(p *Picture) *layout {
	l := &layout{}
	items := map[string]*item{}
	for _, box := range p.Boxes {
		items[box.ID] = boxItem(box)
	}
	order := orderOf(p)
	arrows := slices.Clone(p.Arrows)
	ends := func(a *Arrow) (left, right *item) {
		if order[a.From] > order[a.To] {
			return items[a.To], items[a.From]
		}
		return items[a.From], items[a.To]
	}
	slices.SortStableFunc(arrows, func(a, b *Arrow) int { return min(order[a.From], order[a.To]) - min(order[b.From], order[b.To]) })
	assignColumns(arrows, ends)

	trunks := map[trunk][]*item{}
	connected := map[*item]bool{}
	for _, arrow := range arrows {
		left, right := ends(arrow)
		for _, end := range []*item{left, right} {
			if !connected[end] {
				connected[end] = true
				l.place(end)
			}
		}
		key := trunk{left, arrow.Label, arrow.World, left.box.ID != arrow.From}
		trunks[key] = l.extend(trunks[key], key, right)
	}
	for _, box := range p.Boxes {
		if !connected[items[box.ID]] {
			l.alone = append(l.alone, items[box.ID])
		}
	}
	l.arrange()
	return l
}

// orderOf numbers the boxes so that few arrows lead to a lower number. It takes next a box that nothing leads to any
// more or, in a circle, the one that most leads out of.
func orderOf(p *Picture) map[string]int {
	in := map[string]int{}
	out := map[string]int{}
	for _, arrow := range p.Arrows {
		out[arrow.From]++
		in[arrow.To]++
	}
	order := map[string]int{}
	for left := slices.Clone(p.Boxes); len(left) > 0; {
		next := slices.MinFunc(left, func(a, b *Box) int {
			return cmp.Or(min(in[a.ID], 1)-min(in[b.ID], 1), min(out[b.ID], 1)-min(out[a.ID], 1), (in[a.ID]-out[a.ID])-(in[b.ID]-out[b.ID]))
		})
		order[next.ID] = len(order)
		left = slices.DeleteFunc(left, func(box *Box) bool { return box == next })
		for _, arrow := range p.Arrows {
			if arrow.From == next.ID {
				in[arrow.To]--
			} else if arrow.To == next.ID {
				out[arrow.From]--
			}
		}
	}
	return order
}

// assignColumns puts each box to the right of all that lead to it. Then it draws those that nothing leads to up to
// their nearest neighbour, but for the internet. The arrows are in the order of their left ends.
func assignColumns(arrows []*Arrow, ends func(*Arrow) (left, right *item)) {
	nearest := map[*item]int{}
	for _, arrow := range arrows {
		left, right := ends(arrow)
		right.column = max(right.column, left.column+2)
	}
	for _, arrow := range arrows {
		if left, right := ends(arrow); left.column == 0 && !left.box.World {
			nearest[left] = min(cmp.Or(nearest[left], right.column), right.column)
		}
	}
	for box, column := range nearest {
		box.column = column - 2
	}
}

func (l *layout) place(it *item) {
	for len(l.columns) <= it.column {
		l.columns = append(l.columns, nil)
	}
	l.columns[it.column] = append(l.columns[it.column], it)
}

// extend lengthens a trunk's items as far as it takes, and branches off to a box.
func (l *layout) extend(items []*item, t trunk, end *item) []*item {
	if items == nil {
		label := labelItem(&t)
		label.column = t.origin.column + 1
		l.place(label)
		l.join(t.origin, label, &t)
		items = []*item{label}
	}
	shared := items[0].trunk
	for last := items[len(items)-1]; last.column < end.column-1; last = items[len(items)-1] {
		passage := &item{trunk: shared, column: last.column + 1}
		l.place(passage)
		l.join(last, passage, shared)
		items = append(items, passage)
	}
	l.join(items[end.column-1-items[0].column], end, shared)
	return items
}

func (l *layout) join(left, right *item, t *trunk) {
	left.after = append(left.after, right)
	right.before = append(right.before, left)
	l.segments = append(l.segments, segment{left, right, t})
}

// arrange moves each item towards its neighbours, from left to right and back, and keeps the order with the fewest crossings.
func (l *layout) arrange() {
	for _, column := range l.columns {
		stack(column, func(*item) float64 { return 0 })
	}
	best := map[*item]float64{}
	fewest := -1
	for range sweeps {
		for _, column := range l.columns {
			stack(column, func(it *item) float64 { return middleOf(it, it.before) })
		}
		for _, column := range slices.Backward(l.columns) {
			stack(column, func(it *item) float64 { return middleOf(it, it.after) })
		}
		for _, column := range l.columns {
			stack(column, func(it *item) float64 { return middleOf(it, slices.Concat(it.before, it.after)) })
		}
		if crossings := l.crossings(); fewest < 0 || crossings <= fewest {
			fewest = crossings
			for _, it := range slices.Concat(l.columns...) {
				best[it] = it.y
			}
		}
	}
	top := 0.0
	for it, y := range best {
		top = min(top, y-it.height/2)
	}
	for it, y := range best {
		it.y = y - top
		l.height = max(l.height, it.y+it.height/2)
	}
	l.spreadColumns()
	l.lineUpAlone()
}

func middleOf(it *item, neighbours []*item) (y float64) {
	if len(neighbours) == 0 {
		return it.y
	}
	for _, neighbour := range neighbours {
		y += neighbour.y / float64(len(neighbours))
	}
	return y
}

// stack sorts a column by where its items want to be, and puts them as near to that as they fit. Items that
// would overlap move as one run.
func stack(column []*item, wish func(*item) float64) {
	wishes := map[*item]float64{}
	for _, it := range column {
		wishes[it] = wish(it)
	}
	slices.SortStableFunc(column, func(a, b *item) int { return cmp.Compare(wishes[a], wishes[b]) })
	type run struct {
		items []*item
		// top is the mean of where each item wants the run to begin.
		top, height float64
	}
	var runs []run
	for _, it := range column {
		next := run{[]*item{it}, wishes[it] - (it.height+rowGap)/2, it.height + rowGap}
		for len(runs) > 0 && runs[len(runs)-1].top+runs[len(runs)-1].height > next.top {
			above := runs[len(runs)-1]
			runs = runs[:len(runs)-1]
			share := float64(len(next.items)) / float64(len(above.items)+len(next.items))
			next = run{append(above.items, next.items...), above.top*(1-share) + (next.top-above.height)*share, above.height + next.height}
		}
		runs = append(runs, next)
	}
	for _, r := range runs {
		for _, it := range r.items {
			it.y = r.top + (it.height+rowGap)/2
			r.top += it.height + rowGap
		}
	}
}

func (l *layout) crossings() (count int) {
	byColumn := map[int][]segment{}
	for _, s := range l.segments {
		for _, other := range byColumn[s.left.column] {
			if (s.left.y-other.left.y)*(s.right.y-other.right.y) < 0 {
				count++
			}
		}
		byColumn[s.left.column] = append(byColumn[s.left.column], s)
	}
	return count
}

// spreadColumns gives all boxes and passages of a column one width, and more room to lines that climb far.
func (l *layout) spreadColumns() {
	climbs := map[int]float64{}
	for _, s := range l.segments {
		climbs[s.left.column] = max(climbs[s.left.column], s.left.y-s.right.y, s.right.y-s.left.y)
	}
	x := 0.0
	for i, column := range l.columns {
		width := 0.0
		for _, it := range column {
			width = max(width, it.width)
		}
		for _, it := range column {
			it.x = x
			it.width = width
		}
		l.width = x + width
		x = l.width + max(columnGap, climbs[i]/5)
	}
}

// lineUpAlone puts the boxes without arrows in rows below the rest.
func (l *layout) lineUpAlone() {
	const leastWidth = 900.0
	widest := max(l.width, leastWidth)
	x := 0.0
	top := l.height + 2*rowGap
	for _, it := range l.alone {
		if x > 0 && x+it.width > widest {
			x = 0
			top = l.height + rowGap
		}
		it.x = x
		it.y = top + it.height/2
		x += it.width + rowGap
		l.width = max(l.width, it.x+it.width)
		l.height = max(l.height, top+it.height)
	}
}
