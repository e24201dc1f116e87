package engine

import (
	"qtool/internal/ir"
	"qtool/internal/memory"
	"qtool/internal/onnxio"
	"qtool/internal/ops"
	"qtool/internal/tensor"
)

// leastStreamed is the size in bytes from which a constant counts as a weight.
const leastStreamed = 16 << 10

func isWeight(v *ir.Value) bool { return v.IsConst() && len(v.Const.Bytes) >= leastStreamed }

func (p *program) streams(v *ir.Value) bool { return p.stream && isWeight(v) }

// hidingWeights calls build with n's weights hidden if no copy of them is wanted, so that the kernel that it builds takes
// them as it would any other input.
func (p *program) hidingWeights(n *ir.Node, build func()) {
	for _, v := range n.Inputs() {
		if p.streams(v) || p.plainFilters && n.Is("Conv") && isWeight(v) {
			defer func(t *tensor.Tensor) { v.Const = t }(v.Const)
			v.Const = nil
		}
	}
	build()
}

// releasingWeights returns n's kernel, made to release its mapped weights after each run if memory calls for that.
func (p *program) releasingWeights(n *ir.Node, kernel ops.Kernel) ops.Kernel {
	var weights []*tensor.Tensor
	for _, v := range n.Inputs() {
		if isWeight(v) && (p.stream || memory.WeightsAreLarge()) {
			weights = append(weights, v.Const)
		}
	}
	if weights == nil {
		return kernel
	}
	return func(c *ops.Call) error {
		err := kernel(c)
		for _, t := range weights {
			onnxio.Release(t)
		}
		return err
	}
}
