package numsuite

import (
	"fmt"
	"slices"

	"qtool/internal/engine"
	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/opinfo"
	"qtool/internal/qdq"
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
		} else if qdq.MakesCodes(n) && n.Output(0) != nil {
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
	t := s.known(v)
	if t == nil || !tensor.Castable(t.Type) {
		return nil
	}
	return t.Floats()
}

// known is the qdq.Constants of the model.
func (s *side) known(v *ir.Value) *tensor.Tensor {
	t, err := s.constant(v)
	if err != nil {
		return nil
	}
	return t
}

func (s *side) clampOf(n *ir.Node) (quant.Extent, bool) { return qdq.Constants(s.known).Clamp(n) }

func (s *side) read(n *ir.Node) qdq.Quantized { return qdq.Constants(s.known).Read(n) }

// quantizer is the node that quantizes an activation, with those that dequantize it again.
type quantizer struct {
	in, integers *ir.Value
	outs         []*ir.Value
	// plain is set when one constant scale and zero point, of an integer type, serve all those nodes.
	// The fields below it hold only then.
	plain    bool
	encoding quant.Encoding
	// intended are the bounds that the model itself puts on the values.
	intended quant.Extent
}

func (s *side) readQuantizer(n *ir.Node) *quantizer {
	q := &quantizer{in: n.Input(0), integers: n.Output(0), intended: qdq.Unbounded}
	codes := s.read(n)
	elem := codes.Format.Type
	q.plain = codes.Fixed() && codes.Params[0].Scale > 0 && elem.IsInteger() && elem.Bits() <= 16 && !q.integers.IsOutput()
	for _, use := range q.integers.Uses() {
		if !qdq.IsDequantize(use.Node) || use.Node.Output(0) == nil {
			q.plain = false
			continue
		}
		q.plain = q.plain && s.read(use.Node).SameAs(codes) && use.Node.Graph() == s.Graph
		q.outs = append(q.outs, use.Node.Output(0))
	}
	q.plain = q.plain && q.outs != nil
	q.encoding = codes.Encoding
	if len(q.outs) == 1 {
		q.intended, _ = s.clampOf(q.outs[0].SoleReader())
	}
	return q
}

// params returns the scale and zero point, or zeros for a quantizer that is not plain.
func (q *quantizer) params() quant.Params {
	if !q.plain {
		return quant.Params{}
	}
	return q.encoding.Params[0]
}

func (q *quantizer) grid() kernels.Grid {
	lo, hi := q.encoding.Format.Range(q.params())
	return kernels.Grid{Step: q.params().Scale, Lo: lo, Hi: hi, Floor: q.intended.Lo, Ceiling: q.intended.Hi}
}

// enforces reports whether the quantizer's range lies within bounds, give or take half a step.
func (q *quantizer) enforces(bounds quant.Extent) bool {
	if q == nil || !q.plain {
		return false
	}
	g := q.grid()
	return g.Lo >= bounds.Lo-g.Step/2 && g.Hi <= bounds.Hi+g.Step/2
}

// soleQuantizer returns the plain quantizer that alone reads v, or nil.
func (s *side) soleQuantizer(v *ir.Value) *quantizer {
	if n := v.SoleReader(); qdq.MakesCodes(n) {
		if q := s.quantizers[n.Output(0)]; q != nil && q.plain {
			return q
		}
	}
	return nil
}

// quantizerBefore returns the quantizer that v comes out of, or nil.
func (s *side) quantizerBefore(v *ir.Value) *quantizer {
	if n := v.Producer(); qdq.IsDequantize(n) {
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
	if opinfo.Is(n, opinfo.Lookup) {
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
	return opinfo.IsProduct(n) ||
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
