package rewrite

import (
	"math"
	"slices"

	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/onnxio"
)

// minEqualizeGain is the estimated gain, in decibels, below which a region is left as it is.
const minEqualizeGain = 0.5

// headroom is how far a channel may yet rise above its greatest value, as a share of its spread before a Relu.
// One that seldom passes the Relu looks quiet in a few samples, and once enlarged would be clipped in others.
const headroom = 0.3

// EqualizeProbes lists the values whose extremes Equalize can use.
func EqualizeProbes(c *Context) []Probe {
	infer.Types(c.Model)
	var probes []Probe
	for _, r := range c.regions() {
		for _, v := range r.values {
			probes = append(probes, Probe{v, r.spans[v].axis})
		}
	}
	return probes
}

// Equalize evens out the channels of activations between layers, by scaling the weights on both sides.
// With nil extremes it estimates each channel's size from the weights that produce it. Between layers that have one
// scale for all their weights, it evens out those instead.
func Equalize(c *Context, extremes Extremes) error {
	infer.Types(c.Model)
	for _, r := range c.regions() {
		switch sources, readers := c.anyHas(r.sources, ByTensor), c.anyHas(r.readers, ByTensor); {
		case sources && readers:
			c.scaleRegion(r, r.equalPeaks())
		case !sources && !readers && c.anyHas(r.readers, ByChannel):
			c.equalizeActivations(r, extremes)
		}
		for _, l := range slices.Concat(r.sources, r.readers) {
			onnxio.Release(l.weight())
		}
	}
	return nil
}

func (c *Context) equalizeActivations(r *region, extremes Extremes) {
	b := newBalancer(r.magnitude(extremes))
	if b == nil {
		return
	}
	for _, l := range r.readers {
		b.addReader(l, r.spans[l.node.Input(0)].first)
	}
	if factors, gain := b.choose(0); gain >= minEqualizeGain {
		c.scaleRegion(r, factors)
	}
}

// equalPeaks returns the factors that leave each channel's largest weight the same share of its tensor's largest in
// the layers that write the channel and in those that read it.
func (r *region) equalPeaks() []float32 {
	written, read := make([]float32, r.channels), make([]float32, r.channels)
	note := func(shares []float32, l *layer, channel func(out, in int) int) {
		weights := l.currentWeights()
		largest := max(kernels.Greatest(weights), -kernels.Least(weights))
		l.each(weights, func(out, in int, taps []float32) {
			for _, w := range taps {
				if at, share := channel(out, in), abs(w)/largest; share > shares[at] {
					shares[at] = share
				}
			}
		})
	}
	for _, l := range r.sources {
		note(written[r.spans[l.output()].first:], l, func(out, _ int) int { return out })
	}
	for _, l := range r.readers {
		note(read[r.spans[l.node.Input(0)].first:], l, func(_, in int) int { return in })
	}
	factors := make([]float32, r.channels)
	for i := range factors {
		factors[i] = brief(math.Sqrt(float64(max(read[i], quietest) / max(written[i], quietest))))
	}
	return factors
}

// magnitude returns each channel's size, or zeros if a value was not measured, as in a branch that no sample took.
func (r *region) magnitude(extremes Extremes) []float32 {
	if extremes == nil {
		return r.estimate()
	}
	magnitude := make([]float32, r.channels)
	for _, v := range r.values {
		at := r.spans[v]
		lo, hi, ok := extremes.measured(v, at.count)
		if !ok {
			return make([]float32, r.channels)
		}
		for i := range lo {
			size := max(-lo[i], hi[i])
			if soleReader(v).Is("Relu", "Clip") {
				size = hi[i] + headroom*(hi[i]-lo[i])
			}
			magnitude[at.first+i] = max(magnitude[at.first+i], size)
		}
	}
	return magnitude
}

// estimate supposes that the sources' inputs are independent and of unit size.
func (r *region) estimate() []float32 {
	magnitude := make([]float32, r.channels)
	for _, l := range r.sources {
		energy := make([]float64, l.outputs())
		l.each(l.currentWeights(), func(out, _ int, taps []float32) {
			for _, w := range taps {
				energy[out] += square(float64(w))
			}
		})
		own := magnitude[r.spans[l.output()].first:]
		for i, bias := range l.currentBias() {
			own[i] = max(own[i], float32(math.Sqrt(energy[i]))+abs(bias))
		}
	}
	return magnitude
}

func (c *Context) scaleRegion(r *region, factors []float32) {
	mapOf := func(v *ir.Value) channelMap {
		at := r.spans[v]
		return scaling(at.axis, factors[at.first:][:at.count]...)
	}
	for _, l := range r.sources {
		l.mapOutput(mapOf(l.output()))
	}
	for _, l := range r.readers {
		l.mapInput(mapOf(l.node.Input(0)).inverse())
	}
	if c.storeAll(slices.Concat(r.sources, r.readers)) {
		for _, v := range r.values {
			c.rescaled(v, mapOf(v))
		}
	}
}
