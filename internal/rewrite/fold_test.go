package rewrite_test

import (
	"slices"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/rewrite"
	"qtool/internal/tensor"
)

func TestFoldBatchNorm(t *testing.T) {
	testShapes(t, 13, image, []shape{
		{"grouped Conv", "Conv", func(b *builder, x *value) *value { return batchNorm(b, conv(b, x, 6, 2, ir.Int("group", 2)), 6) }},
		{"grouped ConvTranspose", "ConvTranspose", func(b *builder, x *value) *value {
			return batchNorm(b, b.Op("ConvTranspose", x, b.Weight(4, 2, 2, 2), ir.Int("group", 2)), 4)
		}},
		{"Gemm", "Flatten Gemm", func(b *builder, x *value) *value {
			return batchNorm(b, b.Op("Gemm", b.Op("Flatten", x), b.Weight(144, 5), b.Weight(1, 5), ir.Float("alpha", 2), ir.Float("beta", 0.5)), 5)
		}},
		{"MatMul", "Flatten MatMul Add", func(b *builder, x *value) *value {
			return batchNorm(b, b.Op("MatMul", b.Op("Flatten", x), b.Weight(144, 5)), 5)
		}},
		{"MatMul on another axis", "MatMul BatchNormalization", func(b *builder, x *value) *value {
			return batchNorm(b, b.Op("MatMul", x, b.Weight(6, 4)), 4)
		}},
		{"shared weights", "Conv Conv Add", func(b *builder, x *value) *value {
			w, bias := b.Weight(4, 4, 1, 1), b.Weight(4)
			return b.Op("Add", batchNorm(b, b.Op("Conv", x, w, bias), 4), b.Op("Conv", x, w, bias))
		}},
		{"second reader", "Conv BatchNormalization Add", func(b *builder, x *value) *value {
			y := conv(b, x, 4, 4)
			return b.Op("Add", batchNorm(b, y, 4), y)
		}},
		{"quantized weights", "DequantizeLinear Conv BatchNormalization", func(b *builder, x *value) *value {
			w := b.Op("DequantizeLinear", tensor.Cast(b.Random(30, 4, 4, 1, 1), tensor.Int8), f32(0.01))
			return batchNorm(b, b.Op("Conv", x, w), 4)
		}},
	}, rewrite.NormalizeGemm, rewrite.FoldBatchNorm)
}

func convAndNorm() *ir.Model {
	return build(13, image, func(b *builder, x *value) *value { return batchNorm(b, conv(b, x, 4, 4), 4) })
}

func TestFoldingRecordsSourcesAndRespectsKeep(t *testing.T) {
	want := []ir.Source{{Handle: 0, Name: "Conv", Op: "Conv"}, {Handle: 1, Name: "BatchNormalization", Op: "BatchNormalization"}}
	if got := apply(t, toHalf(convAndNorm()), rewrite.FoldBatchNorm).NodesByName()["Conv"].Sources; !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
	for _, op := range []string{"Conv", "BatchNormalization"} {
		wantOps(t, apply(t, convAndNorm(), keeping(op), rewrite.FoldBatchNorm, rewrite.FoldAffine), "Conv BatchNormalization")
	}
}

func TestFoldingStopsBeforeHalfFloatsOverflow(t *testing.T) {
	m := toHalf(build(13, tokens, func(b *builder, x *value) *value {
		return b.Op("Mul", b.Op("MatMul", b.Op("Tanh", b.Op("Mul", x, f32(1e-3))), b.Random(100, 8, 8)), f32(1000))
	}))
	wantOps(t, apply(t, m, rewrite.FoldAffine), "Mul Tanh MatMul Mul")
}

func TestFoldPadAndBias(t *testing.T) {
	padThenConv := func(args ...any) func(b *builder, x *value) *value {
		return func(b *builder, x *value) *value {
			return conv(b, b.Op("Pad", append([]any{x}, args...)...), 4, 4, padded)
		}
	}
	spatial := ints(0, 0, 1, 0, 0, 0, 2, 3)
	testShapes(t, 13, image, []shape{
		{"zeros", "Conv", padThenConv(spatial, f32(0))},
		{"ones", "Pad Conv", padThenConv(spatial, f32(1))},
		{"reflection", "Pad Conv", padThenConv(spatial, ir.String("mode", "reflect"))},
		{"batch", "Pad Conv", padThenConv(ints(1, 0, 0, 0, 0, 0, 0, 0))},
		{"bias", "Conv", func(b *builder, x *value) *value { return b.Op("Add", b.Weight(1, 4, 1, 1), conv(b, x, 4, 4)) }},
		{"bias along the width", "Conv Add", func(b *builder, x *value) *value { return b.Op("Add", conv(b, x, 4, 4), b.Weight(4)) }},
	}, rewrite.FoldPad, rewrite.FoldBias)
}

func TestNormalizeGemm(t *testing.T) {
	for _, c := range []struct{ bias, want []int }{{nil, []int{3}}, {[]int{1, 3}, []int{3}}, {[]int{3, 1}, []int{3, 1}}} {
		n := apply(t, build(13, []int{3, 8}, func(b *builder, x *value) *value {
			return b.Op("Gemm", x, b.Weight(3, 8), b.Weight(c.bias...), ir.Int("transB", 1), ir.Float("alpha", 2), ir.Float("beta", 0.5))
		}), rewrite.NormalizeGemm).NodesByName()["Gemm"]
		if len(n.Attrs) != 1 || !slices.Equal(n.Input(2).Const.Shape, c.want) {
			t.Errorf("bias %v: got %v and %v", c.bias, n.Attrs, n.Input(2).Const)
		}
	}
}

func TestFoldAffineAroundConvolutions(t *testing.T) {
	scaleAndShift := func(b *builder, x *value) *value { return b.Op("Add", b.Op("Mul", f32(-0.2), x), f32(0.7)) }
	testShapes(t, 13, image, []shape{
		{"after", "Conv", func(b *builder, x *value) *value {
			return b.Op("Div", b.Op("Sub", b.Weight(4, 1, 1), scaleAndShift(b, conv(b, x, 4, 4))), f32(3))
		}},
		{"before", "Conv", func(b *builder, x *value) *value {
			return conv(b, b.Op("Div", b.Op("Sub", x, b.Weight(4, 1, 1)), b.Weight(1, 4, 1, 1)), 6, 2, ir.Int("group", 2))
		}},
		{"before padding", "Add Conv", func(b *builder, x *value) *value { return conv(b, scaleAndShift(b, x), 4, 4, padded) }},
		{"before implied padding", "Add Conv", func(b *builder, x *value) *value {
			return conv(b, scaleAndShift(b, x), 4, 4, ir.String("auto_pad", "SAME_UPPER"))
		}},
		{"before squeeze and excitation", "Add GlobalAveragePool Conv Sigmoid Mul Conv", func(b *builder, x *value) *value {
			x = scaleAndShift(b, x)
			gate := b.Op("Sigmoid", b.Op("Conv", b.Op("GlobalAveragePool", x), b.Weight(4, 4, 1, 1)))
			return conv(b, b.Op("Mul", x, gate), 4, 4)
		}},
		{"squared", "Mul Mul Conv", func(b *builder, x *value) *value {
			x = b.Op("Mul", x, f32(3))
			return conv(b, b.Op("Mul", x, x), 4, 4)
		}},
		{"through Relu", "Conv Relu", func(b *builder, x *value) *value { return b.Op("Mul", b.Op("Relu", conv(b, x, 4, 4)), f32(2)) }},
		{"negative through Relu", "Conv Relu Mul", func(b *builder, x *value) *value {
			return b.Op("Mul", b.Op("Relu", conv(b, x, 4, 4)), f32(-2))
		}},
		{"alone", "Mul Add", func(b *builder, x *value) *value {
			return b.Op("Div", scaleAndShift(b, b.Op("Sub", x, b.Weight(6))), f32(4))
		}},
		{"two axes", "Mul Mul", func(b *builder, x *value) *value { return b.Op("Div", b.Op("Mul", x, b.Weight(6)), b.Weight(6, 1)) }},
		{"reciprocal", "Conv Div", func(b *builder, x *value) *value { return b.Op("Div", f32(2), b.Op("Conv", x, b.Weight(1, 4, 6, 6))) }},
	}, rewrite.FoldAffine)
}

func TestFoldAffineInTransformers(t *testing.T) {
	testShapes(t, 13, tokens, []shape{
		{"attention", "MatMul Add Reshape MatMul Add Reshape Transpose MatMul Softmax", func(b *builder, x *value) *value {
			heads := func() *value { return b.Op("Reshape", linear(b, x, 8, 8), ints(0, 5, 2, 4)) }
			scores := b.Op("MatMul", heads(), b.Op("Transpose", heads(), ir.Ints("perm", 0, 1, 3, 2)))
			return b.Op("Softmax", b.Op("Div", scores, f32(2)))
		}},
		{"shift before a biased layer", "MatMul Add", func(b *builder, x *value) *value { return linear(b, b.Op("Add", x, b.Weight(8)), 8, 3) }},
		{"factors around a shared weight", "Mul MatMul Mul MatMul Relu Mul", func(b *builder, x *value) *value {
			shared := b.Weight(8, 8)
			x = b.Op("Mul", b.Op("MatMul", b.Op("Mul", x, f32(2)), shared), b.Weight(8))
			return b.Op("Mul", b.Op("Relu", b.Op("MatMul", x, shared)), f32(3))
		}},
		{"normalisation stays whole", "ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul Add MatMul Add", func(b *builder, x *value) *value {
			return linear(b, layerNorm(b, x), 8, 3)
		}},
	}, rewrite.FoldAffine)
}
