package engine

import (
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/ops"
	"qtool/internal/tensor"
)

// fold evaluates the chosen nodes whose inputs are all constant. A node that fails is left for the run
// to report, since it may lie in a branch that is never taken.
func (p *program) fold(chosen func(*ir.Node) bool) {
	for n := range p.graph.Walk() {
		inputs, ok := p.constantInputs(n)
		if !ok || !chosen(n) {
			continue
		}
		results, err := apply(n, p.opset(n), inputs)
		if err != nil {
			continue
		}
		for i, v := range slices.Clone(n.Outputs()) {
			if v != nil && !v.Unused() {
				p.graph.AddInitializer(v, results[i])
			}
		}
		p.remove(n)
	}
}

func (p *program) constantInputs(n *ir.Node) ([]*tensor.Tensor, bool) {
	if _, isTap := p.taps[n]; isTap || len(n.Subgraphs()) > 0 {
		return nil, false
	}
	inputs := make([]*tensor.Tensor, len(n.Inputs()))
	for i, v := range n.Inputs() {
		if v.IsConst() {
			inputs[i] = v.Const
		} else if v != nil {
			return nil, false
		}
	}
	return inputs, true
}

// apply builds n's kernel and runs it once, on ordinary memory.
func apply(n *ir.Node, opset int, inputs []*tensor.Tensor) (results []*tensor.Tensor, err error) {
	defer func() {
		if r := recover(); r != nil {
			err = panicError(r)
		}
		if err != nil {
			results, err = nil, nodeError(n, inputs, err)
		}
	}()
	kernel, err := ops.Build(n, opset)
	if err != nil {
		return nil, err
	}
	if results, err = ops.Apply(kernel, len(n.Outputs()), inputs...); err != nil {
		return nil, err
	}
	return results, checkProduced(n, results)
}

// checkProduced makes sure that a kernel made every output that is read.
func checkProduced(n *ir.Node, results []*tensor.Tensor) error {
	for i, v := range n.Outputs() {
		if results[i] == nil && v != nil && !v.Unused() {
			return fmt.Errorf("unsupported output %d", i)
		}
	}
	return nil
}
