package engine

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/ops"
	"qtool/internal/tensor"
)

// fold evaluates the chosen nodes whose inputs are all constant. A node that fails is left for the run
// to report, since it may lie in a branch that is never taken. So is every node once folding has made
// as much as the largest tensor: a model with more quantized weights than that expands them one at a time.
func (p *program) fold(chosen func(*ir.Node) bool) {
	for n := range p.graph.Walk() {
		inputs, ok := p.constantInputs(n)
		if !ok || !chosen(n) || slices.ContainsFunc(n.Inputs(), p.streams) || p.folded > ops.MaxTensorBytes && !n.Is("Constant") {
			continue
		}
		results, err := ops.Evaluate(n, p.opset(n), inputs)
		if err != nil {
			continue
		}
		for i, v := range slices.Clone(n.Outputs()) {
			if v != nil && !v.Unused() {
				p.graph.AddInitializer(v, results[i])
				p.folded += len(results[i].Bytes)
			}
		}
		p.remove(n)
	}
}

func (p *program) constantInputs(n *ir.Node) ([]*tensor.Tensor, bool) {
	_, isMark := p.marks[n]
	if _, isTap := p.taps[n]; isTap || isMark || p.actions[n] != nil || len(n.Subgraphs()) > 0 {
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
