package engine

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/kernels"
	"qtool/internal/ops"
	"qtool/internal/tensor"
)

// random and positive stand for an input of that shape whose gradient is checked.
type (
	random   []int
	positive []int
)

type ruleCase struct {
	op   string
	args []any
	// opset is 23 unless set, and outputs 1.
	opset, outputs int
}

func of(op string, args ...any) ruleCase { return ruleCase{op, args, 23, 1} }

func (c ruleCase) at(opset int) ruleCase {
	c.opset = opset
	return c
}

const microsoft = ir.MicrosoftDomain + "."

// fusedRuleCases are the operators that ONNX Runtime's optimizer and GenAI's builder write.
func fusedRuleCases() []ruleCase {
	x, fixed := random{2, 3, 4}, irtest.New(1)
	cos, sin, past := fixed.Random(1, 8, 1), fixed.Random(1, 8, 1), fixed.Random(1, 2, 1, 4, 2)
	positions, two := tensor.Of([]int64{0, 1, 2, 5, 6, 7}, 2, 3), ir.Int("num_heads", 2)
	group := func(q, k, v any, ends []int32, total int32, more ...any) ruleCase {
		args := []any{q, k, v, past, past, tensor.Vector(ends...), tensor.Scalar(total), cos, sin}
		return ruleCase{microsoft + "GroupQueryAttention", append(append(args, more...), two, ir.Int("kv_num_heads", 1)), 23, 3}
	}
	return []ruleCase{
		of(microsoft+"Gelu", x), of(microsoft+"BiasGelu", x, random{4}), of(microsoft+"FastGelu", x, random{4}), of(microsoft+"QuickGelu", x),
		of("SimplifiedLayerNormalization", x, random{4}),
		of(microsoft+"SkipLayerNormalization", x, random{3, 4}, fixed.Random(1, 4), fixed.Random(1, 4), random{4}),
		{microsoft + "SkipSimplifiedLayerNormalization", []any{x, x, fixed.Random(1, 4)}, 23, 4},
		of("RotaryEmbedding", x, cos, sin, positions, two), of(microsoft+"RotaryEmbedding", x, positions, cos, sin, two),
		of("Attention", random{2, 2, 3, 2}, random{2, 1, 3, 2}, random{2, 1, 3, 2}, nil, past, past, ir.Int("is_causal", 1)),
		of(microsoft+"MultiHeadAttention", x, random{2, 5, 4}, random{2, 5, 4}, fixed.Random(1, 12), tensor.Vector[int32](5, 3), random{1, 2, 3, 5}, two),
		group(random{2, 3, 8}, nil, nil, []int32{6, 4}, 7, ir.Int("do_rotary", 1)),
		group(x, random{2, 3, 2}, random{2, 3, 2}, []int32{2, 1}, 3, ir.Int("do_rotary", 1), ir.Int("smooth_softmax", 1)),
	}
}

func ruleCases() []ruleCase {
	x, image := random{2, 3, 4}, random{2, 4, 7, 6}
	two, kernel := ir.Ints("strides", 2, 2), ir.Ints("kernel_shape", 3, 2)
	padded, dilated := ir.Ints("pads", 1, 0, 2, 1), ir.Ints("dilations", 2, 1)
	cases := []ruleCase{
		of("Gelu", x, ir.String("approximate", "tanh")), of("Swish", x, ir.Float("alpha", 1.7)).at(24), of("Relu", random{3, 700}),
		of("Celu", x, ir.Float("alpha", 2)), of("HardSigmoid", x, ir.Float("alpha", 0.4)),
		of("Clip", x, number(-1), number(0.5)), of("Clip", x, nil, number(1)), of("Clip", x, ir.Float("min", -1)).at(6),
		of("Sqrt", positive{7}), of("Log", positive{7}), of("Reciprocal", positive{7}),
		of("Div", x, positive{3, 1}), of("Div", random{4}, positive{2, 3, 4}),
		of("Pow", x, number(2)), of("Pow", x, number(3)), of("Pow", positive{3, 1}, floats(0.5, -1, 2)),
		of("Sum", x, random{4}, x), of("Mean", x, random{4}, x), of("PRelu", x, random{3, 1}),
		of("Where", tensor.Of([]bool{true, false, true}, 3, 1), x, random{4}),
		of("Expand", random{3, 1}, ints(2, 1, 4)),

		of("Conv", image, random{5, 4, 3, 3}, random{5}, padded), of("Conv", image, random{5, 4, 1, 1}),
		of("Conv", image, random{6, 2, 3, 2}, two, padded, dilated, ir.Int("group", 2)),
		of("Conv", image, random{6, 2, 3, 2}, dilated, ir.Int("group", 2)),
		of("Conv", image, random{4, 1, 3, 3}, random{4}, two, padded, ir.Int("group", 4)),
		of("Conv", image, random{4, 1, 3, 2}, dilated, padded, ir.Int("group", 4)),
		of("Conv", image, random{8, 1, 3, 3}, ir.Int("group", 4), ir.String("auto_pad", "SAME_UPPER")),
		of("Conv", image, random{3, 4, 1, 1}, two), of("Conv", image, random{3, 4, 1, 2}, ir.Ints("pads", 2, 3, 1, 2)),
		of("Conv", random{1, 2, 11}, random{3, 2, 4}, ir.Ints("strides", 3)),
		of("Conv", random{1, 2, 4, 5, 3}, random{3, 2, 2, 3, 2}, ir.Ints("strides", 1, 2, 1)),
		of("Conv", random{1, 2, 4, 5, 3}, random{2, 1, 2, 3, 2}, ir.Ints("strides", 2, 2, 1), ir.Int("group", 2)),
		// This one is large enough for Winograd's method, and for several blocks of patches.
		of("Conv", random{1, 32, 24, 24}, random{24, 32, 3, 3}, ir.Ints("pads", 1, 1, 1, 1)),
		of("ConvTranspose", image, random{4, 3, 3, 2}, random{3}, two, padded, ir.Ints("output_padding", 1, 0)),
		of("ConvTranspose", image, random{4, 1, 2, 2}, two, ir.Int("group", 4)),
		of("ConvTranspose", image, random{4, 3, 2, 2}, dilated, ir.Int("group", 2)),
		of("MaxPool", image, kernel, two, ir.Ints("pads", 1, 0, 1, 1), ir.Int("ceil_mode", 1)),
		of("AveragePool", image, kernel, two, ir.Ints("pads", 1, 0, 1, 1), ir.Int("ceil_mode", 1)),
		of("AveragePool", image, kernel, ir.Ints("pads", 1, 0, 1, 1), ir.Int("count_include_pad", 1)),

		of("MatMul", x, random{4, 5}), of("MatMul", random{2, 1, 3, 4}, random{3, 4, 2}), of("MatMul", x, random{2, 4, 3}),
		of("MatMul", random{4}, random{2, 4, 3}), of("MatMul", x, random{4}),
		of("Gemm", random{3, 4}, random{5, 4}, random{5}, ir.Int("transB", 1), ir.Float("alpha", 0.5), ir.Float("beta", 2)),
		of("Gemm", random{4, 3}, random{4, 5}, random{3, 1}, ir.Int("transA", 1)),
		of("Gemm", random{4, 3}, random{5, 4}, ir.Int("transA", 1), ir.Int("transB", 1)),
		of("Einsum", x, random{2, 5, 4}, ir.String("equation", "bik,bjk->bij")),
		of("Einsum", random{2, 1, 3, 4}, random{2, 4, 2}, ir.String("equation", "...ik,...kj")),

		of("Attention", random{2, 4, 3, 2}, random{2, 2, 5, 2}, random{2, 2, 5, 3}, ir.Int("is_causal", 1), ir.Float("scale", 0.3)),
		of("Attention", x, x, x, random{3, 3}, ir.Int("q_num_heads", 2), ir.Int("kv_num_heads", 2)),

		of("Softmax", x, ir.Int("axis", 1)), of("Softmax", x).at(11), of("LogSoftmax", x, ir.Int("axis", 0)),
		of("LayerNormalization", x, random{4}, random{4}), of("LayerNormalization", x, random{3, 1}, ir.Int("axis", 1)),
		of("RMSNormalization", x, random{4}), of("InstanceNormalization", image, random{4}, random{4}),
		of("GroupNormalization", image, random{4}, random{4}, ir.Int("num_groups", 2)),
		of("GroupNormalization", image, random{2}, random{2}, ir.Int("num_groups", 2)).at(18),
		of("BatchNormalization", x, random{3}, random{3}, floats(1, 0, -2), floats(0.5, 2, 1)),
		of("ReduceSum", x, ints(0, -1), ir.Int("keepdims", 0)), of("ReduceMean", x, ir.Ints("axes", 1)).at(13),

		of("Reshape", x, ints(4, -1)), of("Squeeze", random{2, 1}), of("Unsqueeze", x, ints(1)),
		of("Cast", x, ir.Int("to", int(tensor.Float64))), of("CastLike", x, random{1}),
		of("Transpose", x, ir.Ints("perm", 1, 2, 0)), of("Transpose", random{1, 5}),
		of("Concat", x, random{2, 1, 4}, x, ir.Int("axis", -2)), {"Split", []any{x, ints(1, 3), ir.Int("axis", 2)}, 23, 2},
		of("Slice", x, ints(-1, 1), ints(0, 3), ints(2, 1), ints(-2, 1)),
		of("Gather", x, tensor.Of([]int64{0, -1, 2, 0}, 2, 2), ir.Int("axis", 1)),
		of("GatherElements", random{2, 2}, tensor.Of([]int64{0, 0, 1, 0}, 2, 2), ir.Int("axis", 1)),
		of("GatherND", x, tensor.Of([]int64{0, 2, 1, 1}, 2, 2)),
		of("ScatterND", x, tensor.Of([]int64{0, 2}, 1, 2), random{1, 4}), of("ScatterElements", random{5}, ints(3, 0), random{2}),
		of("Pad", x, ints(0, 1, 2, 1, 0, -1), number(3)), of("Pad", x, ints(0, 1, 2, 0, 2, 1), ir.String("mode", "reflect")),
		of("Pad", x, ir.Ints("pads", 0, 1, 2, 1, 0, 0), ir.Float("value", 2)).at(10), of("CenterCropPad", x, ints(2, 5, 2)),
		of("Tile", x, ints(1, 2, 2)), of("Compress", x, tensor.Vector(true, false, true), ir.Int("axis", 1)),
		of("DepthToSpace", image, ir.Int("blocksize", 2)), of("SpaceToDepth", random{1, 2, 4, 2}, ir.Int("blocksize", 2)),
		of("ReverseSequence", x, ints(2, 1, 2)),
		of("Resize", image, nil, floats(1, 1, 2, 0.5)), of("Resize", image, nil, nil, ints(2, 4, 5, 9), ir.String("mode", "linear")),
		of("Resize", image, nil, floats(1, 1, 1.5, 1), ir.String("mode", "cubic")), of("Upsample", image, floats(1, 1, 2, 2)).at(9),
	}
	for _, op := range []string{"Sigmoid", "Tanh", "Exp", "HardSwish", "Gelu", "LeakyRelu", "Abs", "Softplus", "Erf", "Mish",
		"Softsign", "Sin", "Cos", "Atan", "Elu", "Selu", "ThresholdedRelu", "Neg", "Identity", "Dropout", "Flatten", "Transpose", "Trilu",
		"Softmax", "LogSoftmax", "LpNormalization", "GlobalAveragePool", "GlobalMaxPool", "ReduceMean"} {
		cases = append(cases, of(op, x))
	}
	for _, op := range []string{"Add", "Sub", "Mul", "Max", "Min"} {
		cases = append(cases, of(op, x, x), of(op, random{3, 1}, random{2, 1, 4}))
	}
	for _, op := range []string{"ReduceMax", "ReduceMin", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSumExp"} {
		cases = append(cases, of(op, x, ints(1)))
	}
	return append(cases, fusedRuleCases()...)
}

// build makes the checked inputs constants, so that they can be both packed and fed.
func (c ruleCase) build() (*ir.Model, []*ir.Value) {
	b, args := irtest.New(c.opset), slices.Clone(c.args)
	var checked []*ir.Value
	for i, arg := range args {
		var t *tensor.Tensor
		switch shape := arg.(type) {
		case random:
			t = b.Random(2, shape...)
		case positive:
			t = b.Random(0.4, shape...)
			kernels.Exp(t.Floats(), t.Floats())
		default:
			continue
		}
		checked = append(checked, b.Const(t))
		args[i] = checked[len(checked)-1]
	}
	op, isMicrosoft := strings.CutPrefix(c.op, microsoft)
	n := b.Node(op, c.outputs, args...)
	if isMicrosoft {
		n.Domain = ir.MicrosoftDomain
	}
	if strings.HasPrefix(op, "Skip") {
		// The mean and the deviation are for training.
		return b.Model(slices.Compact([]*ir.Value{n.Output(0), n.Output(c.outputs - 1)})...), checked
	}
	if op == "GroupQueryAttention" {
		return b.Model(n.Output(0)), checked
	}
	return b.Model(n.Outputs()...), checked
}

func TestRulesAgreeWithFiniteDifferences(t *testing.T) {
	// These have tests of their own: finite differences cannot see a straight-through estimate, and no model has a fused operator.
	covered := []string{"QuantizeLinear", "DequantizeLinear", "com.microsoft.QuantizeLinear", "com.microsoft.DequantizeLinear",
		ops.FusedDomain + ".FakeQuantize", ops.FusedDomain + ".Affine"}
	for i, c := range ruleCases() {
		covered = append(covered, c.op)
		t.Run(fmt.Sprint(c.op, i), func(t *testing.T) {
			m, checked := c.build()
			expectFiniteDifferences(t, m, checked)
		})
	}
	for _, op := range ops.OperatorsWithRules() {
		if !slices.Contains(covered, op) {
			t.Errorf("the rule of %s has no case", op)
		}
	}
}

// expectFiniteDifferences checks the gradients of constants, both when they are compiled in and when they are fed.
func expectFiniteDifferences(t *testing.T, m *ir.Model, constants []*ir.Value) {
	t.Helper()
	var feed, seeds []*tensor.Tensor
	var points []Point
	for _, v := range constants {
		feed, points = append(feed, v.Const.Clone()), append(points, Point{Value: v})
	}
	plan, draw := compile(t, m, Options{Inputs: constants}), irtest.New(1)
	draw.Random(1, 1001)
	for _, y := range results(t, plan, feed...) {
		seeds = append(seeds, draw.Random(1, y.Shape...))
	}
	fixed := gradientsOf(t, m, GradientOptions{Points: points}, nil, seeds)
	fed := gradientsOf(t, m, GradientOptions{Points: points, Inputs: constants}, feed, seeds)
	w := plan.NewWorker()
	loss := func() (sum float64) {
		outputs, err := w.Run(feed, nil)
		if err != nil {
			t.Fatal(err)
		}
		for i, y := range outputs {
			for k, v := range y.Floats() {
				sum += float64(v) * float64(seeds[i].Floats()[k])
			}
		}
		return sum
	}
	for i, input := range feed {
		if fixed[i] == nil || fed[i] == nil || !slices.Equal(fixed[i].Shape, input.Shape) {
			t.Fatalf("input %d, %s, has the gradients %v and %v", i, input, fixed[i], fed[i])
		}
		x, size := input.Floats(), math.Sqrt(float64(kernels.Dot(fed[i].Floats(), fed[i].Floats()))/float64(input.Len()))
		// A large input has an odd stride of its elements checked, and a step that rounding does not drown.
		stride, step := len(x)/300|1, float32(1)/256
		if stride > 9 {
			stride, step = len(x)/20|1, 0.25
		}
		for k := 0; k < len(x); k += stride {
			at := x[k]
			middle := loss()
			x[k] = at + step
			above := (loss() - middle) / float64(step)
			x[k] = at - step
			below := (middle - loss()) / float64(step)
			x[k] = at
			// Near a kink the two sides differ, and the gradient lies between them.
			lo, hi := min(above, below)-0.005*size-1e-4, max(above, below)+0.005*size+1e-4
			for _, got := range []float32{fixed[i].Floats()[k], fed[i].Floats()[k]} {
				if !(float64(got) >= lo && float64(got) <= hi) {
					t.Fatalf("element %d of input %d has the gradient %v, want %v to %v", k, i, got, below, above)
				}
			}
		}
	}
}
