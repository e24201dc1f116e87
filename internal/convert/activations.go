package convert

import (
	"math"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/plan"
	"qtool/internal/tensor"
)

// writeActivations puts a Q/DQ pair on every site, and makes the layers read through them.
func (c *converter) writeActivations() error {
	static := c.layersIn(plan.Static)
	for _, l := range static {
		if l.AbsorbClamp {
			c.absorbClamp(l)
		}
	}
	// A value that its layer writes as integers is replaced for all readers; others only for the layers that ask.
	replaced := map[*ir.Value]*ir.Value{}
	for _, s := range c.sites.all {
		if s.produced && !s.given && replaced[s.value] == nil {
			replaced[s.value] = c.replace(s)
		}
	}
	for _, s := range c.sites.all {
		if s.integers == nil && replaced[s.value] != nil {
			s.value = replaced[s.value]
		}
	}
	for _, l := range static {
		for i, o := range l.Inputs {
			if s, n := l.inputs[i], c.nodes[o.Node]; s != nil && !s.given {
				n.SetInput(o.Index, c.dequantized(s, n.Graph()))
			}
		}
	}
	return nil
}

// absorbClamp drops a layer's final Relu or Clip if saturation does the same. Otherwise the value before it
// is quantized too, with the same parameters, so that the rest of the layer can still run on integers.
func (c *converter) absorbClamp(l *layer) {
	clamp, out := l.last, c.outputSite(l)
	if out == nil {
		return
	}
	before := clamp.Input(0)
	lo, hi, known := clampBounds(clamp)
	if s := out.Format; !known || s.Quantize(lo, out.params) != s.Min || s.Quantize(hi, out.params) != s.Max {
		if l.Output.Required() {
			inner := c.sites.claim(before, out.Activation)
			inner.params, inner.produced = out.params, true
		}
		return
	}
	l.last, out.produced = before.Producer(), true
	l.last.Absorb(clamp)
	clamp.Graph().Remove(clamp)
	l.last.SetOutput(slices.Index(l.last.Outputs(), before), out.value)
}

// outputSite returns the site through which all of a layer's readers take its first output, or nil.
func (c *converter) outputSite(l *layer) *site {
	if len(l.outputs) > 0 {
		return l.outputs[0]
	}
	v := l.last.Output(0)
	if reader := v.SoleReader(); l.Output == plan.Optional && reader != nil {
		return c.sites.byKey[siteKey{v, l.Activation.Format.Type}]
	}
	return nil
}

func clampBounds(n *ir.Node) (lo, hi float32, known bool) {
	if n.Is("Relu") {
		return 0, math.MaxFloat32, true
	}
	bounds := [2]float32{-math.MaxFloat32, math.MaxFloat32}
	for i := range bounds {
		switch v := n.Input(i + 1); {
		case v == nil:
		case v.IsConst() && v.Const.Len() == 1:
			bounds[i] = v.Const.Floats()[0]
		default:
			return 0, 0, false
		}
	}
	return bounds[0], bounds[1], true
}

// replace sends every reader of a site's value through its Q/DQ pair, and returns the pair's result.
func (c *converter) replace(s *site) *ir.Value {
	v, readers := s.value, s.value.Uses()
	if producer := v.Producer(); v.IsOutput() && producer != nil {
		// An output keeps its name, so the DQ takes the value over.
		s.value = c.names.Value(v.Name + "_float")
		producer.SetOutput(slices.Index(producer.Outputs(), v), s.value)
		c.dequantized(s, v.Graph()).Producer().SetOutput(0, v)
		s.dequantized[v.Graph()] = v
		return v
	}
	result := c.dequantized(s, v.Graph())
	for _, use := range readers {
		use.Node.SetInput(use.Index, result)
	}
	return result
}

// dequantized returns the site's value after Q and DQ. A target fuses only within one graph, so each has its own DQ.
func (c *converter) dequantized(s *site, g *ir.Graph) *ir.Value {
	if v := s.dequantized[g]; v != nil {
		return v
	}
	if s.integers == nil {
		home := s.value.Graph()
		scale := c.constant(home, s.name+"_scale", tensor.Scalar(s.params.Scale))
		zero := c.constant(home, s.name+"_zero_point", s.Format.Tensor([]int32{s.params.Zero}))
		s.integers = insertEarly(home, c.newNode("QuantizeLinear", s.name, "quantized", s.value, scale, zero))
	}
	q := s.integers.Producer()
	s.dequantized[g] = insertEarly(g, c.newNode("DequantizeLinear", s.name, "dequantized", s.integers, q.Input(1), q.Input(2)))
	return s.dequantized[g]
}
