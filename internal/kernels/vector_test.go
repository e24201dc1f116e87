package kernels_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"qtool/internal/kernels"
	"qtool/internal/kernels/kerneltest"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// vectorLengths reach every loop and tail of both vector widths.
var vectorLengths = []int{0, 1, 7, 8, 9, 16, 31, 64, 65, 149}

var vectorNaN, vectorInf = float32(math.NaN()), float32(math.Inf(1))

func normalVector(t *testing.T, n int, deviation float64) []float32 {
	r := rand.New(rand.NewPCG(uint64(n), math.Float64bits(deviation)))
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(r.NormFloat64() * deviation)
	}
	return kerneltest.Guarded(t, values)
}

// within allows an error of relative times the wanted value, plus absolute.
func within(got float32, want, relative, absolute float64) bool {
	if math.IsNaN(want) {
		return got != got
	}
	return got == float32(want) || math.Abs(float64(got)-want) <= relative*math.Abs(want)+absolute && !math.IsInf(want, 0)
}

func TestArithmeticIsExact(t *testing.T) {
	cases := map[string]struct {
		run  func(dst, a, b []float32)
		want func(a, b float32) float32
	}{
		"Add":   {kernels.Add, func(a, b float32) float32 { return a + b }},
		"Sub":   {kernels.Sub, func(a, b float32) float32 { return a - b }},
		"Mul":   {kernels.Mul, func(a, b float32) float32 { return a * b }},
		"Div":   {kernels.Div, func(a, b float32) float32 { return a / b }},
		"PRelu": {kernels.PRelu, func(a, b float32) float32 { return max(a, 0) + min(a, 0)*b }},
	}
	kerneltest.EachTier(t, func(t *testing.T) {
		for name, c := range cases {
			for _, n := range vectorLengths {
				for _, lengths := range [][2]int{{n, n}, {n, 1}, {1, n}, {1, 1}} {
					dst, a, b := normalVector(t, n, 1), normalVector(t, lengths[0], 2), normalVector(t, lengths[1], 3)
					c.run(dst, a, b)
					for i, got := range dst {
						if want := c.want(a[i%len(a)], b[i%len(b)]); got != want {
							t.Fatalf("%s of lengths %v: element %d is %v, want %v", name, lengths, i, got, want)
						}
					}
				}
			}
		}
	})
}

func TestFunctionsAreAccurate(t *testing.T) {
	sigmoid := func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }
	cases := map[string]struct {
		run      func(dst, src []float32)
		want     func(x float64) float64
		absolute float64
	}{
		"Sqrt":      {kernels.Sqrt, math.Sqrt, 0},
		"Exp":       {kernels.Exp, math.Exp, 2e-38},
		"Erf":       {kernels.Erf, math.Erf, 0},
		"Tanh":      {kernels.Tanh, math.Tanh, 0},
		"Sigmoid":   {kernels.Sigmoid, sigmoid, 1e-26},
		"Gelu":      {kernels.Gelu, func(x float64) float64 { return x / 2 * math.Erfc(-x/math.Sqrt2) }, 2e-7},
		"GeluTanh":  {kernels.GeluTanh, func(x float64) float64 { return x / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x))) }, 1e-7},
		"HardSwish": {kernels.HardSwish, func(x float64) float64 { return x * min(max(x+3, 0), 6) / 6 }, 2e-7},
		"Swish":     {func(d, s []float32) { kernels.Swish(d, s, 2) }, func(x float64) float64 { return x * sigmoid(2*x) }, 1e-24},
		"Clamp":     {func(d, s []float32) { kernels.Clamp(d, s, -1, 6) }, func(x float64) float64 { return min(max(x, -1), 6) }, 0},
		"Affine":    {func(d, s []float32) { kernels.Affine(d, s, 0.5, 1) }, func(x float64) float64 { return x/2 + 1 }, 0},
		"HardSigmoid": {func(d, s []float32) { kernels.HardSigmoid(d, s, 0.25, 0.5) },
			func(x float64) float64 { return min(max(x/4+0.5, 0), 1) }, 0},
	}
	kerneltest.EachTier(t, func(t *testing.T) {
		inputs := [][]float32{
			{0, vectorNaN, vectorInf, -vectorInf, 88.7, 88.8, -87, -88, -104, 1e30, -1e30, 1e-30},
			normalVector(t, 2000, 1e-3), normalVector(t, 2000, 2), normalVector(t, 2000, 40),
		}
		for _, n := range vectorLengths {
			inputs = append(inputs, normalVector(t, n, 1))
		}
		for name, c := range cases {
			for _, src := range inputs {
				dst := kerneltest.Guarded(t, src)
				c.run(dst, dst)
				for i, x := range src {
					if want := c.want(float64(x)); !within(dst[i], want, 4e-7, c.absolute) {
						t.Fatalf("%s(%v) = %v, want %v", name, x, dst[i], want)
					}
				}
			}
		}
	})
}

func TestRowStatistics(t *testing.T) {
	kerneltest.EachTier(t, func(t *testing.T) {
		for _, n := range append(vectorLengths[1:], 50_000) {
			// All are positive, so that a zero from beyond the end would show.
			row, sum := normalVector(t, n, 1), 0.0
			for i := range row {
				row[i] += 10
				sum += float64(row[i])
			}
			if got := kernels.Sum(row); !within(got, sum, 1e-6, 0) {
				t.Errorf("the sum of %d is %v, want %v", n, got, sum)
			}
			if lo, hi := kernels.Least(row), kernels.Greatest(row); lo != slices.Min(row) || hi != slices.Max(row) {
				t.Errorf("the extremes of %d are %v and %v", n, lo, hi)
			}
		}
		if row := []float32{vectorNaN, -3, -2, vectorNaN}; kernels.Least(row) != -3 || kernels.Greatest(row) != -2 {
			t.Error("NaN is not passed over")
		}
	})
}

func TestSoftmaxRows(t *testing.T) {
	kerneltest.EachTier(t, func(t *testing.T) {
		for _, n := range vectorLengths[1:] {
			row, total := normalVector(t, n, 3), 0.0
			for i := range row {
				row[i] -= 200
				total += math.Exp(float64(row[i]))
			}
			soft, logs := normalVector(t, n, 1), normalVector(t, n, 1)
			kernels.Softmax(soft, row)
			kernels.LogSoftmax(logs, row)
			for i, x := range row {
				if want := math.Exp(float64(x)) / total; !within(soft[i], want, 1e-6, 0) || !within(logs[i], math.Log(want), 1e-6, 1e-6) {
					t.Fatalf("element %d of %d is %v with logarithm %v, want %v", i, n, soft[i], logs[i], want)
				}
			}
		}
		masked := []float32{5, -vectorInf, -math.MaxFloat32, -90, 5}
		if kernels.Softmax(masked, masked); !slices.Equal(masked, []float32{0.5, 0, 0, 0, 0.5}) {
			t.Errorf("masked scores give %v", masked)
		}
	})
}

func TestLayerNormRows(t *testing.T) {
	kerneltest.EachTier(t, func(t *testing.T) {
		for _, n := range vectorLengths[2:] {
			row, gamma, beta := normalVector(t, n, 2), normalVector(t, n, 1), normalVector(t, n, 0.5)
			var mean, square float64
			for i := range row {
				row[i] += 20
				mean += float64(row[i]) / float64(n)
				square += float64(row[i]) * float64(row[i]) / float64(n)
			}
			full, bare, rms := normalVector(t, n, 1), normalVector(t, n, 1), normalVector(t, n, 1)
			kernels.LayerNorm(full, row, gamma, beta, 0.01)
			kernels.LayerNorm(bare, row, nil, nil, 0.01)
			kernels.RMSNorm(rms, row, gamma, nil, 0.01)
			for i, x := range row {
				z := (float64(x) - mean) / math.Sqrt(square-mean*mean+0.01)
				if !within(full[i], z*float64(gamma[i])+float64(beta[i]), 0, 1e-5) || !within(bare[i], z, 0, 1e-5) ||
					!within(rms[i], float64(x*gamma[i])/math.Sqrt(square+0.01), 1e-6, 0) {
					t.Fatalf("element %d of %d: got %v, %v and %v", i, n, full[i], bare[i], rms[i])
				}
			}
		}
	})
}

func TestQuantizeAgreesWithQuant(t *testing.T) {
	kerneltest.EachTier(t, func(t *testing.T) {
		for _, elem := range []tensor.DType{tensor.Uint8, tensor.Int8, tensor.Int4, tensor.Uint16, tensor.Int16} {
			for _, p := range []quant.Params{{Scale: 0.25, Zero: 3}, {Scale: 0.037}} {
				s := quant.NewFormat(elem, false)
				src := append([]float32{vectorNaN, vectorInf, -vectorInf, 1e30, -1e30}, normalVector(t, 100, 30)...)
				for k := range 300 {
					src = append(src, (float32(k-150)+0.5)*p.Scale)
				}
				checkQuantized(t, s, p, src)
			}
		}
	})
}

func checkQuantized(t *testing.T, s quant.Format, p quant.Params, src []float32) {
	bytes, back, fake := kerneltest.Guarded(t, make([]byte, len(src))), kerneltest.Guarded(t, src), kerneltest.Guarded(t, src)
	kernels.FakeQuantize(fake, src, p.Scale, p.Zero, s.Min, s.Max)
	kernels.Quantize(bytes, src, p.Scale, p.Zero, s.Min, s.Max)
	kernels.Dequantize(back, bytes, s.Type.IsSigned(), p.Scale, p.Zero)
	for i, x := range src {
		q := s.Quantize(x, p)
		if fake[i] != p.Value(q) || bytes[i] != byte(q) || s.Type.Size() == 1 && back[i] != p.Value(q) {
			t.Fatalf("%s %v: %v gives %d, %v and %v; want %d and %v", s.Type, p, x, bytes[i], back[i], fake[i], q, p.Value(q))
		}
	}
}

func TestTransposeMatrices(t *testing.T) {
	kerneltest.EachTier(t, func(t *testing.T) {
		for _, rows := range []int{1, 3, 8, 13, 40} {
			for _, cols := range []int{2, 8, 21, 35, 77} {
				srcStride, dstStride := cols+3, rows+2
				src, dst := normalVector(t, rows*srcStride, 1), normalVector(t, cols*dstStride, 2)
				want := slices.Clone(dst)
				for i := range rows * cols {
					want[i%cols*dstStride+i/cols] = src[i/cols*srcStride+i%cols]
				}
				if kernels.Transpose(dst, dstStride, src, srcStride, rows, cols); !slices.Equal(dst, want) {
					t.Fatalf("%d by %d is wrong", rows, cols)
				}
			}
		}
	})
}

func TestHalvesRoundTripAndRoundTiesToEven(t *testing.T) {
	kerneltest.EachTier(t, func(t *testing.T) {
		// Every finite positive float16, and then infinity.
		halves := make([]uint16, 0x7c01)
		for i := range halves {
			halves[i] = uint16(i)
		}
		wide, back := kerneltest.Guarded(t, make([]float32, len(halves))), kerneltest.Guarded(t, make([]uint16, len(halves)))
		kernels.WidenHalves(wide, halves)
		kernels.NarrowHalves(back, wide)
		if !slices.Equal(back, halves) || wide[1] != 0x1p-24 || wide[0x3c00] != 1 || wide[0x7bff] != 65504 {
			t.Fatal("the values do not come back")
		}
		ties := make([]float32, len(halves)-1)
		for i := range ties {
			ties[i] = (wide[i] + wide[i+1]) / 2
		}
		kernels.NarrowHalves(back, ties)
		for i := range ties {
			if want := uint16(i+1) &^ 1; back[i] != want {
				t.Fatalf("%v gives %#x, want %#x", ties[i], back[i], want)
			}
		}
	})
}

func TestDotAndBetween(t *testing.T) {
	kerneltest.EachTier(t, func(t *testing.T) {
		for _, n := range vectorLengths {
			a, b, marks := normalVector(t, n, 1), normalVector(t, n, 2), normalVector(t, n, 3)
			copy(a, []float32{-0.5, 1})
			kernels.Between(marks, a, -0.5, 1)
			var want float64
			for i, x := range a {
				want += float64(x) * float64(b[i])
				if inside := x > -0.5 && x < 1; inside && marks[i] != 1 || !inside && marks[i] != 0 {
					t.Fatalf("Between gives %v for %v", marks[i], x)
				}
			}
			if got := kernels.Dot(a, b); !within(got, want, 0, 1e-4) {
				t.Errorf("Dot of %d elements is %v, want %v", n, got, want)
			}
		}
	})
}
