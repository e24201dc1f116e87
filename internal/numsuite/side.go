package numsuite

import (
	"fmt"
	"math"
	"slices"

	"qtool/internal/engine"
	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// side is a private copy of one of the two models, with unique names and inferred types.
type side struct {
	*ir.Model
	// static holds the node outputs that do not depend on the model's inputs.
	static map[*ir.Value]bool
	// order holds each node's position in the main graph.
	order map[*ir.Node]int
	// quantizers are those of activations, by the value of their integers.
	quantizers map[*ir.Value]*quantizer
}

// newSide takes over m.
func newSide(m *ir.Model) *side {
	m.Identify()
	infer.Types(m)
	s := &side{Model: m, static: map[*ir.Value]bool{}, order: map[*ir.Node]int{}, quantizers: map[*ir.Value]*quantizer{}}
	for n := range m.Graph.Nodes() {
		s.order[n] = len(s.order)
		if len(n.Subgraphs()) == 0 && len(s.activations(n)) == 0 {
			for _, v := range n.Outputs() {
				s.static[v] = true
			}
		} else if isQuantize(n) && n.Output(0) != nil {
			s.quantizers[n.Output(0)] = s.readQuantizer(n)
		}
	}
	return s
}

func (s *side) isStatic(v *ir.Value) bool { return v == nil || v.IsConst() || s.static[v] }

// activations returns what n reads that depends on the model's inputs.
func (s *side) activations(n *ir.Node) []*ir.Value {
	return slices.DeleteFunc(slices.Concat(n.Inputs(), n.Captures()), s.isStatic)
}

// constant computes a static value.
func (s *side) constant(v *ir.Value) (*tensor.Tensor, error) {
	if v == nil {
		return nil, nil
	}
	if v.IsConst() {
		return v.Const, nil
	}
	if !s.static[v] {
		return nil, fmt.Errorf("%q is not a constant", v.Name)
	}
	n := v.Producer()
	inputs := make([]*tensor.Tensor, len(n.Inputs()))
	for i, in := range n.Inputs() {
		var err error
		if inputs[i], err = s.constant(in); err != nil {
			return nil, err
		}
	}
	results, err := engine.Evaluate(s.Model, n, inputs)
	if err != nil {
		return nil, err
	}
	return results[slices.Index(n.Outputs(), v)], nil
}

// floats returns a value's numbers, or nil when they are not known before the run.
func (s *side) floats(v *ir.Value) []float32 {
	t, err := s.constant(v)
	if err != nil || t == nil || !tensor.Castable(t.Type) {
		return nil
	}
	return t.Floats()
}

// unbounded is the span of every number.
var unbounded = span{float32(math.Inf(-1)), float32(math.Inf(1))}

// clampOf returns the bounds of a Relu, or of a Clip whose bounds are constant.
func (s *side) clampOf(n *ir.Node) (span, bool) {
	if n.Is("Relu") {
		return span{0, unbounded.hi}, true
	}
	if !n.Is("Clip") {
		return unbounded, false
	}
	bounds := [2]float32{n.Float("min", unbounded.lo), n.Float("max", unbounded.hi)}
	for i := range bounds {
		if v := n.Input(i + 1); v != nil {
			values := s.floats(v)
			if len(values) != 1 {
				return unbounded, false
			}
			bounds[i] = values[0]
		}
	}
	return span{bounds[0], bounds[1]}, true
}

// Q and DQ exist in ONNX Runtime's domain too.
func isQuantize(n *ir.Node) bool {
	return n != nil && (n.Op == "QuantizeLinear" || n.Op == "DynamicQuantizeLinear")
}

func isDequantize(n *ir.Node) bool { return n != nil && n.Op == "DequantizeLinear" }

// quantizer is the node that quantizes an activation, with those that dequantize it again.
type quantizer struct {
	in, integers *ir.Value
	outs         []*ir.Value
	// plain is set when one constant scale and zero point, of an integer type, serve all those nodes.
	// The fields below it hold only then.
	plain  bool
	scheme quant.Format
	params quant.Params
	// intended are the bounds that the model itself puts on the values.
	intended span
}

func (s *side) readQuantizer(n *ir.Node) *quantizer {
	q := &quantizer{in: n.Input(0), integers: n.Output(0), intended: unbounded}
	elem := q.integers.Type.Elem
	q.params, q.plain = s.paramsOf(n)
	q.plain = q.plain && elem.IsInteger() && elem.Bits() <= 16 && !q.integers.IsOutput()
	for _, use := range q.integers.Uses() {
		if !isDequantize(use.Node) || use.Node.Output(0) == nil {
			q.plain = false
			continue
		}
		params, ok := s.paramsOf(use.Node)
		q.plain = q.plain && ok && params == q.params && use.Node.Graph() == s.Graph
		q.outs = append(q.outs, use.Node.Output(0))
	}
	if q.plain = q.plain && q.outs != nil; q.plain {
		q.scheme = quant.NewFormat(elem, false)
	}
	if len(q.outs) == 1 {
		q.intended, _ = s.clampOf(q.outs[0].SoleReader())
	}
	return q
}

func (s *side) paramsOf(n *ir.Node) (quant.Params, bool) {
	scale, zero := s.floats(n.Input(1)), []float32{0}
	if n.Input(2) != nil {
		zero = s.floats(n.Input(2))
	}
	if len(scale) != 1 || len(zero) != 1 || !(scale[0] > 0) {
		return quant.Params{}, false
	}
	return quant.Params{Scale: scale[0], Zero: int32(zero[0])}, true
}

func (q *quantizer) grid() kernels.Grid {
	lo, hi := q.scheme.Range(q.params)
	return kernels.Grid{Step: q.params.Scale, Lo: lo, Hi: hi, Floor: q.intended.lo, Ceiling: q.intended.hi}
}

// enforces reports whether the quantizer's range lies within bounds, give or take half a step.
func (q *quantizer) enforces(bounds span) bool {
	if q == nil || !q.plain {
		return false
	}
	g := q.grid()
	return g.Lo >= bounds.lo-g.Step/2 && g.Hi <= bounds.hi+g.Step/2
}

// soleQuantizer returns the plain quantizer that alone reads v, or nil.
func (s *side) soleQuantizer(v *ir.Value) *quantizer {
	if n := v.SoleReader(); isQuantize(n) {
		if q := s.quantizers[n.Output(0)]; q != nil && q.plain {
			return q
		}
	}
	return nil
}

// quantizerBefore returns the quantizer that v comes out of, or nil.
func (s *side) quantizerBefore(v *ir.Value) *quantizer {
	if n := v.Producer(); isDequantize(n) {
		return s.quantizers[n.Input(0)]
	}
	return nil
}

// head returns the value that v is a quantized copy of, or v itself.
func (s *side) head(v *ir.Value) *ir.Value {
	for q := s.quantizerBefore(v); q != nil; q = s.quantizerBefore(v) {
		v = q.in
	}
	return v
}

// copies returns v and then its quantized and dequantized copies.
func (s *side) copies(v *ir.Value) []*ir.Value {
	values := []*ir.Value{v}
	for _, use := range v.Uses() {
		if q := s.quantizers[use.Node.Output(0)]; q != nil && q.in == v {
			values = append(values, q.integers)
			for _, out := range q.outs {
				values = append(values, s.copies(out)...)
			}
		}
	}
	return values
}

// isWeighted reports whether n applies a constant weight.
func (s *side) isWeighted(n *ir.Node) bool {
	if n.Is("Gather") {
		table := n.Input(0)
		// A table of one column holds the scales of another.
		return table != nil && s.isStatic(table) && table.Type.Rank() == 2 && table.Type.Shape[1].Size != 1 && !s.isStatic(n.Input(1)) &&
			(table.Type.Elem.IsFloat() || table.Type.Elem.IsInteger() && table.Type.Elem.Bits() <= 8)
	}
	if n.Op == "GatherBlockQuantized" {
		return true
	}
	return isProduct(n) && n.Input(1) != nil && s.isStatic(n.Input(1)) && !s.isStatic(n.Input(0))
}

func isProduct(n *ir.Node) bool {
	return n.Is("Conv", "ConvTranspose", "Gemm", "MatMul") ||
		n.Domain == ir.MicrosoftDomain && slices.Contains([]string{"MatMulNBits", "FusedConv", "FusedGemm"}, n.Op)
}

// isAffine reports whether n scales or shifts one activation by constants.
func (s *side) isAffine(n *ir.Node) bool {
	return n.Is("BatchNormalization", "Add", "Sub", "Mul", "Div") && len(s.activations(n)) == 1
}

// mayBeFloat is false for a value that is known to hold something else.
func mayBeFloat(v *ir.Value) bool {
	return v.Type.Opaque == nil && (v.Type.Elem.IsFloat() || v.Type.Elem == tensor.Undefined)
}
