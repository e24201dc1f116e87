package engine

import (
	"slices"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/kernels/kerneltest"
	"qtool/internal/ops"
	"qtool/internal/tensor"
)

// unfused plans m node by node.
func unfused(t testing.TB, m *ir.Model) *Plan {
	t.Helper()
	return compile(t, m, Options{Taps: slices.Collect(m.Values())})
}

func TestFusionsKeepTheResult(t *testing.T) {
	kerneltest.EachTier(t, func(t *testing.T) {
		for want, m := range map[string]*ir.Model{
			"Conv Conv MaxPool GlobalAveragePool Flatten Gemm":               residualModel(),
			"Transpose MatMul Softmax MatMul MatMul LayerNormalization Gelu": encoderModel(),
			"Affine HardSwish Swish":                                         gatedModel(),
			"FakeQuantize MatMul Sub":                                        quantizedModel(),
		} {
			plan := compile(t, m, Options{})
			if got := operators(plan); got != want {
				t.Errorf("the plan runs %q, want %q", got, want)
			}
			expect(t, results(t, plan, sampleFeed(m)...), results(t, unfused(t, m), sampleFeed(m)...)...)
		}
	})
}

func TestNoFusionHidesATapOrAnOutput(t *testing.T) {
	for _, build := range []func() *ir.Model{residualModel, encoderModel, gatedModel, quantizedModel} {
		m := build()
		all, feed := slices.Collect(m.Graph.Values()), sampleFeed(m)
		want := results(t, compile(t, m, Options{Outputs: all}), feed...)
		for i, v := range all {
			var tapped []*tensor.Tensor
			w := compile(t, m, Options{Taps: values(v)}).NewWorker()
			if _, err := w.Run(feed, func(_ int, t *tensor.Tensor) { tapped = append(tapped, t.Clone()) }); err != nil {
				t.Fatal(err)
			}
			expect(t, tapped, want[i])
			expect(t, results(t, compile(t, m, Options{Outputs: values(v, all[len(all)-1])}), feed...), want[i], want[len(all)-1])
		}
	}
}

func TestNearMissesKeepTheirMeaning(t *testing.T) {
	zero := tensor.Scalar[uint8](128)
	for name, build := range map[string]func(b *irtest.Builder, x *ir.Value) *ir.Value{
		"an addend that enlarges the product": func(b *irtest.Builder, x *ir.Value) *ir.Value {
			return b.Op("Relu", b.Op("Add", b.Op("MatMul", x, b.Weight(4, 4)), b.Weight(2, 3, 1)))
		},
		"an addition after the clamp": func(b *irtest.Builder, x *ir.Value) *ir.Value {
			return b.Op("Add", b.Op("Relu", b.Op("MatMul", x, b.Weight(4, 4))), x)
		},
		"two clamps": func(b *irtest.Builder, x *ir.Value) *ir.Value {
			return b.Op("Clip", b.Op("Relu", b.Op("MatMul", x, b.Weight(4, 4))), nil, number(0.5))
		},
		"a product added to itself": func(b *irtest.Builder, x *ir.Value) *ir.Value {
			product := b.Op("MatMul", x, b.Weight(4, 4))
			return b.Op("Add", product, product)
		},
		"float16": func(b *irtest.Builder, x *ir.Value) *ir.Value {
			half := b.Op("Cast", x, ir.Int("to", int(tensor.Float16)))
			return b.Op("Relu", b.Op("MatMul", half, tensor.Cast(b.Random(1, 4, 4), tensor.Float16)))
		},
		"a scale that adds an axis": func(b *irtest.Builder, x *ir.Value) *ir.Value {
			return b.Op("Add", b.Op("Mul", x, b.Weight(1, 1, 1)), number(1))
		},
		"a gate on something else": func(b *irtest.Builder, x *ir.Value) *ir.Value {
			return b.Op("Mul", x, b.Op("Sigmoid", b.Op("Neg", x)))
		},
		"Q and DQ that differ": func(b *irtest.Builder, x *ir.Value) *ir.Value {
			return b.Op("DequantizeLinear", b.Op("QuantizeLinear", x, number(0.1), zero), number(0.2), zero)
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := irtest.New(17)
			m := b.Model(build(b, b.Input("x", tensor.Float32, 3, 4)))
			expect(t, results(t, compile(t, m, Options{}), sampleFeed(m)...), results(t, unfused(t, m), sampleFeed(m)...)...)
		})
	}
}

func TestFoldingStopsAtItsBudget(t *testing.T) {
	setForTest(t, &ops.MaxTensorBytes, 1000)
	b := irtest.New(17)
	parts := []any{b.Input("x", tensor.Float32, 200)}
	for range 3 {
		parts = append(parts, b.Op("Expand", number(2), ints(200)))
	}
	plan := compile(t, b.Model(b.Op("ReduceMax", b.Op("Sum", parts...))), Options{})
	if got := operators(plan); got != "Expand Sum ReduceMax" {
		t.Errorf("the plan runs %q", got)
	}
	expect(t, results(t, plan, tensor.New(tensor.Float32, 200)), floats(6))
}
