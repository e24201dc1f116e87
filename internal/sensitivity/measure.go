// Package sensitivity finds the part of the error in a model's outputs that each source of error causes.
//
// To first order an error e in one value moves the outputs by J e. For random signs s on the outputs, a backward
// pass gives g = J's at every value at once, and the mean of (g . e)^2 is the power of J e.
package sensitivity

import (
	"context"
	"slices"
	"sync"

	"qtool/internal/dataset"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// Term is an error that is added to one value of the model: an activation, a feed or a constant.
type Term struct {
	Value *ir.Value
	// Reader, if set, is the only node that sees the error (a weight or an input with several readers).
	Reader *ir.Node
	// Error writes to dst the error that x, the value on this sample, would get. It is called from many goroutines.
	// For a constant, one call may serve all samples.
	Error func(dst []float32, x *tensor.Tensor)
}

// Source is one cause of error, such as a quantizer, or a rounded weight together with its corrected bias.
type Source []Term

// Point is a value, as all its readers see it or as just one does.
type Point = engine.Point

// Options say how to measure.
type Options struct {
	// Outputs are the values whose error counts; nil means Judged(m).
	Outputs []Output
	Jobs    int
	// Progress is called once for each sample.
	Progress func()
	// Draws is the number of sets of random signs for each sample; 0 means 1. A result that rests on n draws in
	// all has a relative deviation of up to sqrt(2/n).
	Draws int
}

// Measure returns for each source the noise that it alone puts on the outputs, as a ratio to their signal power
// (mean over the outputs), so -10 log10 of the sum estimates the SQNR. The result does not depend on Jobs.
func Measure(ctx context.Context, m *ir.Model, data *dataset.Set, sources []Source, opts Options) ([]float64, error) {
	terms := indexTerms(sources)
	probe, err := NewProbe(ctx, m, data, terms.points, nil, opts)
	if err != nil {
		return nil, err
	}
	var blocked []int
	for source, points := range terms.pointsOf {
		if slices.ContainsFunc(points, probe.Blocked) {
			blocked = append(blocked, source)
		}
	}
	noise, err := measureByGradient(ctx, probe, terms, opts)
	if err != nil || len(blocked) == 0 {
		return noise, err
	}
	return noise, measureByPerturbation(ctx, m, data, sources, blocked, probe.outputs, opts.Jobs, noise)
}

// termIndex lists the terms of all sources by the points at which they act.
type termIndex struct {
	points   []Point
	termsAt  [][]sourceTerm
	pointsOf [][]int
}

type sourceTerm struct {
	Term
	source int
	// fixed, if set, returns a constant's error.
	fixed func() []float32
}

// maxFixedErrors bounds the bytes of constants' errors that are kept from sample to sample.
const maxFixedErrors = 1 << 30

func indexTerms(sources []Source) *termIndex {
	index, known, room := &termIndex{pointsOf: make([][]int, len(sources))}, map[Point]int{}, maxFixedErrors
	for source, terms := range sources {
		for _, term := range terms {
			point := Point{Value: term.Value, Reader: term.Reader}
			if _, ok := known[point]; !ok {
				known[point] = len(index.points)
				index.points, index.termsAt = append(index.points, point), append(index.termsAt, nil)
			}
			t := sourceTerm{Term: term, source: source}
			if term.Value.IsConst() && 4*term.Value.Const.Len() <= room {
				room -= 4 * term.Value.Const.Len()
				t.fixed = sync.OnceValue(func() []float32 {
					errors := make([]float32, term.Value.Const.Len())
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

func measureByGradient(ctx context.Context, probe *Probe, terms *termIndex, opts Options) ([]float64, error) {
	data, sources := probe.data, len(terms.pointsOf)
	noises, signals := make([][]float64, data.Len()), make([]float64, data.Len())
	err := data.Each(ctx, opts.Jobs, opts.Progress, func() func(int, []*tensor.Tensor) error {
		w, dots := probe.NewWorker(), make([]float64, sources)
		var buffer []float32
		visit := func(point int, x, g *tensor.Tensor) {
			for _, t := range terms.termsAt[point] {
				dots[t.source] += Dot(g.Floats(), t.errorOn(x, &buffer))
			}
		}
		return func(sample int, feed []*tensor.Tensor) error {
			noises[sample] = make([]float64, sources)
			for draw := range max(opts.Draws, 1) {
				clear(dots)
				if _, err := w.Forward(ctx, feed); err != nil {
					return err
				}
				signal, err := w.Backward(ctx, draw*data.Len()+sample, visit)
				if err != nil {
					return err
				}
				signals[sample] += signal
				for source, dot := range dots {
					noises[sample][source] += dot * dot
				}
			}
			return nil
		}
	})
	if err != nil {
		return nil, err
	}
	return ratios(noises, signals, sources), nil
}

// ratios sums each source's noise and the signal over the samples, in their order, and divides the two.
func ratios(noises [][]float64, signals []float64, sources int) []float64 {
	total, signal := make([]float64, sources), sum(signals)
	for _, sample := range noises {
		for source, noise := range sample {
			total[source] += noise
		}
	}
	for source, noise := range total {
		total[source] = ratio(noise, signal)
	}
	return total
}

func sum(values []float64) (total float64) {
	for _, v := range values {
		total += v
	}
	return total
}

// ratio takes any noise on a silent output to be as strong as the signal.
func ratio(noise, signal float64) float64 {
	if signal > 0 {
		return noise / signal
	}
	if noise > 0 {
		return max(noise, 1)
	}
	return 0
}
