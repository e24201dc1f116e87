package kernels_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"qtool/internal/kernels"
	"qtool/internal/kernels/kerneltest"
)

func TestGridsPackRoundsToEvenAndSaturates(t *testing.T) {
	kerneltest.EachTier(t, func(t *testing.T) {
		const width = 2 * kernels.GridLanes
		var x []float32
		for _, v := range []float32{0.25, 0.75, -0.25, -100, 100, 1, float32(math.NaN()), 3} {
			x = append(x, slices.Repeat([]float32{v}, width)...)
		}
		g := kernels.Grids{Scale: slices.Repeat([]float32{0.5}, width), Zero: slices.Repeat([]float32{8}, width), Hi: 15}
		g.Zero[width-1] = 1
		for bits, want := range map[int][]uint32{4: {0xe0af08a8}, 8: {0x00080a08, 0x0e000a0f}} {
			words := kerneltest.Guarded(t, make([]float32, width*len(want)))
			g.Pack(words, kerneltest.Guarded(t, x), bits)
			for row, word := range want {
				if got := math.Float32bits(words[row*width+3]); got != word {
					t.Errorf("%d bits, word %d: got %#x, want %#x", bits, row, got, word)
				}
			}
			if got := math.Float32bits(words[width-1]) & 0xf; got != 1 {
				t.Errorf("%d bits: the last column has %d, want its own zero point", bits, got)
			}
		}
	})
}

func TestGridsTryKeepsTheBetterGridAndItsTrueLoss(t *testing.T) {
	kerneltest.EachTier(t, func(t *testing.T) {
		const width, rows = 3 * kernels.GridLanes, 7
		random := rand.New(rand.NewPCG(1, 1))
		x, importance := make([]float32, width*rows), kerneltest.Guarded(t, []float32{1, 2, 3, 1, 0, 5, 1})
		for i := range x {
			x[i] = float32(random.NormFloat64())
		}
		fill := func(v float32) []float32 { return kerneltest.Guarded(t, slices.Repeat([]float32{v}, width)) }
		g := kernels.Grids{Scale: fill(-1), Zero: fill(-1), Loss: fill(math.MaxFloat32), Hi: 15}
		g.Loss[5] = 0
		g.Try(kerneltest.Guarded(t, x), importance, fill(0.5), fill(0.5), 0.5, 8)
		for c := range width {
			var xq, qq, xx float64
			for r, weight := range importance {
				v := float64(x[r*width+c])
				q := min(max(math.RoundToEven(v*4), -6), 9)
				xq, qq, xx = xq+float64(weight)*v*q, qq+float64(weight)*q*q, xx+float64(weight)*v*v
			}
			scale, zero, loss := xq/qq, 6.0, xx-xq*xq/qq
			if c == 5 {
				scale, zero, loss = -1, -1, 0
			}
			if math.Abs(float64(g.Scale[c])-scale) > 1e-5 || float64(g.Zero[c]) != zero || math.Abs(float64(g.Loss[c])-loss) > 1e-4 {
				t.Fatalf("column %d: got scale %v, zero %v and loss %v; want %v, %v and %v", c, g.Scale[c], g.Zero[c], g.Loss[c], scale, zero, loss)
			}
		}
	})
}
