package rewrite_test

import (
	"math"
	"testing"

	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/rewrite"
	"qtool/internal/tensor"
)

func mean(b *builder, x *value) *value { return b.Op("ReduceMean", x, ir.Ints("axes", -1)) }

func deviation(b *builder, d *value) *value {
	return b.Op("Sqrt", b.Op("Add", mean(b, b.Op("Pow", d, f32(2))), f32(1e-2)))
}

func layerNorm(b *builder, x *value) *value {
	d := b.Op("Sub", x, mean(b, x))
	return b.Op("Add", b.Op("Mul", b.Op("Div", d, deviation(b, d)), b.Weight(8)), b.Weight(8))
}

func rmsNorm(b *builder, x *value) *value {
	return b.Op("Mul", b.Weight(8), b.Op("Mul", x, b.Op("Div", f32(1), deviation(b, x))))
}

func erfGelu(divisor float32) func(b *builder, x *value) *value {
	return func(b *builder, x *value) *value {
		return b.Op("Mul", b.Op("Mul", x, b.Op("Add", b.Op("Erf", b.Op("Div", x, f32(divisor))), f32(1))), f32(0.5))
	}
}

func tanhGelu(b *builder, x *value) *value {
	inner := b.Op("Add", x, b.Op("Mul", b.Op("Pow", x, f32(3)), f32(0.044715)))
	return b.Op("Mul", b.Op("Mul", f32(0.5), x), b.Op("Add", f32(1), b.Op("Tanh", b.Op("Mul", inner, f32(0.7978846)))))
}

func TestFuseComposites(t *testing.T) {
	testShapes(t, 13, tokens, []shape{
		{"LayerNorm", "LayerNormalization", layerNorm},
		{"RMS norm", "RMSNormalization", rmsNorm},
		{"Gelu", "Gelu", erfGelu(math.Sqrt2)},
		{"Gelu by tanh", "Gelu", tanhGelu},
		{"another constant", "Div Erf Add Mul Mul", erfGelu(1.4)},
		{"a part read from outside", "Pow ReduceMean Add Sqrt Div Mul Add", func(b *builder, x *value) *value {
			s := deviation(b, x)
			return b.Op("Add", b.Op("Mul", b.Op("Div", x, s), b.Weight(8)), s)
		}},
	}, upgradeTo(23), rewrite.FuseComposites)
}

func TestCompositesThatTheOpsetCannotFuse(t *testing.T) {
	m := apply(t, toHalf(build(13, tokens, func(b *builder, x *value) *value {
		return rmsNorm(b, tanhGelu(b, linear(b, erfGelu(math.Sqrt2)(b, layerNorm(b, x)), 8, 8)))
	})), rewrite.FuseComposites)
	infer.Types(m)
	found := rewrite.Composites(m.Graph)
	for i, want := range []int{9, 5, 8, 7} {
		if len(found) != 4 || len(found[i]) != want {
			t.Fatalf("got %v", found)
		}
	}
}

func relu6Gate(b *builder, x *value) *value {
	return b.Op("Clip", b.Op("Add", x, f32(3)), f32(0), f32(6))
}

func hardSwish(b *builder, x *value) *value {
	return b.Op("Div", b.Op("Mul", x, relu6Gate(b, x)), tensor.Vector[float32](6))
}

func TestFuseActivations(t *testing.T) {
	testShapes(t, 13, image, []shape{{"before HardSwish exists", "HardSigmoid Mul", hardSwish}}, rewrite.FuseActivations)
	testShapes(t, 24, image, []shape{
		{"HardSwish", "HardSwish", hardSwish},
		{"gate first", "HardSwish", func(b *builder, x *value) *value { return b.Op("Mul", b.Op("Mul", relu6Gate(b, x), f32(1.0/6)), x) }},
		{"HardSigmoid", "HardSigmoid", func(b *builder, x *value) *value { return b.Op("Div", relu6Gate(b, x), f32(6)) }},
		{"another slope", "HardSigmoid Mul", func(b *builder, x *value) *value { return b.Op("Mul", x, b.Op("HardSigmoid", x)) }},
		{"another divisor", "Add Clip Div", func(b *builder, x *value) *value { return b.Op("Div", relu6Gate(b, x), f32(5)) }},
		{"Swish", "Sigmoid Mul", func(b *builder, x *value) *value { return b.Op("Swish", x) }},
	}, rewrite.FuseActivations)
}

func TestExpandHardSwish(t *testing.T) {
	testShapes(t, 14, image, []shape{
		{"after a layer", "Conv Add Clip Mul", func(b *builder, x *value) *value {
			return b.Op("Mul", b.Op("HardSwish", conv(b, x, 4, 4)), f32(0.3))
		}},
		{"before a layer", "Add Clip Mul Conv", func(b *builder, x *value) *value { return conv(b, b.Op("HardSwish", x), 4, 4, padded) }},
		{"beside a second reader", "Conv Add Clip Mul Mul Add", func(b *builder, x *value) *value {
			y := conv(b, x, 4, 4)
			return b.Op("Add", b.Op("Mul", b.Op("HardSigmoid", y), y), y)
		}},
		{"gate after a layer", "Conv Clip", func(b *builder, x *value) *value { return b.Op("HardSigmoid", conv(b, x, 4, 4)) }},
		{"gate alone", "Mul Add Clip", func(b *builder, x *value) *value { return b.Op("HardSigmoid", x) }},
	}, everywhere(rewrite.ExpandHardSwish))
}

func TestPoolMeans(t *testing.T) {
	mean := func(attrs ...any) func(b *builder, x *value) *value {
		return func(b *builder, x *value) *value { return b.Op("ReduceMean", append([]any{x}, attrs...)...) }
	}
	testShapes(t, 17, image, []shape{
		{"pixels", "GlobalAveragePool", mean(ir.Ints("axes", 2, 3))},
		{"from the end, dropped", "GlobalAveragePool Flatten", mean(ir.Ints("axes", -1, -2), ir.Int("keepdims", 0))},
		{"rows", "ReduceMean", mean(ir.Ints("axes", 2))},
		{"channels", "ReduceMean", mean(ir.Ints("axes", 1, 2))},
	}, rewrite.PoolMeans)
}
