package engine

import (
	"math"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/ops"
	"qtool/internal/qdq"
	"qtool/internal/tensor"
)

// maxAddends allows for a bias and a residual.
const maxAddends = 2

// fuseEpilogue moves an Add, Relu or Clip into the Conv, Gemm or MatMul that feeds it.
func fuseEpilogue(p *program, n *ir.Node) {
	if lo, hi, ok := p.clampBounds(n); ok {
		if product := openProduct(n.Input(0), n); product != nil {
			p.extendProduct(product, n, nil, ir.Float("lo", lo), ir.Float("hi", hi))
		}
		return
	}
	if !isPlain(n, "Add", 2) {
		return
	}
	for i, v := range n.Inputs() {
		product, addend := openProduct(v, n), n.Input(1-i)
		// Adding a single number in place is faster than any epilogue that has to spread it out.
		if product == nil || addend.IsConst() && addend.Const.Len() == 1 {
			continue
		}
		if addends := product.Int("addends", 0); addends < maxAddends {
			p.extendProduct(product, n, []*ir.Value{addend}, ir.Int("addends", addends+1))
			return
		}
	}
}

// openProduct returns the node that computes v for reader alone, if it is certain to work in float32 and its
// epilogue has room for more.
func openProduct(v *ir.Value, reader *ir.Node) *ir.Node {
	n := v.Producer()
	if n == nil || v.SoleReader() != reader || !ops.TakesEpilogue(n) || n.Attr("lo") != nil {
		return nil
	}
	if n.Op != ops.IntegerConv && n.Op != ops.IntegerMatMul && !isConstOf(n.Input(1), tensor.Float32) {
		return nil
	}
	return n
}

func (p *program) extendProduct(product, last *ir.Node, addends []*ir.Value, attrs ...ir.Attr) {
	fused := p.replace(last, ops.FusedDomain, product.Op, slices.Concat(product.Inputs(), addends), slices.Clone(product.Attrs)...)
	fused.Name = product.Name
	for _, a := range attrs {
		fused.SetAttr(a)
	}
}

// clampBounds returns the bounds of a well-formed Relu, or of such a Clip whose bounds are float32 constants.
func (p *program) clampBounds(n *ir.Node) (lo, hi float32, ok bool) {
	bounds, ok := qdq.Clamp(n)
	switch {
	case !ok || n.Input(0) == nil || n.Output(0) == nil:
		return 0, 0, false
	case n.Is("Relu"):
		return bounds.Lo, bounds.Hi, isPlain(n, "Relu", 1)
	case p.opset(n) < 11:
		return max(bounds.Lo, -math.MaxFloat32), min(bounds.Hi, math.MaxFloat32), len(n.Inputs()) == 1
	}
	otherType := func(v *ir.Value) bool { return v != nil && !isConstOf(v, tensor.Float32) }
	return bounds.Lo, bounds.Hi, len(n.Attrs) == 0 && !slices.ContainsFunc(n.Inputs()[1:], otherType)
}
