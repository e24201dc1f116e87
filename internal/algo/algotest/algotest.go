// Package algotest makes plans for the tests of algorithms, without a backend.
package algotest

import (
	"maps"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// Block is the size of the blocks that Plan gives.
const Block = 16

// Plan has a weight-only layer for each node of m that has weights, all of one type and granularity.
func Plan(m *ir.Model, elem tensor.DType, granularity quant.Granularity, rounding plan.Rounding) *plan.Plan {
	p := &plan.Plan{}
	for n := range m.Nodes() {
		l := plan.Layer{Name: n.Name, Root: n.Name, Nodes: []string{n.Name}, Mode: plan.WeightOnly}
		for _, i := range slices.Sorted(maps.Keys(opinfo.Of(n).Weights)) {
			use := ir.Use{Node: n, Index: i}
			w := plan.Operand{Input: plan.InputOf(use), Role: plan.WeightRole}
			w.Scheme = plan.WeightScheme(quant.NewFormat(elem, false), granularity, Block, plan.LayoutOf(use))
			w.Rounding = rounding
			l.Operands = append(l.Operands, w)
		}
		if l.Operands != nil {
			p.Layers = append(p.Layers, l)
		}
	}
	return p
}
