package rewrite

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/ops"
	"qtool/internal/tensor"
)

// PadPools spells an AveragePool without ceil_mode, counted padding or a Pad before it, and as a depthwise Conv where
// its windows reach further into the padding at the start than at the end. A Mul restores the divisors.
func PadPools(c *Context) error { return c.padPools(func(*ir.Node) bool { return true }) }

// PadOverhangingPools does so only to a pool with ceil_mode that counts padding. Before opset 19, where runtimes differ
// on the divisor, the pool must also have some.
func PadOverhangingPools(c *Context) error {
	return c.padPools(func(n *ir.Node) bool {
		return n.Int("ceil_mode", 0) != 0 && n.Int("count_include_pad", 0) != 0 && (c.opset() >= 19 || !allEqual(n.Ints("pads"), 0))
	})
}

func (c *Context) padPools(wanted func(*ir.Node) bool) error {
	for n := range c.Model.Nodes() {
		if !n.Is("AveragePool") || !wanted(n) || !wellFormed(n, 1) || n.Attr("dilations") != nil || n.Text("auto_pad", "NOTSET") != "NOTSET" {
			continue
		}
		absorbPad(n)
		if shape := fixedShape(n.Input(0)); len(shape) > 2 {
			if err := c.padPool(n, shape[1], shape[2:]); err != nil {
				return err
			}
		}
	}
	return nil
}

// absorbPad makes the zeros of a Pad the counted padding of the pool after it.
func absorbPad(pool *ir.Node) {
	pad, kernel := pool.Input(0).Producer(), pool.Ints("kernel_shape")
	if !pad.Is("Pad") || pool.Int("ceil_mode", 0) != 0 || !allEqual(pool.Ints("pads"), 0) {
		return
	}
	pads := spatialPadding(pad)
	if pads == nil || len(pads) != 2*len(kernel) {
		return
	}
	for i, width := range pads {
		if width >= kernel[i%len(kernel)] {
			return
		}
	}
	pool.SetAttr(ir.Ints("pads", pads...))
	pool.SetAttr(ir.Int("count_include_pad", 1))
	pool.SetInput(0, pad.Input(0))
	pool.Absorb(pad)
}

// padPool finds the output's sizes, and the factors for the Mul, by running the pool on ones before and after.
func (c *Context) padPool(n *ir.Node, channels int, space []int) error {
	ones := filledWith(1, append([]int{1, 1}, space...))
	results, err := ops.Evaluate(n, c.opset(), []*tensor.Tensor{ones})
	if err != nil {
		return err
	}
	factors, rank, kernel, elem := results[0], len(space), n.Ints("kernel_shape"), n.Input(0).Type.Elem
	pads, strides, lopsided := make([]int, 2*rank), slices.Repeat([]int{1}, rank), false
	copy(pads, n.Ints("pads"))
	copy(strides, n.Ints("strides"))
	for i, count := range factors.Shape[2:] {
		reach := max((count-1)*strides[i]+kernel[i]-pads[i]-space[i], 0)
		pads[rank+i], lopsided = max(pads[rank+i], reach), lopsided || pads[i] > reach
	}
	n.DeleteAttrs("ceil_mode", "count_include_pad")
	n.SetAttr(ir.Ints("pads", pads...))
	if lopsided {
		share := 1 / float32(tensor.Count(kernel))
		n.Op = "Conv"
		c.setConstant(n, 1, "weight", tensor.Cast(filledWith(share, append([]int{channels, 1}, kernel...)), elem))
		results, err = ops.Evaluate(n, c.opset(), []*tensor.Tensor{ones, filledWith(share, append([]int{1, 1}, kernel...))})
		if err != nil {
			return err
		}
		for i, mean := range results[0].Floats() {
			if mean > 0 {
				factors.Floats()[i] /= mean
			}
		}
		n.SetAttr(ir.Int("group", channels))
	}
	// The slack is for the rounding of a sum.
	if slices.ContainsFunc(factors.Floats(), func(f float32) bool { return max(f-1, 1-f) > 1e-5 }) {
		c.after(n, "Mul", c.constant(n, "factors", tensor.Cast(factors, elem)))
	}
	return nil
}

func filledWith(value float32, shape []int) *tensor.Tensor {
	return tensor.Of(slices.Repeat([]float32{value}, tensor.Count(shape)), shape...)
}
