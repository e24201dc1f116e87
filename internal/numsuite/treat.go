package numsuite

import (
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/opinfo"
	"qtool/internal/quant"
	"qtool/internal/rewrite"
	"qtool/internal/tensor"
)

// surgery makes a copy of the candidate compute what it would with a treatment in its recipe. Working on the
// graph needs neither the tool that made the candidate nor its calibration data.
type surgery struct {
	*comparison
	*editor
	treatment
	// donor is the reference at the candidate's opset.
	donor                  *side
	donorValues, refValues map[string]*ir.Value
	floated                map[*pair]bool
}

func (c *comparison) treat(t treatment) (*ir.Model, error) {
	s := &surgery{comparison: c, editor: newEditor(c.cand.Model), treatment: t, floated: map[*pair]bool{}}
	donor := c.ref.Clone()
	if opset := s.Opsets.Version(""); donor.Opsets.Version("") < opset {
		upgrade := rewrite.NewContext(donor)
		if err := rewrite.LiftConstants(upgrade); err != nil {
			return nil, err
		}
		if err := rewrite.UpgradeOpset(upgrade, opset); err != nil {
			return nil, err
		}
	}
	s.donor, s.donorValues, s.refValues = newSide(donor), donor.ValuesByName(), c.ref.ValuesByName()
	s.widen()
	for _, l := range c.layers {
		s.floated[l.out] = t.named[l] == keepFloat
	}
	weights := map[*layer]*Weight{}
	for i, l := range c.chosen {
		weights[l] = c.report.Layers[i].Weight
	}
	for _, l := range c.layers {
		if err := s.regraft(l, weights[l]); err != nil {
			return nil, err
		}
	}
	if err := s.Graph.Sort(); err != nil {
		return nil, err
	}
	s.Graph.Prune()
	return s.Model, nil
}

func (s *surgery) regraft(l *layer, w *Weight) error {
	coarse := w != nil && w.Granularity != "" && (w.Granularity == "tensor" || w.Type.Bits() < 8) && isProduct(l.root)
	if s.floated[l.out] || coarse && (s.has(l, finerWeights) || s.has(l, widerBlocks)) {
		return s.graft(l)
	}
	return nil
}

// reach holds the two lowest and the two highest of the samples' extremes.
type reach struct {
	first, second quant.Extent
	samples       int
}

func (r reach) with(l kernels.Losses) reach {
	include(&r.second, quant.Extent{Lo: max(l.Min, r.first.Lo), Hi: min(l.Max, r.first.Hi)})
	include(&r.first, quant.Extent{Lo: l.Min, Hi: l.Max})
	r.samples++
	return r
}

// expected is what calibration on other samples is likely to find: it will not have seen the most extreme of these.
func (r reach) expected() quant.Extent {
	if r.samples < 2 {
		return r.first
	}
	return r.second
}

// widen fits the quantizers of the treated layers to the extremes of their values. Quantizers with equal
// parameters are taken to share them.
func (s *surgery) widen() {
	wanted := map[quant.Params]*quant.Extent{}
	for _, l := range s.layers {
		touched := append(slices.Clone(l.inner), l.out.own)
		for _, in := range l.inputs {
			touched = append(touched, in.own)
		}
		for _, q := range touched {
			if q != nil && q.plain && s.has(l, widenRanges) {
				wanted[q.params()] = &quant.Extent{Lo: q.grid().Lo, Hi: q.grid().Hi}
			}
		}
	}
	for q, r := range s.own.reaches {
		if extent := wanted[q.params()]; extent != nil {
			include(extent, r.expected())
		}
	}
	for n := range s.cand.Graph.Nodes() {
		if q := s.cand.quantizers[n.Output(0)]; q != nil && q.plain && wanted[q.params()] != nil {
			s.refit(q, *wanted[q.params()])
		}
	}
}

func (s *surgery) refit(q *quantizer, extent quant.Extent) {
	scheme := q.encoding.Format
	scheme.Symmetric = scheme.Type.IsSigned() && q.params().Zero == 0
	p := scheme.Fit(extent.Lo, extent.Hi)
	scale, zero := s.constant(tensor.Scalar(p.Scale)), s.constant(scheme.Tensor([]int32{p.Zero}))
	for _, v := range append([]*ir.Value{q.integers}, q.outs...) {
		n := s.values[v.Name].Producer()
		n.SetInputs(n.Input(0), scale, zero)
	}
}

// graft replaces a layer with the reference's nodes: in float, or else with 8-bit weights for each channel.
func (s *surgery) graft(l *layer) error {
	g := &graft{surgery: s, layer: l, copies: map[*ir.Value]*ir.Value{}}
	root := s.donorValues[l.out.ref.Name].Producer()
	if err := g.copyNode(root); err != nil {
		return err
	}
	forward, _ := rescalings(l.out.origin)
	result := s.rescale(nil, g.copies[s.donorValues[l.out.ref.Name]], forward, l.out.ref.Type.Rank())
	s.takeOver(s.values[l.out.cand.Name], result)
	if q := l.out.own; q != nil && s.floated[l.out] {
		for _, out := range q.outs {
			if out.IsOutput() {
				s.takeOver(s.values[out.Name], result)
			}
		}
	}
	return nil
}

// takeOver makes v a copy of source.
func (s *surgery) takeOver(v, source *ir.Value) {
	copied := s.op(nil, "Cast", source).Producer()
	copied.SetAttr(ir.Int("to", int(max(v.Type.Elem, tensor.Float32))))
	copied.SetOutput(0, v)
}

// graft copies one layer's nodes from the donor.
type graft struct {
	*surgery
	layer  *layer
	copies map[*ir.Value]*ir.Value
}

func (g *graft) copyNode(n *ir.Node) error {
	if len(n.Subgraphs()) > 0 || g.donor.Function(n) != nil {
		return fmt.Errorf("%s holds a graph of its own", n)
	}
	c := ir.NewNode(g.names.Fresh(n.Name), n.Op, nil, nil, n.Attrs...)
	if c.Domain = n.Domain; g.Opsets.Version(n.Domain) == 0 {
		g.Opsets.Set(n.Domain, g.donor.Opsets.Version(n.Domain))
	}
	for i, v := range n.Inputs() {
		in, err := g.copyValue(v)
		if err != nil {
			return err
		}
		if i == 1 && !g.floated[g.layer.out] && isProduct(n) && in.IsConst() && in.Const.Type == tensor.Float32 {
			in = g.constant(roundByChannel(in.Const, opinfo.ChannelAxis(n)))
		}
		c.SetInput(i, in)
	}
	for i, v := range n.Outputs() {
		if v != nil {
			g.copies[v] = g.names.Value(v.Name)
			c.SetOutput(i, g.copies[v])
		}
	}
	g.Graph.Append(c)
	return nil
}

func (g *graft) copyValue(v *ir.Value) (*ir.Value, error) {
	if v == nil || g.copies[v] != nil {
		return g.copies[v], nil
	}
	if g.donor.isStatic(v) {
		t, err := g.donor.constant(v)
		if err != nil {
			return nil, err
		}
		return g.constant(t), nil
	}
	if p := g.ofRef[g.refValues[v.Name]]; p != nil {
		g.copies[v] = g.input(p)
		return g.copies[v], nil
	}
	if v.Producer() == nil {
		if i := slices.Index(g.ports.feeds, slices.Index(g.donor.Graph.Feeds(), v)); i >= 0 {
			return g.Graph.Feeds()[i], nil
		}
		return nil, fmt.Errorf("the candidate has no input %q", v.Name)
	}
	err := g.copyNode(v.Producer())
	return g.copies[v], err
}

// input returns the candidate's value of a pair, as the grafted layer would be given it.
func (g *graft) input(p *pair) *ir.Value {
	v, float := p.cand, g.floated[g.layer.out]
	if p.own != nil && (!float || !g.floated[p]) {
		v = p.own.outs[0]
	}
	for _, q := range g.layer.inner {
		if !float && q.in == p.cand && q.outs != nil {
			v = q.outs[0]
		}
	}
	_, back := rescalings(p.origin)
	return g.rescale(nil, g.values[v.Name], back, p.ref.Type.Rank())
}

// roundByChannel returns a weight as symmetric 8-bit integers with a scale for each index along axis would hold it.
func roundByChannel(w *tensor.Tensor, axis int) *tensor.Tensor {
	_, channels, inner := w.Around((axis + w.Rank()) % w.Rank())
	scheme, rounded := quant.Format{Type: tensor.Int8, Min: -127, Max: 127, Symmetric: true}, w.Clone()
	values, largest := tensor.Data[float32](rounded), make([]float32, channels)
	for i, v := range values {
		largest[i/inner%channels] = max(largest[i/inner%channels], v, -v)
	}
	params := make([]quant.Params, channels)
	for c := range params {
		params[c] = scheme.Fit(0, largest[c])
	}
	for i, v := range values {
		p := params[i/inner%channels]
		values[i] = p.Value(scheme.Quantize(v, p))
	}
	return rounded
}
