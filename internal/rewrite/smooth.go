package rewrite

import (
	"slices"

	"qtool/internal/infer"
	"qtool/internal/ir"
)

// SmoothOptions tunes Smooth.
type SmoothOptions struct {
	// Strength is SmoothQuant's α, up to 1. With 0, each place gets the one with the least estimated noise.
	Strength float64
	// Override, if set, may give another strength for the input of a layer. A negative one leaves it alone.
	Override func(layer *ir.Node) (strength float64, ok bool)
	// NoNewNodes passes over the places that would need a Mul of their own.
	NoNewNodes bool
}

// The estimated gains, in decibels, that make smoothing worth while when it is free and when it costs a node.
const minFoldedGain, minMulGain = 0.5, 2

// site is a value that linear layers read along its last axis.
type site struct {
	value   *ir.Value
	readers []*layer
	// source is the layer that can rescale the value, if any, and gated says that a Mul lies between them.
	source *layer
	gated  bool
	// others are the remaining readers.
	others []ir.Use
}

func (c *Context) siteAt(v *ir.Value) *site {
	s := &site{value: v}
	for _, use := range readers(v) {
		l := c.rescalable(use.Node)
		if l != nil && c.Grains[l.node] == ByChannel && use.Index == 0 && l.inAxis == -1 && use.Node.Graph() == v.Graph() &&
			(s.readers == nil || l.inputs() == s.channels()) {
			s.readers = append(s.readers, l)
		} else {
			s.others = append(s.others, use)
		}
	}
	if s.readers == nil || v.Producer() == nil || s.channels() == 1 {
		return nil
	}
	s.source = c.sourceOf(v, s.channels())
	if mul := v.Producer(); s.source == nil && mul.Is("Mul") && !c.kept(mul) {
		for _, operand := range mul.Inputs() {
			if l := c.sourceOf(operand, s.channels()); l != nil && soleReader(operand) == mul {
				s.source, s.gated = l, true
			}
		}
	}
	return s
}

func (s *site) channels() int { return s.readers[0].inputs() }

func (c *Context) sourceOf(v *ir.Value, channels int) *layer {
	for _, recognise := range []func(*ir.Node) *layer{c.gainOf, c.rescalable} {
		if l := producerOf(v, recognise); l != nil && c.Grains[l.node] != ByTensor && l.outAxis == -1 && l.outputs() == channels {
			return l
		}
	}
	return nil
}

// SmoothProbes lists the values whose extremes Smooth needs.
func SmoothProbes(c *Context) []Probe {
	infer.Types(c.Model)
	var probes []Probe
	for v := range c.Model.Values() {
		if c.siteAt(v) != nil {
			probes = append(probes, Probe{v, -1})
		}
	}
	return probes
}

// Smooth moves the unevenness of a linear layer's input channels into its weights, as SmoothQuant does, and
// moves their centres into its bias where that is exact. The normalisation or layer before it takes the inverse.
// Where there is none, or where other nodes read the value too, the layers get a Mul of their own if it gains enough.
func Smooth(c *Context, extremes Extremes, opts SmoothOptions) error {
	infer.Types(c.Model)
	for v := range c.Model.Values() {
		if s := c.siteAt(v); s != nil && extremes != nil {
			c.smooth(s, extremes, opts)
		}
	}
	return nil
}

func (o SmoothOptions) strengthAt(s *site) float64 {
	for _, l := range s.readers {
		if o.Override == nil {
			break
		}
		if strength, ok := o.Override(l.node); ok {
			return strength
		}
	}
	return o.Strength
}

func (c *Context) smooth(s *site, extremes Extremes, opts SmoothOptions) {
	lo, hi, ok := extremes.measured(s.value, s.channels())
	strength := opts.strengthAt(s)
	if !ok || strength < 0 {
		return
	}
	magnitude, centres := make([]float32, len(lo)), make([]float32, len(lo))
	for i := range lo {
		magnitude[i], centres[i] = max(-lo[i], hi[i]), brief(float64(lo[i]/2+hi[i]/2))
	}
	if c.centre(s, shifting(-1, centres...)) {
		for i := range lo {
			magnitude[i] = max(centres[i]-lo[i], hi[i]-centres[i])
		}
	}
	b, free := newBalancer(magnitude), s.source != nil && s.others == nil && !s.value.IsOutput()
	if b == nil || !free && opts.NoNewNodes {
		return
	}
	for _, l := range s.readers {
		b.addReader(l, 0)
	}
	switch factors, gain := b.choose(strength); {
	case factors == nil || allEqual(factors, 1):
	case free && (gain >= minFoldedGain || strength > 0):
		c.scaleSource(s, scaling(-1, factors...))
	case gain >= minMulGain:
		c.insertMul(s, scaling(-1, factors...))
	}
}

// centre takes the offsets out of the source's bias, and adds them back through the biases of the readers.
// A residual Add gets them back from the layer that computes its other operand.
func (c *Context) centre(s *site, offsets channelMap) bool {
	if s.source == nil || s.gated || s.value.IsOutput() {
		return false
	}
	var partners []*layer
	for _, use := range s.others {
		other := use.Node.Input(1 - use.Index)
		if !use.Node.Is("Add") || soleReader(other) != use.Node || c.kept(use.Node) {
			return false
		}
		partners = append(partners, c.sourceOf(other, s.channels()))
	}
	layers := slices.Concat([]*layer{s.source}, s.readers, partners)
	nodes := map[*ir.Node]bool{}
	for _, l := range layers {
		if l == nil || nodes[l.node] || !l.hasBias() && !l.hasBiasInput() {
			return false
		}
		nodes[l.node] = true
	}
	s.source.mapOutput(offsets.inverse())
	for _, l := range s.readers {
		l.mapInput(offsets)
	}
	for _, l := range partners {
		l.mapOutput(offsets)
	}
	if !c.storeAll(layers) {
		return false
	}
	c.rescaled(s.value, offsets.inverse())
	for _, l := range partners {
		c.rescaled(l.output(), offsets)
	}
	return true
}

func (c *Context) scaleSource(s *site, m channelMap) {
	s.source.mapOutput(m)
	for _, l := range s.readers {
		l.mapInput(m.inverse())
	}
	if !c.storeAll(append(s.readers, s.source)) {
		return
	}
	if c.rescaled(s.value, m); s.gated {
		c.rescaled(s.source.output(), m)
	}
}

func (c *Context) insertMul(s *site, m channelMap) {
	elem := s.readers[0].weight().Type
	for _, l := range s.readers {
		l.mapInput(m.inverse())
	}
	if !representable(m.scale, elem) || !c.storeAll(s.readers) {
		return
	}
	scaled := &ir.Value{Name: s.value.Name, Origin: s.value.Origin}
	c.rescaled(scaled, m)
	mul := ir.NewNode(c.Names.Fresh(s.readers[0].node.Name+"_smooth"), "Mul", values(s.value), values(scaled))
	s.value.Graph().InsertAfter(s.value.Producer(), mul)
	mul.SetInput(1, c.constant(mul, "scale", m.operand(m.scale, elem)))
	for _, l := range s.readers {
		l.node.SetInput(0, scaled)
	}
}
