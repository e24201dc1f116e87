// Package equalize is cross-layer equalization: it evens out the channels of the activations between linear nodes.
//
// It needs the extremes of each channel on a few samples, and can do without. It changes the weights and biases on
// both sides of a rewrite.Region, and keeps the float result.
package equalize

import (
	"math"
	"slices"

	"qtool/internal/algo/balance"
	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/observe"
	"qtool/internal/rewrite"
)

// minGain is the estimated gain, in decibels, below which a region is left as it is. Half a decibel is a twelfth
// of a bit, which so rough an estimate cannot tell from nothing.
const minGain = 0.5

// headroom is how far a channel may yet rise above its greatest value, as a share of its spread before a Relu.
// One that seldom passes the Relu looks quiet in a few samples, and once enlarged would be clipped in others.
// The spread of a few samples is about seven deviations, so this allows for two more.
const headroom = 0.3

// Targets lists what Apply wants observed.
func Targets(c *rewrite.Context) []observe.Target {
	infer.Types(c.Model)
	var targets []observe.Target
	for _, r := range c.Regions() {
		for _, v := range r.Values {
			targets = append(targets, observe.Target{Name: v.Name, ChannelAxis: new(r.Spans[v].Axis)})
		}
	}
	return targets
}

// Apply equalizes every region that gains. Without stats it estimates each channel's size from the weights that
// produce it. Between nodes with per-tensor weights, it evens out those instead of the activations.
func Apply(c *rewrite.Context, schemes balance.Schemes, stats balance.Parts) {
	infer.Types(c.Model)
	for _, r := range c.Regions() {
		sources, readers := anyNode(r.Sources, schemes.PerTensorWeights), anyNode(r.Readers, schemes.PerTensorWeights)
		switch {
		case sources && readers:
			c.ScaleRegion(r, equalPeaks(r))
		case !sources && !readers && anyNode(r.Readers, schemes.WantsEvenInput):
			equalizeActivations(c, r, stats)
		}
		for _, l := range slices.Concat(r.Sources, r.Readers) {
			l.Release()
		}
	}
}

func anyNode(linears []*rewrite.Linear, test func(*ir.Node) bool) bool {
	return slices.ContainsFunc(linears, func(l *rewrite.Linear) bool { return test(l.Node()) })
}

func equalizeActivations(c *rewrite.Context, r *rewrite.Region, stats balance.Parts) {
	b := balance.New(magnitudes(r, stats)...)
	if b == nil {
		return
	}
	for _, l := range r.Readers {
		b.AddReader(l, r.Spans[l.Input()].First)
	}
	if factors, gain := b.Choose(0); gain >= minGain {
		c.ScaleRegion(r, factors)
	}
}

// equalPeaks returns the factors that leave each channel's largest weight the same share of its tensor's largest in
// the nodes that write the channel and in those that read it.
func equalPeaks(r *rewrite.Region) []float32 {
	written, read := make([]float32, r.Channels), make([]float32, r.Channels)
	note := func(shares []float32, l *rewrite.Linear, channel func(out, in int) int) {
		weights := l.Weights()
		largest := max(kernels.Greatest(weights), -kernels.Least(weights))
		l.Each(func(out, in int, taps []float32) {
			for _, w := range taps {
				if at, share := channel(out, in), max(w, -w)/largest; share > shares[at] {
					shares[at] = share
				}
			}
		})
	}
	for _, l := range r.Sources {
		note(written[r.Spans[l.Output()].First:], l, func(out, _ int) int { return out })
	}
	for _, l := range r.Readers {
		note(read[r.Spans[l.Input()].First:], l, func(_, in int) int { return in })
	}
	factors := make([]float32, r.Channels)
	for i := range factors {
		factors[i] = balance.Brief(math.Sqrt(float64(max(read[i], balance.Quietest) / max(written[i], balance.Quietest))))
	}
	return factors
}

// magnitudes returns each channel's size in each part of the samples, or nothing if a value was not measured, as in
// a branch that no sample took.
func magnitudes(r *rewrite.Region, stats balance.Parts) (parts [][]float32) {
	if len(stats) == 0 {
		return [][]float32{estimate(r)}
	}
	for _, v := range r.Values {
		at := r.Spans[v]
		seen := stats.Extremes(v, at.Count)
		if seen == nil {
			return nil
		}
		for k, part := range seen {
			if k == len(parts) {
				parts = append(parts, make([]float32, r.Channels))
			}
			for i, hi := range part.Hi {
				size := max(-part.Lo[i], hi)
				if r.Rectified(v) {
					size = hi + headroom*(hi-part.Lo[i])
				}
				parts[k][at.First+i] = max(parts[k][at.First+i], size)
			}
		}
	}
	return parts
}

// estimate supposes that the sources' inputs are independent and of unit size.
func estimate(r *rewrite.Region) []float32 {
	magnitude := make([]float32, r.Channels)
	for _, l := range r.Sources {
		energy := make([]float64, l.Outputs())
		l.Each(func(out, _ int, taps []float32) {
			for _, w := range taps {
				energy[out] += float64(w) * float64(w)
			}
		})
		own := magnitude[r.Spans[l.Output()].First:]
		for i, bias := range l.Bias() {
			own[i] = max(own[i], float32(math.Sqrt(energy[i]))+max(bias, -bias))
		}
	}
	return magnitude
}
