package remainder

import (
	"cmp"
	"context"
	"math"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/plan"
	"qtool/internal/quant"
	"qtool/internal/rewrite"
	"qtool/internal/sensitivity"
	"qtool/internal/tensor"
)

const (
	// checkedSamples give the noise of a whole model within about a decibel.
	checkedSamples = 8
	// mostRounds bounds the models that are built and run.
	mostRounds = 4
	// widenedShare is the part of the constants' bytes that may stay float32 for errors of which none alone misses the aim.
	widenedShare = 0.01
	// Errors under leastShare of the noise that the aim allows are ordinary rounding, and not worth two casts.
	leastShare = 1.0 / 64
	// quantizedAim is enough beside 8-bit layers, which seldom reach 35 dB.
	quantizedAim = 40
)

// aim returns the noise to stay under. By default it is 20 dB above that of a single rounding, as from a hundred.
func (c *chooser) aim() float64 {
	sqnr := 6*float64(c.elem.Range().Mantissa) - 7
	if c.Aim != nil {
		sqnr = *c.Aim
	} else if slices.ContainsFunc(c.plan.Layers, func(l plan.Layer) bool { return l.Mode != plan.Float }) {
		sqnr = min(sqnr, quantizedAim)
	}
	return math.Pow(10, -sqnr/10)
}

// harm is the noise that rounding one value puts on the outputs.
type harm struct {
	value *ir.Value
	noise float64
}

// keepHarmful runs the model in its types, and while it misses the aim keeps the values whose rounding matters most.
func (c *chooser) keepHarmful(ctx context.Context) error {
	data := c.Data.Spread(checkedSamples)
	yardstick, err := sensitivity.NewYardstick(ctx, c.model, data, c.Jobs)
	if err != nil {
		return err
	}
	var harms []harm
	budget := widenedShare * float64(c.model.ConstantBytes())
	for round := 1; ; round++ {
		noise, err := yardstick.Noise(ctx, c.narrowed())
		if err != nil {
			return err
		}
		c.plan.Remainder.SQNR, c.plan.Remainder.Samples = min(max(-10*math.Log10(noise.Total), 0), 150), data.Len()
		if noise.Total <= c.aim() || round == mostRounds {
			return nil
		}
		if round == 1 {
			if harms, err = c.measure(ctx); err != nil {
				return err
			}
		}
		if !c.keepWorst(harms, noise.Total, &budget) {
			return nil
		}
	}
}

func (c *chooser) narrowed() *ir.Model {
	m, wide := c.model.Clone(), map[*ir.Node]bool{}
	nodes := m.NodesByName()
	for n := range c.reasons {
		wide[nodes[n.Name]] = true
	}
	rewrite.Narrow(&rewrite.Context{Model: m, Names: ir.NewNames(m)}, rewrite.Narrowing{Type: c.elem, Wide: wide})
	return m
}

// measure returns the harm of each value, the most for its cost first.
func (c *chooser) measure(ctx context.Context) ([]harm, error) {
	values := slices.DeleteFunc(c.singles(), func(v *ir.Value) bool { return !c.isRounded(v) })
	var sources []sensitivity.Source
	for _, v := range values {
		sources = append(sources, sensitivity.Source{{Value: v, Error: func(dst []float32, x *tensor.Tensor) { quant.NarrowingError(dst, x, c.elem) }}})
	}
	data := c.Data.Spread(checkedSamples)
	step, done := c.Progress.Start("weighing 16-bit rounding", data.Len())
	defer done()
	noises, err := sensitivity.Measure(ctx, c.model, data, sources, sensitivity.Options{Jobs: c.Jobs, Progress: step})
	if err != nil {
		return nil, err
	}
	harms, worth := make([]harm, len(values)), map[*ir.Value]float64{}
	// Keeping a value costs casts even where it costs no bytes.
	casts := 1 + widenedShare*leastShare*float64(c.model.ConstantBytes())
	for i, v := range values {
		harms[i], worth[v] = harm{v, noises[i]}, noises[i]/(casts+c.bytesAt(v))
	}
	slices.SortStableFunc(harms, func(a, b harm) int { return cmp.Compare(worth[b.value], worth[a.value]) })
	return harms, nil
}

func (c *chooser) isRounded(v *ir.Value) bool {
	return slices.ContainsFunc(nodesAt(v), func(n *ir.Node) bool { return !c.staysWide(n) })
}

// bytesAt returns the size of the constants that would stay float32 with v.
func (c *chooser) bytesAt(v *ir.Value) (bytes float64) {
	for _, n := range nodesAt(v) {
		for _, in := range n.Inputs() {
			if in.IsConst() && !c.staysWide(n) {
				bytes += float64(len(in.Const.Bytes))
			}
		}
	}
	return bytes
}

// keepWorst takes values until the noise should be under the aim, and reports whether it took any. The estimates are
// of first order, so they are scaled to the noise that was measured.
func (c *chooser) keepWorst(harms []harm, measured float64, budget *float64) (took bool) {
	left := func() (noise float64) {
		for _, h := range harms {
			if c.isRounded(h.value) {
				noise += h.noise
			}
		}
		return noise
	}
	noise := left()
	// The margin of a decibel is for other samples than these.
	allowed := 0.8 * c.aim() * noise / min(measured, 1)
	for _, h := range harms {
		if noise <= allowed {
			break
		}
		bytes := c.bytesAt(h.value)
		cheap := bytes <= *budget && h.noise >= leastShare*allowed
		if c.isRounded(h.value) && h.noise > 0 && (cheap || h.noise > allowed || c.Aim != nil) {
			for _, n := range nodesAt(h.value) {
				c.keep(n, "rounding there harms the outputs")
			}
			*budget -= bytes
			noise, took = left(), true
		}
	}
	return took
}
