package rewrite

import (
	"slices"

	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// PoolMeans writes a mean over every axis after the second as GlobalAveragePool, which runtimes compute on integers
// and in the layout of the convolutions around it.
func PoolMeans(c *Context) error {
	infer.Types(c.Model)
	for n := range c.Model.Nodes() {
		if !n.Is("ReduceMean") || !wellFormed(n, 1) || c.kept(n) || n.Input(0).Type.Elem != tensor.Float32 || !averagesPixels(n) {
			continue
		}
		if n.Int("keepdims", 1) != 0 {
			become(n, "GlobalAveragePool", values(n.Input(0)))
		} else {
			become(n, "Flatten", values(c.before(n, "GlobalAveragePool", values(n.Input(0)))))
		}
	}
	return nil
}

// averagesPixels leaves out tensors of rank 3, which are more often sequences than feature maps.
func averagesPixels(mean *ir.Node) bool {
	rank := mean.Input(0).Type.Rank()
	axes, _ := integers(mean, "axes", 1)
	if rank < 4 || len(axes) != rank-2 {
		return false
	}
	for axis := 2; axis < rank; axis++ {
		if !slices.Contains(axes, axis) && !slices.Contains(axes, axis-rank) {
			return false
		}
	}
	return true
}
