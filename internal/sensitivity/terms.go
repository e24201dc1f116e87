package sensitivity

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/memory"
	"qtool/internal/onnxio"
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
	// lookedUp says that the term's point is the rows picked from its table, by one of termIndex.indices.
	lookedUp bool
	indices  int
}

// maxKeptErrors bounds the bytes of constants' errors that are kept from sample to sample.
const maxKeptErrors = 1 << 30

// indexTerms moves, if byRows is set, a term on a table to the rows that a Gather picks from it.
// The gradient of a whole embedding table would cost more than all the rest of a sample.
func indexTerms(sources []Source, byRows bool) *termIndex {
	index, known := &termIndex{pointsOf: make([][]int, len(sources))}, map[Point]int{}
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
			at := known[point]
			index.termsAt[at], index.pointsOf[source] = append(index.termsAt[at], t), append(index.pointsOf[source], at)
		}
	}
	return index
}

func (index *termIndex) shapeSuffices(point int) bool {
	return !slices.ContainsFunc(index.termsAt[point], func(t sourceTerm) bool { return !t.ByShape && !t.Value.IsConst() })
}

// keepConstantErrors computes the errors of constants once for all samples, as far as there is room. It does so before
// any worker has buffers, since the float errors of a large weight are as large as it is.
func (index *termIndex) keepConstantErrors() {
	room := int(memory.Share(maxKeptErrors))
	var buffer []float32
	for _, terms := range index.termsAt {
		for i := range terms {
			if t := &terms[i]; t.Value.IsConst() && t.kept == nil && t.Value.Const.Len() <= room {
				room -= t.Value.Const.Len()
				t.kept = compactOf(t.errorOn(t.Value.Const, &buffer))
				onnxio.Release(t.Value.Const)
			}
		}
	}
}

// KeptTerm computes the error of a constant once and for all, and holds it in a byte for each element. errors writes that
// of the indices from first to end along axis 0. KeptTerm may use buffer.
func KeptTerm(at Point, errors func(dst []float32, first, end int), buffer *[]float32) Term {
	t := at.Value.Const
	defer onnxio.Release(t)
	kept, width := &compact{codes: make([]byte, t.Len())}, tensor.Count(t.Shape[min(t.Rank(), 1):])
	for first := 0; first*width < t.Len(); first += compactBlock {
		end := min(first+compactBlock, t.Len()/width)
		*buffer = resized(*buffer, (end-first)*width)
		errors(*buffer, first, end)
		kept.add(*buffer)
	}
	return Term{Value: at.Value, Reader: at.Reader, Error: func(dst []float32, _ *tensor.Tensor) { kept.expand(dst) }, kept: kept}
}

// effect returns the product of the term's error on x with the gradient g at its point. It may use buffer.
func (t *sourceTerm) effect(x, g *tensor.Tensor, indices [][]int, buffer *[]float32) float64 {
	if !t.Value.IsConst() {
		return Dot(g.Floats(), t.errorOn(x, buffer))
	}
	errors := t.kept
	if errors == nil {
		errors = compactOf(t.errorOn(t.Value.Const, buffer))
	}
	*buffer = resized(*buffer, compactBlock)
	if t.lookedUp {
		return errors.dotRows(g.Floats(), t.Value.Const.Shape[0], indices[t.indices], *buffer)
	}
	return errors.dot(g.Floats(), 0, *buffer)
}

// errorOn returns the term's error on x, in buffer.
func (t *sourceTerm) errorOn(x *tensor.Tensor, buffer *[]float32) []float32 {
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
