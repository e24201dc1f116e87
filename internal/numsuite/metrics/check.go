package metrics

import (
	"context"
	"math"
	"math/bits"
	"slices"

	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/numsuite/pass"
	"qtool/internal/text"
)

// A check starts with fewestChecked samples, since four have passed a model of 11 dB.
const fewestChecked = 16

// MostChecked is how far a check doubles its samples, by when it has cost about as much as calibration.
const MostChecked = 128

// Check compares the outputs of two models on as many samples as it takes to settle the verdict. stream is as in
// engine.Options.
func Check(ctx context.Context, ref, cand *ir.Model, data *dataset.Set, stream bool, jobs int) (*Result, error) {
	ctx = text.Doing(ctx, "checking the result")
	r := pass.NewReference(ref)
	r.Stream = stream
	meter, outputs, err := outputView(ctx, r, cand, Scoring{})
	if err != nil {
		return nil, err
	}
	data = data.Spread(MostChecked)
	order := coarseToFine(data.Len())
	for first := 0; ; {
		end := min(max(2*first, fewestChecked), len(order))
		if err := r.Run(ctx, data.Select(order[first:end]), jobs, nil, numberedFrom(first, outputs)); err != nil {
			return nil, err
		}
		result, err := meter.Result(data.Select(order[:end]))
		if err != nil || end == len(order) || result.Settled() {
			return result, err
		}
		first = end
	}
}

// coarseToFine orders the numbers below n so that any first few are spread over them all.
func coarseToFine(n int) []int {
	var order []int
	width := bits.Len(uint(n))
	for i := range uint(1) << width {
		fraction := int(bits.Reverse(i) >> (bits.UintSize - width))
		if index := fraction * n >> width; !slices.Contains(order, index) {
			order = append(order, index)
		}
	}
	return order
}

// numberedFrom lets a view carry on from an earlier run.
func numberedFrom(first int, view pass.View) pass.View {
	return func() pass.Meter {
		measure := view()
		return func(s *pass.Sample) (func(), error) {
			renumbered := *s
			renumbered.Index += first
			return measure(&renumbered)
		}
	}
}

// scatter sums what it takes to tell how much an SQNR depends on which samples were drawn.
type scatter struct {
	samples                     float64
	noise, signal               float64
	noiseSquared, signalSquared float64
	product                     float64
}

func (s *scatter) add(d kernels.Differences) {
	s.samples++
	s.noise += d.Noise
	s.signal += d.Signal
	s.noiseSquared += d.Noise * d.Noise
	s.signalSquared += d.Signal * d.Signal
	s.product += d.Noise * d.Signal
}

// margin is the half-width in decibels of the SQNR's 95% interval, to first order.
func (s *scatter) margin() float64 {
	if s.samples < 2 || s.noise == 0 || s.signal == 0 {
		return 0
	}
	// This is the sum over samples of (share of the noise - share of the signal)^2.
	sum := s.noiseSquared/(s.noise*s.noise) - 2*s.product/(s.noise*s.signal) + s.signalSquared/(s.signal*s.signal)
	return z95 * 10 / math.Ln10 * math.Sqrt(max(sum, 0)*s.samples/(s.samples-1))
}
