package engine

import (
	"strings"
	"testing"

	"golang.org/x/sys/cpu"

	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/kernels"
	"qtool/internal/kernels/kerneltest"
	"qtool/internal/tensor"
)

func dequantizedWeights(b *irtest.Builder, axis int, shape ...int) *ir.Value {
	weights, scales := b.Random(20, shape...), b.Random(0.002, shape[axis])
	kernels.Clamp(weights.Floats(), weights.Floats(), -64, 64)
	return b.Op("DequantizeLinear", tensor.Cast(weights, tensor.Int8), scales, ir.Int("axis", axis))
}

func TestIntegerProductsKeepTheResult(t *testing.T) {
	for name, test := range map[string]struct {
		integer bool
		shape   []int
		build   func(b *irtest.Builder, x *ir.Value) *ir.Value
	}{
		"a convolution with an epilogue": {true, []int{2, 8, 5, 5}, func(b *irtest.Builder, x *ir.Value) *ir.Value {
			bias := b.Op("DequantizeLinear", tensor.Cast(b.Random(90, 8), tensor.Int32), number(0.01))
			return b.Op("Relu", b.Op("Add", b.Op("Conv", x, dequantizedWeights(b, 0, 8, 8, 3, 3), bias, ir.Ints("pads", 1, 1, 1, 1)), x))
		}},
		"a batch of rows": {true, []int{2, 3, 9}, func(b *irtest.Builder, x *ir.Value) *ir.Value {
			return b.Op("Add", b.Op("MatMul", x, dequantizedWeights(b, 1, 9, 5)), b.Weight(5))
		}},
		"transposes and alpha": {true, []int{8, 3}, func(b *irtest.Builder, x *ir.Value) *ir.Value {
			return b.Op("Gemm", x, dequantizedWeights(b, 0, 5, 8), b.Weight(3, 1), ir.Int("transA", 1), ir.Int("transB", 1), ir.Float("alpha", 2))
		}},
		"beta": {false, []int{3, 8}, func(b *irtest.Builder, x *ir.Value) *ir.Value {
			return b.Op("Gemm", x, dequantizedWeights(b, 1, 8, 5), b.Weight(5), ir.Float("beta", 0.5))
		}},
		"scales along the sum": {false, []int{3, 8}, func(b *irtest.Builder, x *ir.Value) *ir.Value {
			return b.Op("MatMul", x, dequantizedWeights(b, 0, 8, 8))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			b, zero := irtest.New(13), tensor.Scalar[uint8](101)
			x := b.Op("QuantizeLinear", b.Input("x", tensor.Float32, test.shape...), number(0.03), zero)
			m := b.Model(test.build(b, b.Op("DequantizeLinear", x, number(0.03), zero)))
			restore := kernels.Use(kernels.Go)
			want := results(t, compile(t, m, Options{}), sampleFeed(m)...)
			restore()
			kerneltest.EachTier(t, func(t *testing.T) {
				plan := compile(t, m, Options{})
				if got := operators(plan); strings.Contains(got, "Integer") != (test.integer && (kernels.Active() >= kernels.AVX2 || kernels.Active() == kernels.NEON && cpu.ARM64.HasASIMDDP)) {
					t.Errorf("the plan runs %q", got)
				}
				expect(t, results(t, plan, sampleFeed(m)...), want...)
			})
		})
	}
}
