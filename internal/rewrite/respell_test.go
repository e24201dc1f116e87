package rewrite_test

import (
	"testing"

	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/rewrite"
	"qtool/internal/tensor"
)

var fixedImage = []int{1, 2, 7, 7}

func inferred(c *rewrite.Context) error {
	infer.Types(c.Model)
	return nil
}

func only(op string, rest ...any) func(*builder, *value) *value {
	return func(b *builder, x *value) *value { return b.Op(op, append([]any{x}, rest...)...) }
}

func TestClampsInARowBecomeOne(t *testing.T) {
	clipThenRelu := func(lo, hi float32) func(*builder, *value) *value {
		return func(b *builder, x *value) *value { return b.Op("Relu", b.Op("Clip", x, f32(lo), f32(hi))) }
	}
	testShapes(t, 17, image, []shape{
		{"overlapping", "Clip", clipThenRelu(-1, 0.5)},
		{"disjoint", "Clip", clipThenRelu(-1, -0.5)},
		{"twice Relu", "Relu", func(b *builder, x *value) *value { return b.Op("Relu", b.Op("Relu", x)) }},
		{"a second reader", "Relu Clip Add", func(b *builder, x *value) *value {
			first := b.Op("Relu", x)
			return b.Op("Add", first, b.Op("Clip", first, f32(0), f32(0.5)))
		}},
	}, inferred, rewrite.MergeClamps)
}

func TestClipsComeToCoverZero(t *testing.T) {
	testShapes(t, 17, image, []shape{
		{"above", "Add Clip Add", only("Clip", f32(0.25), f32(0.5))},
		{"below", "Add Clip Add", only("Clip", f32(-0.5), f32(-0.25))},
		{"around", "Clip", only("Clip", f32(-0.5), f32(0.5))},
	}, inferred, rewrite.ShiftClips)
}

func TestOnlyMatricesGetAGemm(t *testing.T) {
	product := func(b *builder, x *value) *value { return b.Op("MatMul", x, b.Weight(8, 4)) }
	testShapes(t, 17, []int{3, 8}, []shape{{"rows", "Gemm", product}}, inferred, rewrite.MatMulAsGemm)
	testShapes(t, 17, tokens, []shape{{"tokens", "MatMul", product}}, inferred, rewrite.MatMulAsGemm)
}

func TestPickingBecomesGather(t *testing.T) {
	scales, asymmetric := tensor.Vector[float32](1, 1, 1.5, 2), ir.String("coordinate_transformation_mode", "asymmetric")
	roundingUp := only("Resize", nil, scales, asymmetric, ir.String("nearest_mode", "ceil"))
	testShapes(t, 19, fixedImage, []shape{
		{"rounding up", "Gather Gather", roundingUp},
		{"rounding down", "Resize", only("Resize", nil, scales, asymmetric, ir.String("nearest_mode", "floor"))},
		{"linear", "Resize", only("Resize", nil, scales, ir.String("mode", "linear"))},
		{"edge", "Gather", only("Pad", ints(0, 0, 0, 2, 0, 0, 0, 1), ir.String("mode", "edge"))},
		{"wrap", "Gather Gather", only("Pad", ints(0, 0, 1, 2, 0, 0, 3, 1), ir.String("mode", "wrap"))},
		{"zeros", "Pad", only("Pad", ints(0, 0, 0, 2, 0, 0, 0, 1))},
	}, inferred, rewrite.ResizeAsGather, rewrite.PadAsGather)
	testShapes(t, 19, image, []shape{{"a free batch", "Resize", roundingUp}}, inferred, rewrite.ResizeAsGather)
}

func TestPoolsLoseCeilModeAndCountedPadding(t *testing.T) {
	pool := func(size, stride int, attrs ...any) func(*builder, *value) *value {
		return only("AveragePool", append(attrs, ir.Ints("kernel_shape", size, size), ir.Ints("strides", stride, stride))...)
	}
	counted := ir.Int("count_include_pad", 1)
	for _, opset := range []int{17, 19} {
		testShapes(t, opset, fixedImage, []shape{
			{"rounding up", "AveragePool", pool(2, 2, ir.Int("ceil_mode", 1))},
			{"counted padding", "AveragePool Mul", pool(3, 1, padded, counted)},
			{"lopsided", "Conv", pool(3, 1, ir.Ints("pads", 1, 1, 0, 0), counted)},
			{"lopsided and uncounted", "Conv Mul", pool(3, 1, ir.Ints("pads", 1, 1, 0, 0))},
			{"after a Pad", "AveragePool Mul", func(b *builder, x *value) *value {
				return pool(3, 1)(b, b.Op("Pad", x, ints(0, 0, 1, 1, 0, 0, 1, 1)))
			}},
		}, inferred, rewrite.PadPools)
	}
}
