package engine

import (
	"maps"

	"qtool/internal/ir"
)

// Point is a value of a model, as all its readers see it or as just one does.
type Point struct {
	Value  *ir.Value
	Reader *ir.Node
}

// marking is the part of a lowering that puts an Identity node, a mark, at each point. No fold or fusion looks
// through a mark, so what lies behind it can be given a gradient or changed.
type marking struct {
	points       []Point
	valuePoints  map[*ir.Value]int
	readerPoints map[*ir.Node][]int
}

func (l *lowering) expect(points []Point) {
	l.marking = marking{points, map[*ir.Value]int{}, map[*ir.Node][]int{}}
	l.marks, l.actions = map[*ir.Node]int{}, map[*ir.Node]action{}
	seen := map[Point]bool{}
	for i, p := range points {
		switch {
		case p.Value == nil:
			l.fail("a value chosen as a point is not in the model")
		case seen[p]:
			l.fail("the value %q is chosen as a point twice", p.Value.Name)
		case p.Reader == nil:
			l.valuePoints[p.Value] = i
		default:
			l.readerPoints[p.Reader] = append(l.readerPoints[p.Reader], i)
		}
		seen[p] = true
	}
}

func (l *lowering) isMarked(c *ir.Value) bool {
	_, marked := l.marks[c.Producer()]
	return marked
}

// mark is called when c is first read, so that a weight's gradient is visited as soon as it is complete.
func (l *lowering) mark(dst *ir.Graph, c *ir.Value, index int) *ir.Value {
	marked := &ir.Value{Name: c.Name, Type: c.Type}
	l.marks[dst.Append(ir.NewNode(c.Name, "Identity", []*ir.Value{c}, []*ir.Value{marked}))] = index
	return marked
}

// markInputs makes the points that belong to one reader stand for their values, until restore is called.
func (l *lowering) markInputs(s *scope, dst *ir.Graph, reader *ir.Node) (restore func()) {
	shared := map[*ir.Value]*ir.Value{}
	for _, index := range l.readerPoints[reader] {
		v := l.points[index].Value
		if c := l.lookup(s, v); c != nil {
			shared[v], s.copies[v] = c, l.mark(dst, c, index)
		}
	}
	return func() { maps.Copy(s.copies, shared) }
}
