package engine

import (
	"qtool/internal/ir"
	"qtool/internal/onnxio"
	"qtool/internal/ops"
	"qtool/internal/tensor"
)

// leastStreamed is the size in bytes from which a constant counts as a weight.
const leastStreamed = 16 << 10

func (p *program) streams(v *ir.Value) bool {
	return p.stream && v.IsConst() && len(v.Const.Bytes) >= leastStreamed
}

// buildStreaming hides a node's weights while its kernel is built, so that the kernel takes them as it would
// any other input and prepares no copy.
func (p *program) buildStreaming(n *ir.Node) (ops.Kernel, error) {
	weights := map[*ir.Value]*tensor.Tensor{}
	for _, v := range n.Inputs() {
		if p.streams(v) {
			weights[v], v.Const = v.Const, nil
		}
	}
	kernel, err := ops.Build(n, p.opset(n))
	for v, t := range weights {
		v.Const = t
	}
	return func(c *ops.Call) error {
		err := kernel(c)
		for _, t := range weights {
			onnxio.Release(t)
		}
		return err
	}, err
}
