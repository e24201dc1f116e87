package ops_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/kernels/kerneltest"
	"qtool/internal/ops"
	"qtool/internal/tensor"
)

// coreCase is one node, with the outputs that it gives or a part of the message with which it is refused.
type coreCase struct {
	op    string
	opset int
	args  []any
	want  any
}

func coreArgs(args ...any) []any { return args }

func coreOutputs(outputs ...*tensor.Tensor) []*tensor.Tensor { return outputs }

// coreOf returns a vector of any type.
func coreOf(t tensor.DType, values ...float64) *tensor.Tensor {
	return tensor.Cast(tensor.Vector(values...), t)
}

func coreFloats(values ...float64) *tensor.Tensor { return coreOf(tensor.Float32, values...) }

func coreInts(values ...int64) *tensor.Tensor { return tensor.Vector(values...) }

// coreRamp counts from 0.
func coreRamp(shape ...int) *tensor.Tensor {
	t := tensor.New(tensor.Float32, shape...)
	for i := range t.Len() {
		t.Floats()[i] = float32(i)
	}
	return t
}

func (c coreCase) evaluate(outputs int) ([]*tensor.Tensor, error) {
	n := irtest.New(c.opset).Node(c.op, outputs, c.args...)
	inputs := make([]*tensor.Tensor, len(n.Inputs()))
	for i, v := range n.Inputs() {
		if v != nil {
			inputs[i] = v.Const
		}
	}
	return ops.Evaluate(n, c.opset, inputs)
}

func (c coreCase) check(t *testing.T) {
	wanted, _ := c.want.([]*tensor.Tensor)
	if one, ok := c.want.(*tensor.Tensor); ok {
		wanted = coreOutputs(one)
	}
	got, err := c.evaluate(max(len(wanted), 1))
	if message, refused := c.want.(string); refused {
		if err == nil || !strings.Contains(err.Error(), message) {
			t.Errorf("%s%v gives %v and the error %v, want %q", c.op, c.args, got, err, message)
		}
		return
	}
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range wanted {
		same := slices.Equal(got[i].Bytes, want.Bytes) ||
			want.Type == tensor.Float32 && cmp.Equal(got[i].Floats(), want.Floats(), cmpopts.EquateApprox(1e-5, 1e-6), cmpopts.EquateNaNs())
		if got[i].Type != want.Type || !slices.Equal(got[i].Shape, want.Shape) || !same {
			t.Errorf("%s%v gives %s %v, want %s %v", c.op, c.args, got[i], got[i].Floats(), want, want.Floats())
		}
	}
}

func checkCoreCases(t *testing.T, cases []coreCase) {
	kerneltest.EachTier(t, func(t *testing.T) {
		for _, c := range cases {
			c.check(t)
		}
	})
}

func TestBinaryOperators(t *testing.T) {
	const big = 1<<53 + 1
	checkCoreCases(t, []coreCase{
		{"Sub", 7, coreArgs(coreFloats(10, 20).Reshaped(2, 1), coreFloats(1, 2, 3)), coreFloats(9, 8, 7, 19, 18, 17).Reshaped(2, 3)},
		{"Mul", 14, coreArgs(coreRamp(2, 2, 2), coreFloats(1, -1).Reshaped(2, 1)), coreFloats(0, 1, -2, -3, 4, 5, -6, -7).Reshaped(2, 2, 2)},
		{"Add", 14, coreArgs(coreRamp(0, 2), coreFloats(1, 2)), coreRamp(0, 2)},
		{"Add", 14, coreArgs(coreOf(tensor.Uint8, 200), coreOf(tensor.Uint8, 100)), coreOf(tensor.Uint8, 44)},
		{"Add", 14, coreArgs(coreInts(big), coreInts(2)), coreInts(big + 2)},
		{"Add", 14, coreArgs(coreOf(tensor.Float16, 2048), coreOf(tensor.Float16, 1)), coreOf(tensor.Float16, 2048)},
		{"Add", 14, coreArgs(coreOf(tensor.Float64, 1), coreOf(tensor.Float64, 0x1p-40)), coreOf(tensor.Float64, 1+0x1p-40)},
		{"Add", 14, coreArgs(coreFloats(1), coreInts(1)), "differ in type"},
		{"Div", 14, coreArgs(coreInts(-7, 7), coreInts(2)), coreInts(-3, 3)},
		{"Div", 14, coreArgs(coreInts(1), coreInts(0)), "division by zero"},
		{"Mod", 13, coreArgs(coreInts(-7, 7), coreInts(3, -3)), coreInts(2, -2)},
		{"Mod", 13, coreArgs(coreFloats(-7.5), coreFloats(3), ir.Int("fmod", 1)), coreFloats(-1.5)},
		{"Mod", 13, coreArgs(coreFloats(1), coreFloats(3)), "unsupported element type"},
		{"Pow", 15, coreArgs(coreInts(3, 2), coreInts(39, -1)), coreInts(4052555153018976267, 0)},
		{"Pow", 15, coreArgs(coreInts(9), coreFloats(0.5)), coreInts(3)},
		{"Pow", 15, coreArgs(coreFloats(-2, 3), coreInts(3)), coreFloats(-8, 27)},
		{"Equal", 13, coreArgs(coreInts(big, big-1), coreInts(big)), tensor.Vector(true, false)},
		{"LessOrEqual", 16, coreArgs(coreFloats(1, math.NaN()), coreFloats(1)), tensor.Vector(true, false)},
		{"Xor", 7, coreArgs(tensor.Vector(true, false), tensor.Vector(true)), tensor.Vector(false, true)},
		{"BitShift", 11, coreArgs(coreOf(tensor.Uint8, 129), coreOf(tensor.Uint8, 1), ir.String("direction", "LEFT")), coreOf(tensor.Uint8, 2)},
		{"Max", 13, coreArgs(coreFloats(1), coreFloats(2), coreFloats(0, math.NaN(), 3)), coreFloats(2, math.NaN(), 3)},
		{"Mean", 13, coreArgs(coreFloats(1), coreFloats(2), coreFloats(0, 6)), coreFloats(1, 3)},
		{"Where", 16, coreArgs(tensor.Of([]bool{true, false}, 2, 1), coreInts(1, 2), coreInts(9)), coreInts(1, 2, 9, 9).Reshaped(2, 2)},
	})
}

func TestUnaryOperators(t *testing.T) {
	checkCoreCases(t, []coreCase{
		{"Round", 11, coreArgs(coreFloats(0.5, 1.5, -2.5)), coreFloats(0, 2, -2)},
		{"Sign", 13, coreArgs(coreInts(-5, 0, 9)), coreInts(-1, 0, 1)},
		{"BitwiseNot", 18, coreArgs(coreOf(tensor.Uint16, 1)), coreOf(tensor.Uint16, 65534)},
		{"IsInf", 10, coreArgs(coreFloats(math.Inf(1), math.Inf(-1)), ir.Int("detect_positive", 0)), tensor.Vector(false, true)},
		{"Softplus", 1, coreArgs(coreFloats(1000, 0, -1000)), coreFloats(1000, math.Ln2, 0)},
		{"Celu", 12, coreArgs(coreFloats(1, -2), ir.Float("alpha", 2)), coreFloats(1, 2/math.E-2)},
		{"Relu", 14, coreArgs(coreOf(tensor.Int8, -3, 4)), coreOf(tensor.Int8, 0, 4)},
		{"Exp", 13, coreArgs(coreInts(1)), "unsupported element type int64"},
		{"Clip", 6, coreArgs(coreFloats(-2, 9), ir.Float("max", 6)), coreFloats(-2, 6)},
		{"Clip", 6, coreArgs(coreFloats(-2), coreFloats(0)), "must be attributes"},
		{"Clip", 13, coreArgs(coreInts(-2, 9), nil, coreInts(6)), coreInts(-2, 6)},
		{"Clip", 13, coreArgs(coreFloats(0, 9), coreFloats(5), coreFloats(1)), coreFloats(1, 1)},
		{"Cast", 21, coreArgs(coreFloats(-9, 7.9, 8), ir.Int("to", int(tensor.Int4))), coreOf(tensor.Int4, 7, 7, -8)},
		{"Cast", 19, coreArgs(coreFloats(1e6), ir.Int("to", int(tensor.Float8E4M3FN))), coreOf(tensor.Float8E4M3FN, 448)},
		{"CastLike", 19, coreArgs(coreFloats(1e6), coreOf(tensor.Float8E4M3FN), ir.Int("saturate", 0)), coreOf(tensor.Float8E4M3FN, math.NaN())},
		{"Cast", 13, coreArgs(coreFloats(1), ir.Int("to", int(tensor.String))), "unsupported element type string"},
		{"Dropout", 7, coreArgs(coreFloats(5)), coreOutputs(coreFloats(5), coreFloats(1))},
		{"Dropout", 13, coreArgs(coreFloats(5), nil, tensor.Scalar(true)), "training"},
	})
}

func TestShapeAndMovementOperators(t *testing.T) {
	axis := func(a int) ir.Attr { return ir.Int("axis", a) }
	checkCoreCases(t, []coreCase{
		{"Shape", 15, coreArgs(coreRamp(2, 3, 4), ir.Int("start", -2), ir.Int("end", 9)), coreInts(3, 4)},
		{"Range", 11, coreArgs(coreInts(10), coreInts(3), coreInts(-3)), coreInts(10, 7, 4)},
		{"ConstantOfShape", 9, coreArgs(coreInts(1, 3), ir.Attr{Name: "value", Value: coreInts(7)}), coreInts(7, 7, 7).Reshaped(1, 3)},
		{"Reshape", 13, coreArgs(coreRamp(2, 6), coreInts(0, -1, 2)), coreRamp(2, 3, 2)},
		{"Reshape", 14, coreArgs(coreRamp(3, 0), coreInts(0, 5), ir.Int("allowzero", 1)), coreRamp(0, 5)},
		{"Reshape", 14, coreArgs(coreRamp(2, 3), coreInts(4, -1)), "cannot reshape float32[2 3] to [4 -1]"},
		{"Flatten", 13, coreArgs(coreRamp(2, 3), axis(2)), coreRamp(6, 1)},
		{"Squeeze", 13, coreArgs(coreRamp(1, 2, 1)), coreRamp(2)},
		{"Squeeze", 11, coreArgs(coreRamp(1, 2, 1), ir.Ints("axes", -1)), coreRamp(1, 2)},
		{"Squeeze", 11, coreArgs(coreRamp(1, 2, 1), coreInts(0)), "must be an attribute"},
		{"Unsqueeze", 13, coreArgs(coreRamp(2), coreInts(-1, 0)), coreRamp(1, 2, 1)},
		{"Transpose", 13, coreArgs(coreRamp(2, 2), ir.Ints("perm", 0, 0)), "not a permutation"},
		{"Concat", 13, coreArgs(coreRamp(2, 1), coreRamp(0), coreRamp(2, 2), axis(-1)), coreFloats(0, 0, 1, 1, 2, 3).Reshaped(2, 3)},
		{"Concat", 13, coreArgs(coreRamp(2, 1), coreRamp(3, 1), axis(1)), "cannot join"},
		{"Split", 18, coreArgs(coreRamp(5), ir.Int("num_outputs", 2)), coreOutputs(coreFloats(0, 1, 2), coreFloats(3, 4))},
		{"Split", 11, coreArgs(coreRamp(3), ir.Ints("split", 0, 3)), coreOutputs(coreRamp(0), coreRamp(3))},
		{"Split", 13, coreArgs(coreRamp(3), coreInts(2)), "cannot split"},
		{"Slice", 9, coreArgs(coreRamp(5), ir.Ints("starts", -2), ir.Ints("ends", 99)), coreFloats(3, 4)},
		{"Slice", 13, coreArgs(coreRamp(5), coreInts(99), coreInts(math.MinInt64), nil, coreInts(-2)), coreFloats(4, 2, 0)},
		{"Slice", 13, coreArgs(coreRamp(5), coreInts(1), coreInts(math.MaxInt64), nil, coreInts(math.MaxInt64)), coreFloats(1)},
		{"Slice", 13, coreArgs(coreRamp(0), coreInts(0), coreInts(-9), nil, coreInts(-1)), coreRamp(0)},
		{"Gather", 13, coreArgs(coreRamp(2, 3), tensor.Scalar[int32](-1), axis(1)), coreFloats(2, 5)},
		{"Gather", 13, coreArgs(coreRamp(2, 3), coreInts(2)), "index 2 is out of range"},
		{"Expand", 13, coreArgs(coreRamp(2, 1), coreInts(1, 1, 2)), coreFloats(0, 0, 1, 1).Reshaped(1, 2, 2)},
		{"Tile", 13, coreArgs(coreRamp(2, 1), coreInts(2, 2)), coreFloats(0, 0, 1, 1, 0, 0, 1, 1).Reshaped(4, 2)},
		{"Trilu", 14, coreArgs(coreRamp(2, 3), coreInts(1), ir.Int("upper", 0)), coreFloats(0, 1, 0, 3, 4, 5).Reshaped(2, 3)},
	})
}

func TestEveryPermutationOfFourAxes(t *testing.T) {
	var cases []coreCase
	for code := range 4 * 4 * 4 * 4 {
		perm := []int{code & 3, code >> 2 & 3, code >> 4 & 3, code >> 6}
		if !slices.Equal(slices.Sorted(slices.Values(perm)), []int{0, 1, 2, 3}) {
			continue
		}
		sizes, strides := []int{2, 9, 3, 11}, []int{297, 33, 11, 1}
		want := coreRamp(sizes[perm[0]], sizes[perm[1]], sizes[perm[2]], sizes[perm[3]])
		for i := range want.Len() {
			from, rest := 0, i
			for _, axis := range slices.Backward(perm) {
				from, rest = from+rest%sizes[axis]*strides[axis], rest/sizes[axis]
			}
			want.Floats()[i] = float32(from)
		}
		for _, t := range []tensor.DType{tensor.Float32, tensor.Int16} {
			cases = append(cases, coreCase{"Transpose", 13, coreArgs(tensor.Cast(coreRamp(sizes...), t), ir.Ints("perm", perm...)), tensor.Cast(want, t)})
		}
	}
	checkCoreCases(t, cases)
}

func TestReductionsAndNormalisations(t *testing.T) {
	drop, e := ir.Int("keepdims", 0), math.E
	checkCoreCases(t, []coreCase{
		{"ReduceSum", 13, coreArgs(coreRamp(2, 2, 2), coreInts(0, -1)), coreFloats(10, 18).Reshaped(1, 2, 1)},
		{"ReduceMean", 17, coreArgs(coreRamp(2, 3), ir.Ints("axes", 0), drop), coreFloats(1.5, 2.5, 3.5)},
		{"ReduceProd", 18, coreArgs(coreInts(2, 3, 4), drop), tensor.Scalar[int64](24)},
		{"ReduceSumSquare", 18, coreArgs(coreFloats(2, 3), ir.Int("noop_with_empty_axes", 1)), coreFloats(4, 9)},
		{"ReduceL2", 18, coreArgs(coreOf(tensor.Int32, 3, -4)), coreOf(tensor.Int32, 5)},
		{"ReduceLogSumExp", 18, coreArgs(coreFloats(1000, 1000)), coreFloats(1000 + math.Ln2)},
		{"ReduceMax", 20, coreArgs(coreRamp(0)), coreFloats(math.Inf(-1))},
		{"ReduceMin", 20, coreArgs(coreOf(tensor.Int8)), coreOf(tensor.Int8, 127)},
		{"ReduceMin", 20, coreArgs(tensor.Vector(true, false)), tensor.Vector(false)},
		{"ArgMax", 13, coreArgs(coreFloats(5, 1, 5)), coreInts(0)},
		{"ArgMin", 13, coreArgs(coreInts(1, 5, 1), ir.Int("select_last_index", 1)), coreInts(2)},
		{"Softmax", 11, coreArgs(tensor.New(tensor.Float32, 1, 2, 2)), coreFloats(0.25, 0.25, 0.25, 0.25).Reshaped(1, 2, 2)},
		{"Softmax", 13, coreArgs(coreFloats(0, 7, 1, 7).Reshaped(2, 2), ir.Int("axis", 0)), coreFloats(1/(1+e), 0.5, e/(1+e), 0.5).Reshaped(2, 2)},
		{"Hardmax", 13, coreArgs(coreFloats(1, 3, 3)), coreFloats(0, 1, 0)},
		{"BatchNormalization", 9, coreArgs(coreRamp(1, 2, 2), coreFloats(1, 2), coreFloats(0, 10), coreFloats(0, 2), coreFloats(1, 16), ir.Float("epsilon", 0)),
			coreFloats(0, 1, 10, 10.5).Reshaped(1, 2, 2)},
		{"LayerNormalization", 17, coreArgs(coreFloats(0, 4), coreFloats(1, 2), coreFloats(10, 10), ir.Float("epsilon", 0)),
			coreOutputs(coreFloats(9, 12), coreFloats(2), coreFloats(0.5))},
		{"LayerNormalization", 17, coreArgs(coreRamp(2, 2), coreFloats(1, 2).Reshaped(2, 1), ir.Float("epsilon", 0)), coreFloats(-1, 1, -2, 2).Reshaped(2, 2)},
		{"RMSNormalization", 23, coreArgs(coreFloats(1, 7), coreFloats(5, 10), ir.Float("epsilon", 0)), coreFloats(1, 14)},
	})
}

func TestQuantizeAndDequantize(t *testing.T) {
	blocks := ir.Int("block_size", 2)
	checkCoreCases(t, []coreCase{
		{"QuantizeLinear", 10, coreArgs(coreFloats(1, 3, -9, 999), coreFloats(2)), coreOf(tensor.Uint8, 0, 2, 0, 255)},
		{"QuantizeLinear", 13, coreArgs(coreRamp(2, 2), coreFloats(1, 0.5), coreOf(tensor.Int8, 0, -10), ir.Int("axis", 0)), coreOf(tensor.Int8, 0, 1, -6, -4).Reshaped(2, 2)},
		{"QuantizeLinear", 21, coreArgs(coreRamp(2, 2), coreFloats(1, 1e-6), coreOf(tensor.Int16, -5, 0)), coreOf(tensor.Int16, -5, 32767, -3, 32767).Reshaped(2, 2)},
		{"QuantizeLinear", 21, coreArgs(coreFloats(1, -20, 6).Reshaped(1, 3), coreFloats(1, 2).Reshaped(1, 2), blocks, ir.Int("output_dtype", int(tensor.Int4))),
			coreOf(tensor.Int4, 1, -8, 3).Reshaped(1, 3)},
		{"QuantizeLinear", 19, coreArgs(coreFloats(3, 1e6), coreFloats(2), coreOf(tensor.Float8E4M3FN, 0)), coreOf(tensor.Float8E4M3FN, 1.5, 448)},
		{"QuantizeLinear", 13, coreArgs(coreRamp(2, 3), coreFloats(1, 2)), "the scale must have shape [3]"},
		{"DequantizeLinear", 13, coreArgs(coreOf(tensor.Int8, -128, 127), coreFloats(0.5), coreOf(tensor.Int8, -2)), coreFloats(-63, 64.5)},
		{"DequantizeLinear", 13, coreArgs(coreOf(tensor.Int32, 1<<20, -3), coreFloats(0.5, 2), ir.Int("axis", 0)), coreFloats(1<<19, -6)},
		{"DequantizeLinear", 21, coreArgs(coreOf(tensor.Uint4, 1, 2, 3, 4, 5, 6).Reshaped(3, 2), coreOf(tensor.Float16, 1, 10, 100, 0.5).Reshaped(2, 2), blocks, ir.Int("axis", 0)),
			coreOf(tensor.Float16, 1, 20, 3, 40, 500, 3).Reshaped(3, 2)},
		{"DequantizeLinear", 13, coreArgs(coreOf(tensor.Int8, 1), coreFloats(1), coreOf(tensor.Uint8, 0)), "differ in type"},
		{"DynamicQuantizeLinear", 11, coreArgs(coreFloats(-10, 1, 500)), coreOutputs(coreOf(tensor.Uint8, 0, 5, 255), tensor.Scalar[float32](2), tensor.Scalar[uint8](5))},
		{"DynamicQuantizeLinear", 11, coreArgs(coreFloats(0)), coreOutputs(coreOf(tensor.Uint8, 0), tensor.Scalar[float32](1), tensor.Scalar[uint8](0))},
	})
}
