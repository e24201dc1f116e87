package rewrite

import (
	"math"
	"slices"

	"qtool/internal/infer"
	"qtool/internal/ir"
)

// minEqualizeGain is the estimated gain, in decibels, below which a region is left as it is.
const minEqualizeGain = 0.5

// EqualizeProbes lists the values whose extremes Equalize can use.
func EqualizeProbes(c *Context) []Probe {
	infer.Types(c.Model)
	var probes []Probe
	for _, r := range c.regions() {
		for _, v := range r.stored() {
			probes = append(probes, Probe{v, r.spans[v].axis})
		}
	}
	return probes
}

// stored returns the values that a runtime holds as integers: all but those that only a Relu reads.
func (r *region) stored() []*ir.Value {
	return slices.DeleteFunc(slices.Clone(r.values), func(v *ir.Value) bool { return soleReader(v).Is("Relu", "Clip") })
}

// Equalize evens out the channels of activations between layers, by scaling the weights on both sides.
// With nil extremes it estimates each channel's size from the weights that produce it.
func Equalize(c *Context, extremes Extremes) error {
	infer.Types(c.Model)
	for _, r := range c.regions() {
		b := newBalancer(r.magnitude(extremes))
		if b == nil {
			continue
		}
		for _, l := range r.readers {
			b.addReader(l, r.spans[l.node.Input(0)].first)
		}
		if factors, gain := b.choose(0); gain >= minEqualizeGain {
			c.scaleRegion(r, factors)
		}
	}
	return nil
}

// magnitude returns each channel's size, or zeros if a value was not measured, as in a branch that no sample took.
func (r *region) magnitude(extremes Extremes) []float32 {
	if extremes == nil {
		return r.estimate()
	}
	magnitude := make([]float32, r.channels)
	for _, v := range r.stored() {
		at := r.spans[v]
		lo, hi, ok := extremes.measured(v, at.count)
		if !ok {
			return make([]float32, r.channels)
		}
		for i := range lo {
			magnitude[at.first+i] = max(magnitude[at.first+i], -lo[i], hi[i])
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
