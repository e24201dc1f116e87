package match

import (
	"fmt"
	"slices"

	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/qdq"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// Side is a private copy of one of the two models, with unique names and inferred types.
type Side struct {
	*ir.Model
	// static holds the node outputs that do not depend on the model's inputs.
	static map[*ir.Value]bool
	// order holds each node's position, with a subgraph's nodes after their holder.
	order   map[*ir.Node]int
	holders map[*ir.Graph]*ir.Node
	// mainOnly is Rules.MainGraphOnly.
	mainOnly bool
	// Quantizers are those of activations, by the value of their integers.
	Quantizers map[*ir.Value]*Quantizer
}

func newSide(m *ir.Model) *Side {
	s := &Side{Model: m, static: map[*ir.Value]bool{}, order: map[*ir.Node]int{}, Quantizers: map[*ir.Value]*Quantizer{}}
	s.holders = m.Graph.Holders()
	for n := range m.Nodes() {
		s.order[n] = len(s.order)
		if len(n.Subgraphs()) == 0 && len(s.activations(n)) == 0 {
			for _, v := range n.Outputs() {
				s.static[v] = true
			}
		} else if qdq.MakesCodes(n) && n.Output(0) != nil {
			s.Quantizers[n.Output(0)] = s.readQuantizer(n)
		}
	}
	return s
}

func (s *Side) isStatic(v *ir.Value) bool { return v == nil || v.IsConst() || s.static[v] }

// activations returns what n reads that depends on the model's inputs.
func (s *Side) activations(n *ir.Node) []*ir.Value {
	return slices.DeleteFunc(slices.Concat(n.Inputs(), n.Captures()), s.isStatic)
}

// Constant computes a static value.
func (s *Side) Constant(v *ir.Value) (*tensor.Tensor, error) {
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
		if inputs[i], err = s.Constant(in); err != nil {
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
func (s *Side) floats(v *ir.Value) []float32 {
	t := s.known(v)
	if t == nil || !tensor.Castable(t.Type) {
		return nil
	}
	return t.Floats()
}

// known is the qdq.Constants of the model.
func (s *Side) known(v *ir.Value) *tensor.Tensor {
	t, err := s.Constant(v)
	if err != nil {
		return nil
	}
	return t
}

func (s *Side) clampOf(n *ir.Node) (quant.Extent, bool) { return qdq.Constants(s.known).Clamp(n) }

func (s *Side) read(n *ir.Node) qdq.Quantized { return qdq.Constants(s.known).Read(n) }

// IsWeighted reports whether n applies a constant weight.
func (s *Side) IsWeighted(n *ir.Node) bool {
	if opinfo.Is(n, opinfo.Lookup) {
		table := n.Input(0)
		// A table of one column holds the scales of another.
		return table != nil && s.isStatic(table) && table.Type.Rank() == 2 && table.Type.Shape[1].Size != 1 && !s.isStatic(n.Input(1)) &&
			(table.Type.Elem.IsFloat() || table.Type.Elem.IsInteger() && table.Type.Elem.Bits() <= 8)
	}
	if n.Op == "GatherBlockQuantized" {
		return true
	}
	return IsProduct(n) && n.Input(1) != nil && s.isStatic(n.Input(1)) && !s.isStatic(n.Input(0))
}

// IsProduct reports whether n is a convolution or a matrix product, ONNX Runtime's included.
func IsProduct(n *ir.Node) bool {
	return opinfo.IsProduct(n) ||
		n.Domain == ir.MicrosoftDomain && slices.Contains([]string{"MatMulNBits", "FusedConv", "FusedGemm"}, n.Op)
}

// isAffine reports whether n scales or shifts one activation by constants.
func (s *Side) isAffine(n *ir.Node) bool {
	return n.Is("BatchNormalization", "Add", "Sub", "Mul", "Div") && len(s.activations(n)) == 1
}
