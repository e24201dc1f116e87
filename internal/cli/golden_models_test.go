package cli

import (
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/tensor"
)

// goldenModels are small graphs that between them reach every way of placing and writing quantizers.
var goldenModels = map[string]func(*irtest.Builder) *ir.Model{
	"residual": residualNetwork, "gated": gatedNetwork, "attention": attentionBlock, "branches": branchingNetwork,
}

func convolution(b *irtest.Builder, x *ir.Value, outputs, inputs, window int, attrs ...any) *ir.Value {
	pads := ir.Ints("pads", window/2, window/2, window/2, window/2)
	return b.Op("Conv", append([]any{x, b.Weight(outputs, inputs, window, window), b.Weight(outputs), pads}, attrs...)...)
}

func classify(b *irtest.Builder, x *ir.Value) *ir.Value {
	pooled := b.Op("Flatten", b.Op("GlobalAveragePool", x))
	return b.Op("Gemm", pooled, b.Weight(20, 16), b.Weight(20), ir.Int("transB", 1))
}

func residualNetwork(b *irtest.Builder) *ir.Model {
	x := convolution(b, b.Input("x", tensor.Float32, 1, 3, 8, 8), 16, 3, 3)
	variance := tensor.Of([]float32{1, 2, 3, 4, 1, 2, 3, 4, 1, 2, 3, 4, 1, 2, 3, 40}, 16)
	x = b.Op("Relu", b.Op("BatchNormalization", x, b.Weight(16), b.Weight(16), b.Weight(16), variance))
	x = b.Op("MaxPool", x, ir.Ints("kernel_shape", 2, 2), ir.Ints("strides", 2, 2))
	x = b.Op("Relu", b.Op("Add", convolution(b, x, 16, 16, 3), x))
	return b.Model(b.Op("Softmax", classify(b, x)))
}

func gatedNetwork(b *irtest.Builder) *ir.Model {
	x := b.Op("HardSwish", convolution(b, b.Input("x", tensor.Float32, 1, 8, 4, 4), 8, 1, 3, ir.Int("group", 8)))
	left := convolution(b, x, 8, 8, 1)
	left = b.Op("Mul", left, b.Op("Sigmoid", left))
	right := b.Op("Clip", convolution(b, x, 8, 8, 1), tensor.Scalar[float32](0.5), tensor.Scalar[float32](2))
	joined := b.Op("Concat", left, right, ir.Int("axis", 1))
	// The target has no integer form of this one, which leaves it between quantized neighbours.
	wide := b.Op("ConvTranspose", convolution(b, joined, 16, 16, 1), b.Weight(16, 16, 2, 2), ir.Ints("strides", 2, 2))
	return b.Model(convolution(b, wide, 4, 16, 1))
}

func attentionBlock(b *irtest.Builder) *ir.Model {
	table := b.Random(0.3, 128, 32)
	linear := func(x *ir.Value) *ir.Value { return b.Op("Add", b.Op("MatMul", x, b.Weight(32, 32)), b.Weight(32)) }
	x := b.Op("Gather", table, b.Input("tokens", tensor.Int64, 1, 6))
	normal := b.Op("LayerNormalization", x, b.Const(b.Random(2, 32)), b.Weight(32))
	scores := b.Op("MatMul", linear(normal), b.Op("Transpose", linear(normal), ir.Ints("perm", 0, 2, 1)))
	x = b.Op("Add", x, b.Op("MatMul", b.Op("Softmax", b.Op("Mul", scores, tensor.Scalar[float32](0.01))), x))
	return b.Model(b.Op("MatMul", x, b.Op("Transpose", table)))
}

func branchingNetwork(b *irtest.Builder) *ir.Model {
	x, shared := b.Input("x", tensor.Float32, 2, 32), b.Weight(32, 32)
	branch := func(name, activation string) ir.Attr {
		return b.Subgraph(name, func(b *irtest.Builder) []*ir.Value {
			return []*ir.Value{b.Op(activation, b.Op("MatMul", x, shared))}
		})
	}
	largest := b.Op("ReduceMax", b.Op("Abs", x), ir.Int("keepdims", 0))
	y := b.Op("If", b.Op("Greater", largest, tensor.Scalar[float32](0)), branch("then_branch", "Relu"), branch("else_branch", "Tanh"))
	return b.Model(b.Op("Gemm", y, b.Weight(32, 16), b.Weight(16)))
}
