package kernels_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"qtool/internal/kernels"
	"qtool/internal/kernels/kerneltest"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

func noiseValues(seed uint64, n int) []float32 {
	r, values := rand.New(rand.NewPCG(seed, 0)), make([]float32, n)
	for i := range values {
		values[i] = float32(r.NormFloat64())
	}
	return values
}

func TestDifferences(t *testing.T) {
	kerneltest.EachTier(t, func(t *testing.T) {
		for _, n := range []int{0, 1, 15, 16, 33, 2048, 5000} {
			a, b := kerneltest.Guarded(t, noiseValues(1, n)), kerneltest.Guarded(t, noiseValues(2, n))
			var got, want kernels.Differences
			got.Compare(a, b)
			for i := range a {
				x, e := float64(a[i]), float64(a[i])-float64(b[i])
				want.Add(kernels.Differences{Signal: x * x, Noise: e * e, Dot: x * e, Largest: math.Abs(e), Count: 1})
			}
			if diff := cmp.Diff(want, got, cmpopts.EquateApprox(1e-5, 0)); diff != "" {
				t.Errorf("%d elements: %s", n, diff)
			}
		}
	})
}

func TestDifferencesOfHugeAndBrokenValues(t *testing.T) {
	kerneltest.EachTier(t, func(t *testing.T) {
		nan, inf := float32(math.NaN()), float32(math.Inf(-1))
		a, b := make([]float32, 64), make([]float32, 64)
		copy(a, []float32{0x1p100, nan, inf, 1, inf, 3})
		copy(b, []float32{0x1p100, nan, inf, nan, 0, 1})
		var got kernels.Differences
		got.Compare(a, b)
		if want := (kernels.Differences{Signal: 0x1p200, Noise: 4, Dot: 6, Largest: 2, Count: 60, Broken: 2}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}

func TestRoundTripIsQuantizeThenDequantize(t *testing.T) {
	scheme, p := quant.NewFormat(tensor.Uint4, false), quant.Params{Scale: 0.125, Zero: 4}
	lo, hi := scheme.Range(p)
	grid := kernels.Grid{Step: p.Scale, Lo: lo, Hi: hi, Floor: -1, Ceiling: 2}
	kerneltest.EachTier(t, func(t *testing.T) {
		for _, n := range []int{3, 16, 1001} {
			src := kerneltest.Guarded(t, noiseValues(3, n))
			src[0], src[1] = 0.0625, 0.1875 // ties
			bounded, rounded := kerneltest.Guarded(t, make([]float32, n)), kerneltest.Guarded(t, make([]float32, n))
			var got, want kernels.Losses
			got.RoundTrip(bounded, rounded, src, grid)
			for i, v := range src {
				x := min(max(v, -1), 2)
				q, inside := p.Value(scheme.Quantize(x, p)), min(max(x, lo), hi)
				if bounded[i] != x || rounded[i] != q {
					t.Fatalf("%v gives %v and %v, want %v and %v", v, bounded[i], rounded[i], x, q)
				}
				cut, moved := float64(x-inside), float64(q-inside)
				want.Add(kernels.Losses{Signal: float64(x * x), Clipping: cut * cut, Rounding: moved * moved, Min: x, Max: x})
			}
			if diff := cmp.Diff(want, got, cmpopts.EquateApprox(1e-5, 0)); diff != "" {
				t.Errorf("%d elements: %s", n, diff)
			}
		}
	})
}
