// Package sensitivity finds the part of the error in a model's outputs that each source of error causes.
//
// To first order an error e in one value moves the outputs by J e. For random signs s on the outputs, a backward
// pass gives g = J's at every value at once, and the mean of (g . e)^2 is the power of J e.
package sensitivity

import (
	"context"
	"slices"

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
	// ByShape says that Error reads only the shape of x.
	ByShape bool

	// kept, if set, is a constant's error.
	kept *compact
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
	// Stream is as in engine.Options.
	Stream bool
	// ShapeSuffices is as in engine.GradientOptions. Measure finds it from the terms.
	ShapeSuffices func(point int) bool
	// Vocabulary, unless 0, is the length of the rows of logits that count by the divergence of their softmax, and not
	// by their squared error. The noise is then twice the divergence, and no ratio.
	Vocabulary int
	// Progress is called once for each sample.
	Progress func()
	// Draws is the number of sets of random signs for each sample; 0 means 1. A result that rests on n draws in
	// all has a relative deviation of up to sqrt(2/n).
	Draws int
}

// Measure returns for each source the noise that it alone puts on the outputs, as a ratio to their signal power
// (mean over the outputs), so -10 log10 of the sum estimates the SQNR. The result does not depend on Jobs.
func Measure(ctx context.Context, m *ir.Model, data *dataset.Set, sources []Source, opts Options) ([]float64, error) {
	terms := indexTerms(sources, true)
	terms.keepConstantErrors()
	opts.ShapeSuffices = terms.shapeSuffices
	probe, err := NewProbe(ctx, m, data, terms.points, terms.indices, opts)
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

func measureByGradient(ctx context.Context, probe *Probe, terms *termIndex, opts Options) ([]float64, error) {
	data, sources := probe.data, len(terms.pointsOf)
	noises, signals := make([][]float64, data.Len()), make([]float64, data.Len())
	err := data.Each(ctx, opts.Jobs, opts.Progress, func() func(int, []*tensor.Tensor) error {
		w, dots := probe.NewWorker(), make([]float64, sources)
		var buffer []float32
		indices := make([][]int, len(terms.indices))
		keep := func(i int, t *tensor.Tensor) { indices[i] = t.Ints() }
		visit := func(point int, x, g *tensor.Tensor) {
			for _, t := range terms.termsAt[point] {
				dots[t.source] += t.effect(x, g, indices, &buffer)
			}
		}
		return func(sample int, feed []*tensor.Tensor) error {
			noises[sample] = make([]float64, sources)
			for draw := range max(opts.Draws, 1) {
				clear(dots)
				if err := w.Forward(ctx, feed, keep); err != nil {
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
