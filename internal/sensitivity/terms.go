package sensitivity

import (
	"slices"
	"sync"

	"qtool/internal/ir"
	"qtool/internal/memory"
	"qtool/internal/tensor"
)

// termIndex lists the terms of all sources by the points at which they act.
type termIndex struct {
	points   []Point
	termsAt  [][]sourceTerm
	pointsOf [][]int
	// indices are the values that pick rows from tables.
	indices []*ir.Value
}

type sourceTerm struct {
	Term
	source int
	// fixed, if set, returns a constant's error.
	fixed func() []float32
	// lookedUp says that the term's point is the rows picked from its table, by one of termIndex.indices.
	lookedUp bool
	indices  int
}

// maxFixedErrors bounds the bytes of constants' errors that are kept from sample to sample.
const maxFixedErrors = 1 << 30

// indexTerms moves, if byRows is set, a term on a table to the rows that a Gather picks from it.
// The gradient of a whole embedding table would cost more than all the rest of a sample.
func indexTerms(sources []Source, byRows bool) *termIndex {
	index, known, room := &termIndex{pointsOf: make([][]int, len(sources))}, map[Point]int{}, int(memory.Share(maxFixedErrors))
	for source, terms := range sources {
		for _, term := range terms {
			point := Point{Value: term.Value, Reader: term.Reader}
			t := sourceTerm{Term: term, source: source}
			if gather := lookupOf(term); gather != nil && byRows {
				point = Point{Value: gather.Output(0)}
				t.lookedUp, t.indices = true, len(index.indices)
				index.indices = append(index.indices, gather.Input(1))
			}
			if _, ok := known[point]; !ok {
				known[point] = len(index.points)
				index.points, index.termsAt = append(index.points, point), append(index.termsAt, nil)
			}
			if term.Value.IsConst() && 4*term.Value.Const.Len() <= room {
				room -= 4 * term.Value.Const.Len()
				t.fixed = sync.OnceValue(func() []float32 {
					errors := make([]float32, term.Value.Const.Len())
					memory.NoteShared(4 * int64(len(errors)))
					term.Error(errors, term.Value.Const)
					return errors
				})
			}
			at := known[point]
			index.termsAt[at], index.pointsOf[source] = append(index.termsAt[at], t), append(index.pointsOf[source], at)
		}
	}
	return index
}

// errorOn returns the term's error on x, for which it may use buffer.
func (t *sourceTerm) errorOn(x *tensor.Tensor, buffer *[]float32) []float32 {
	if t.fixed != nil {
		return t.fixed()
	}
	*buffer = resized(*buffer, x.Len())
	t.Error(*buffer, x)
	return *buffer
}

// resized returns n elements of arbitrary content, in the storage of buffer if they fit.
func resized(buffer []float32, n int) []float32 { return slices.Grow(buffer[:0], n)[:n] }

// lookupOf returns the Gather of rows that alone sees a constant's error, or nil.
func lookupOf(term Term) *ir.Node {
	if !term.Value.IsConst() {
		return nil
	}
	n := term.Reader
	if n == nil {
		n = term.Value.SoleReader()
	}
	if !n.Is("Gather") || n.Input(0) != term.Value || n.Int("axis", 0) != 0 {
		return nil
	}
	return n
}

// dotRows is Dot of g with the rows that indices pick from a table.
func dotRows(g, table []float32, rows int, indices []int) (total float64) {
	for i, index := range indices {
		width := len(table) / rows
		total += Dot(g[i*width:][:width], table[(index+rows)%rows*width:])
	}
	return total
}
