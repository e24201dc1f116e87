package mutant

import (
	"math"

	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/tensor"
)

// floatModels have between them the layers that the backends quantize. Their inputs have fixed shapes.
var floatModels = []func() *ir.Model{convolutional, transformer, decoder, branching}

func number(x float32) *tensor.Tensor { return tensor.Scalar(x) }

func convolutional() *ir.Model {
	b := irtest.New(11)
	x, pads := b.Input("x", tensor.Float32, 1, 8, 5, 5), ir.Ints("pads", 1, 1, 1, 1)
	variance := tensor.Vector[float32](1, 2, 3, 4, 1, 2, 3, 4)
	y := b.Op("BatchNormalization", b.Op("Conv", x, b.Weight(8, 8, 3, 3), pads), b.Weight(8), b.Weight(8), b.Weight(8), variance)
	y = b.Op("Conv", b.Op("Relu", y), b.Weight(8, 1, 3, 3), b.Weight(8), pads, ir.Int("group", 8))
	y = b.Op("Clip", b.Op("Add", x, y), number(0), number(6))
	y = b.Op("MaxPool", y, ir.Ints("kernel_shape", 2, 2), ir.Ints("strides", 2, 2))
	y = b.Op("Flatten", b.Op("GlobalAveragePool", y))
	return b.Model(b.Op("Softmax", b.Op("Gemm", y, b.Weight(16, 8), b.Weight(16), ir.Int("transB", 1))))
}

func transformer() *ir.Model {
	b := irtest.New(17)
	x := b.Op("Gather", b.Weight(10, 32), b.Input("ids", tensor.Int64, 1, 3))
	normal := b.Op("LayerNormalization", x, b.Weight(32), b.Weight(32))
	query := b.Op("Add", b.Op("MatMul", normal, b.Weight(32, 32)), b.Weight(32))
	scores := b.Op("Softmax", b.Op("Mul", b.Op("MatMul", query, b.Op("Transpose", normal, ir.Ints("perm", 0, 2, 1))), number(0.2)))
	y := b.Op("Add", b.Op("MatMul", scores, normal), x)
	gate := b.Op("Add", b.Op("Erf", b.Op("Div", y, number(math.Sqrt2))), number(1))
	return b.Model(b.Op("MatMul", b.Op("Mul", b.Op("Mul", y, gate), number(0.5)), b.Weight(32, 16)))
}

func decoder() *ir.Model {
	b := irtest.New(14)
	x := b.Op("Add", b.Op("Mul", b.Input("x", tensor.Float32, 1, 8, 3, 3), b.Weight(8, 1, 1)), number(0.5))
	y := b.Op("HardSwish", b.Op("Conv", b.Op("Pad", x, tensor.Vector[int64](0, 0, 1, 1, 0, 0, 1, 1)), b.Weight(8, 8, 3, 3)))
	y = b.Op("Concat", x, b.Op("Mul", y, b.Op("Sigmoid", y)), ir.Int("axis", 1))
	y = b.Op("ConvTranspose", y, b.Weight(16, 4, 2, 2), b.Weight(4), ir.Ints("strides", 2, 2))
	y = b.Op("Resize", b.Op("LeakyRelu", y), nil, tensor.Vector[float32](1, 1, 2, 2))
	return b.Model(b.Op("Reshape", y, tensor.Vector[int64](1, -1)))
}

func branching() *ir.Model {
	b := irtest.New(21)
	shared := b.Weight(32, 32)
	x := b.Op("Relu", b.Op("Gemm", b.Input("x", tensor.Float32, 2, 32), shared, b.Weight(32), ir.Float("alpha", 2)))
	y := b.Op("If", b.Op("Greater", b.Op("ReduceMean", x, ir.Int("keepdims", 0)), number(0)),
		b.Subgraph("then_branch", func(b *irtest.Builder) []*ir.Value { return []*ir.Value{b.Op("MatMul", x, shared)} }),
		b.Subgraph("else_branch", func(b *irtest.Builder) []*ir.Value { return []*ir.Value{b.Op("Tanh", x)} }))
	trained := b.Op("DequantizeLinear", tensor.Cast(b.Random(20, 32, 8), tensor.Int8), number(0.01), tensor.Scalar[int8](0))
	zero := tensor.Scalar[uint8](128)
	y = b.Op("DequantizeLinear", b.Op("QuantizeLinear", y, number(0.1), zero), number(0.1), zero)
	return b.Model(b.Op("MatMul", y, trained), x)
}

// samplesFor returns two feeds for m.
func samplesFor(m *ir.Model) *dataset.Set {
	b, feeds := irtest.New(1), make([][]*tensor.Tensor, 2)
	for i := range feeds {
		for _, v := range m.Graph.Feeds() {
			var shape []int
			for _, d := range v.Type.Shape {
				shape = append(shape, d.Size)
			}
			feeds[i] = append(feeds[i], tensor.Cast(b.Random(2, shape...), v.Type.Elem))
		}
	}
	return dataset.FromTensors(feeds)
}
