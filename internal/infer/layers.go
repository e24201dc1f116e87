package infer

import (
	"slices"
	"strings"

	"qtool/internal/tensor"
)

func init() {
	first, sum := like(0), always(tensor.Int32)
	register("Conv .FusedConv", gives(conv(1), common(0)))
	register("ConvInteger", gives(conv(1), sum))
	register("QLinearConv", gives(conv(3), like(7)))
	register("ConvTranspose", gives(convTranspose, common(0)))
	register("MaxPool AveragePool LpPool", gives(pool, first, always(tensor.Int64)))
	register("GlobalAveragePool GlobalMaxPool GlobalLpPool", gives(globalPool, first))
	register("MatMul", gives(matMul(1), common(0)))
	register(".FusedMatMul", gives(func(c *call) []dim { return unknowns(fact{shape: matMul(1)(c)}.rank()) }, common(0)))
	register("MatMulInteger", gives(matMul(1), sum))
	register("QLinearMatMul", gives(matMul(3), like(7)))
	register(".DynamicQuantizeMatMul .MatMulIntegerToFloat", gives(matMul(1), like(2)))
	register(".MatMulNBits", gives(func(c *call) []dim { return c.in(0).with(-1, fixed(c.Int("N", -1))) }, first))
	register("Gemm .FusedGemm", gives(gemm, common(0)))
	register("RNN GRU LSTM .DynamicQuantizeLSTM", func(c *call) {
		gives(ofRank(3), first, first, first)(c)
		c.out[0].shape = unknowns(4)
	})
}

func conv(weight int) shapeRule {
	return func(c *call) []dim {
		w := c.in(weight)
		if w.rank() < 3 {
			return sameRank(c)
		}
		return slide(c, w.shape[0], w.shape[2:])
	}
}

func pool(c *call) []dim { return slide(c, c.in(0).dim(1), fixedAll(c.Ints("kernel_shape"))) }

// slide returns the shape that results from moving a window over the input.
func slide(c *call, channels dim, kernel []dim) []dim {
	x, mode := c.in(0), c.Text("auto_pad", "NOTSET")
	shape := []dim{x.dim(0), channels}
	for i, k := range kernel {
		size, stride, dilation := x.dim(2+i), c.entry("strides", i, 1), c.entry("dilations", i, 1)
		padding := c.entry("pads", i, 0).plus(c.entry("pads", len(kernel)+i, 0))
		slack := padding.plus(dilation.times(k.plus(fixed(-1))).times(fixed(-1))).plus(fixed(-1))
		switch {
		case strings.HasPrefix(mode, "SAME") && dilation.is(1):
			slack = fixed(-1)
		case mode != "NOTSET" && mode != "" && (mode != "VALID" || !padding.is(0)):
			slack = dim{}
		}
		room, ok := size.plus(slack).value()
		switch {
		case stride.is(1):
			size = size.plus(slack.plus(stride))
		// Runtimes disagree on a last window that ceil_mode adds.
		case !ok || room < 0 || stride.size < 1 || c.Int("ceil_mode", 0) != 0 && room%stride.size != 0:
			size = dim{}
		default:
			size = fixed(room/stride.size + 1)
		}
		shape = append(shape, size)
	}
	return shape
}

// entry returns one element of a list attribute.
func (c *call) entry(attr string, i, fallback int) dim {
	if list := c.Ints(attr); i < len(list) {
		return fixed(list[i])
	}
	return fixed(fallback)
}

func convTranspose(c *call) []dim {
	x, w := c.in(0), c.in(1)
	if w.rank() < 3 {
		return sameRank(c)
	}
	shape := join([]dim{x.dim(0), w.shape[1].times(fixed(c.Int("group", 1)))}, unknowns(w.rank()-2))
	if c.Attr("output_shape") != nil || c.Text("auto_pad", "NOTSET") != "NOTSET" {
		return shape
	}
	minus := fixed(-1)
	for i, k := range w.shape[2:] {
		padding := c.entry("pads", i, 0).plus(c.entry("pads", w.rank()-2+i, 0))
		reach := c.entry("dilations", i, 1).times(k.plus(minus)).plus(fixed(1)).plus(c.entry("output_padding", i, 0))
		shape[2+i] = c.entry("strides", i, 1).times(x.dim(2 + i).plus(minus)).plus(reach).plus(padding.times(minus))
	}
	return shape
}

func globalPool(c *call) []dim {
	x := c.in(0)
	if x.rank() < 2 {
		return nil
	}
	return join(x.shape[:2], slices.Repeat([]dim{fixed(1)}, x.rank()-2))
}

func matMul(second int) shapeRule {
	return func(c *call) []dim {
		a, b := c.in(0).shape, c.in(second).shape
		switch {
		case len(a) == 0 || len(b) == 0:
			return nil
		case len(b) == 1:
			return a[:len(a)-1]
		case len(a) == 1:
			return join(b[:len(b)-2], b[len(b)-1:])
		}
		return join(broadcast(a[:len(a)-2], b[:len(b)-2]), []dim{a[len(a)-2], b[len(b)-1]})
	}
}

func gemm(c *call) []dim {
	rows, columns := 0, 1
	if c.Int("transA", 0) != 0 {
		rows = 1
	}
	if c.Int("transB", 0) != 0 {
		columns = 0
	}
	return []dim{c.in(0).dim(rows), c.in(1).dim(columns)}
}
