package emit

import (
	"math"
	"slices"

	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/qdq"
	"qtool/internal/rewrite"
	"qtool/internal/tensor"
)

// narrowRemainder gives 16 bits to whatever the plan does not keep in float32. A node that was added here follows its readers.
func (w *writer) narrowRemainder() error {
	r := w.Plan.Remainder
	if r == nil {
		return nil
	}
	infer.Types(w.model)
	nodes, planned, wide := w.model.NodesByName(), map[string]bool{}, map[*ir.Node]bool{}
	for _, l := range w.Layers {
		for _, name := range l.Nodes {
			planned[name] = true
		}
	}
	for _, kept := range r.Wide {
		wide[nodes[kept.Node]] = true
	}
	feedsWide := func(v *ir.Value) bool {
		return v != nil && (v.IsOutput() || slices.ContainsFunc(v.Uses(), func(use ir.Use) bool { return wide[use.Node] }))
	}
	for _, n := range slices.Backward(slices.Collect(w.model.Nodes())) {
		wide[n] = wide[n] || !planned[n.Name] && slices.ContainsFunc(n.Outputs(), feedsWide) || w.needsSingles(n)
	}
	c := &rewrite.Context{Model: w.model, Names: w.names, Aside: w.Spill}
	rewrite.Narrow(c, rewrite.Narrowing{Type: r.Type, Wide: wide, Inputs: r.Inputs, Outputs: r.Outputs})
	return c.Err()
}

// needsSingles reports whether a node's scales must be float32.
func (w *writer) needsSingles(n *ir.Node) bool {
	if n.Op == "MatMulNBits" {
		// See widenHalves.
		return n.Int("accuracy_level", 0) == int8Accuracy && n.Input(3) != nil
	}
	if !qdq.IsQuantize(n) && !qdq.IsDequantize(n) && n.Op != qdq.NVFP4Quantize || qdq.IsDequantize(n) && n.Int("block_size", 0) > 0 {
		return false
	}
	scales := qdq.Initializer(n.Input(1))
	return !w.Plan.Remainder.Quantizers || scales != nil && !holds(w.Plan.Remainder.Type, scales)
}

// holds reports whether a 16-bit type keeps each scale to its full precision.
func holds(t tensor.DType, scales *tensor.Tensor) bool {
	held, precision := tensor.Cast(scales, t).Floats(), math.Ldexp(1, -t.Range().Mantissa)
	for i, scale := range scales.Floats() {
		if !(math.Abs(float64(held[i]-scale)) <= precision*math.Abs(float64(scale))) {
			return false
		}
	}
	return true
}
