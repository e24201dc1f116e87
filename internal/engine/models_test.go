package engine

import (
	"math"

	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/tensor"
)

// sampleModels have between them every fusion and every kind of control flow. Their inputs have fixed shapes.
var sampleModels = []func() *ir.Model{residualModel, encoderModel, gatedModel, quantizedModel, shapesModel, loopModel, scanModel, sequenceModel}

// sampleFeed returns values for m's inputs.
func sampleFeed(m *ir.Model) (feed []*tensor.Tensor) {
	b := irtest.New(1)
	for _, v := range m.Graph.Feeds() {
		var shape []int
		for _, d := range v.Type.Shape {
			shape = append(shape, d.Size)
		}
		feed = append(feed, tensor.Cast(b.Random(2, shape...), v.Type.Elem))
	}
	return feed
}

func residualModel() *ir.Model {
	b := irtest.New(13)
	x, pads := b.Input("x", tensor.Float32, 1, 8, 9, 9), ir.Ints("pads", 1, 1, 1, 1)
	y := b.Op("Clip", b.Op("Conv", x, b.Weight(8, 8, 3, 3), b.Weight(8), pads), number(0), number(6))
	y = b.Op("Relu", b.Op("Add", x, b.Op("Conv", y, b.Weight(8, 1, 3, 3), pads, ir.Int("group", 8))))
	y = b.Op("MaxPool", y, ir.Ints("kernel_shape", 2, 2), ir.Ints("strides", 2, 2))
	y = b.Op("Flatten", b.Op("GlobalAveragePool", y))
	return b.Model(b.Op("Relu", b.Op("Gemm", y, b.Weight(5, 8), b.Weight(5), ir.Int("transB", 1))))
}

func encoderModel() *ir.Model {
	b := irtest.New(11)
	x, last := b.Input("x", tensor.Float32, 2, 5, 24), ir.Ints("axes", -1)
	scores := b.Op("Softmax", b.Op("MatMul", x, b.Op("Transpose", x, ir.Ints("perm", 0, 2, 1))), ir.Int("axis", 2))
	y := b.Op("Add", b.Op("Add", b.Weight(24), b.Op("MatMul", b.Op("MatMul", scores, x), b.Weight(24, 24))), x)
	centred := b.Op("Sub", y, b.Op("ReduceMean", y, last))
	deviation := b.Op("Sqrt", b.Op("Add", b.Op("ReduceMean", b.Op("Pow", centred, number(2)), last), number(1e-5)))
	y = b.Op("Add", b.Op("Mul", b.Op("Div", centred, deviation), b.Weight(24)), b.Weight(24))
	gate := b.Op("Add", b.Op("Erf", b.Op("Div", y, number(math.Sqrt2))), number(1))
	return b.Model(b.Op("Mul", b.Op("Mul", y, gate), number(0.5)))
}

func gatedModel() *ir.Model {
	b := irtest.New(9)
	x := b.Op("Add", b.Op("Mul", floats(1.5), b.Input("x", tensor.Float32, 3, 7)), floats(0.25))
	gate := b.Op("Clip", b.Op("Add", x, floats(3)), ir.Float("min", 0), ir.Float("max", 6))
	y := b.Op("Div", b.Op("Mul", x, gate), floats(6))
	return b.Model(b.Op("Mul", y, b.Op("Sigmoid", y)))
}

func quantizedModel() *ir.Model {
	b := irtest.New(21)
	x, zero := b.Input("x", tensor.Float32, 3, 2), tensor.Scalar[uint16](30000)
	x = b.Op("DequantizeLinear", b.Op("QuantizeLinear", x, number(0.001), zero), number(0.001), zero)
	weights := b.Op("DequantizeLinear", tensor.Of([]int8{1, -2, 3, 4}, 2, 2), floats(0.5, 0.25))
	return b.Model(b.Op("Sub", b.Op("MatMul", x, weights), x))
}

func shapesModel() *ir.Model {
	b := irtest.New(18)
	x := b.Input("x", tensor.Float32, 4, 6)
	rows := b.Op("Gather", b.Op("Shape", x), tensor.Scalar[int64](0))
	steps := b.Op("Cast", b.Op("Range", tensor.Scalar[int64](0), rows, tensor.Scalar[int64](1)), ir.Int("to", int(tensor.Float32)))
	grid := b.Op("Expand", b.Op("Unsqueeze", steps, ints(1)), ints(4, 6))
	halves := b.Node("Split", 2, b.Op("Where", b.Op("Less", x, grid), x, b.Op("Trilu", grid)), ir.Int("axis", 1), ir.Int("num_outputs", 2))
	joined := b.Op("Concat", halves.Output(1), b.Op("Slice", halves.Output(0), ints(-1), ints(-9), ints(0), ints(-1)), ir.Int("axis", 0))
	y := b.Op("Tile", b.Op("Reshape", joined, ints(2, -1, 2)), ints(1, 2, 1))
	return b.Model(b.Op("ReduceSum", y, ints(0, 2)), b.Op("ArgMax", y, ir.Int("axis", 1)))
}

// loopModel doubles x three times, and adds the original on the second of them.
func loopModel() *ir.Model {
	b := irtest.New(16)
	x := b.Op("Neg", b.Input("x", tensor.Float32, 20))
	loop := b.Node("Loop", 2, tensor.Scalar[int64](3), nil, x, b.Subgraph("body", func(b *irtest.Builder) []*ir.Value {
		i, going, carried := b.Input("i", tensor.Int64), b.Input("going", tensor.Bool), b.Input("carried", tensor.Float32, 20)
		doubled := b.Op("Mul", carried, number(2))
		next := b.Op("If", b.Op("Equal", i, tensor.Scalar[int64](1)),
			b.Subgraph("then_branch", func(b *irtest.Builder) []*ir.Value { return values(b.Op("Add", doubled, x)) }),
			b.Subgraph("else_branch", func(*irtest.Builder) []*ir.Value { return values(doubled) }))
		return values(going, next, next)
	}))
	return b.Model(loop.Outputs()...)
}

// runningSum is the body of a Scan with one state, one scanned input and one scanned output.
func runningSum(b *irtest.Builder) []*ir.Value {
	sum := b.Op("Add", b.Input("sum", tensor.Float32, 2), b.Input("next", tensor.Float32, 2))
	sum.Type = ir.TypeOf(floats(0, 0))
	return values(sum, sum)
}

// scanModel sums the columns of x from the last to the first.
func scanModel() *ir.Model {
	b := irtest.New(16)
	return b.Model(b.Node("Scan", 2, floats(0, 0), b.Input("x", tensor.Float32, 2, 3), b.Subgraph("body", runningSum), ir.Int("num_scan_inputs", 1),
		ir.Ints("scan_input_axes", -1), ir.Ints("scan_input_directions", 1), ir.Ints("scan_output_axes", 1)).Outputs()...)
}

// sequenceModel scales the rows of x, drops the first and appends the last as it was.
func sequenceModel() *ir.Model {
	b := irtest.New(17)
	rows := b.Op("SplitToSequence", b.Op("Neg", b.Input("x", tensor.Float32, 3, 2)), ir.Int("keepdims", 0))
	scaled := b.Op("SequenceMap", rows, number(-10), b.Subgraph("body", func(b *irtest.Builder) []*ir.Value {
		return values(b.Op("Mul", b.Input("row", tensor.Float32, 2), b.Input("factor", tensor.Float32)))
	}))
	edited := b.Op("SequenceInsert", b.Op("SequenceErase", scaled, tensor.Scalar[int64](0)), b.Op("SequenceAt", rows, tensor.Scalar[int64](-1)))
	edited = b.Op("OptionalGetElement", b.Op("Optional", edited))
	return b.Model(b.Op("ConcatFromSequence", edited, ir.Int("axis", 0), ir.Int("new_axis", 1)), b.Op("SequenceLength", edited))
}
