package kernels_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"qtool/internal/kernels"
	"qtool/internal/kernels/kerneltest"
)

func paddedAxis(in, kernel, stride, dilation, before, after int) kernels.Axis {
	return kernels.Axis{In: in, Out: (in+before+after-(kernel-1)*dilation-1)/stride + 1, Kernel: kernel, Stride: stride, Dilation: dilation, Pad: before}
}

func randomWindow(r *rand.Rand) kernels.Window {
	w := kernels.Window{kernels.UnitAxis, kernels.UnitAxis, kernels.UnitAxis}
	for i := r.IntN(3); i < 3; i++ {
		kernel, dilation := 1+r.IntN(2+i), 1+r.IntN(5)/3*r.IntN(4)
		in := (kernel-1)*dilation + 1 + r.IntN([]int{3, 10, 45}[i])
		w[i] = paddedAxis(in, kernel, 1+r.IntN(3), dilation, r.IntN(3), r.IntN(3))
	}
	return w
}

// dirtyScratch hands out guarded buffers of NaN.
func dirtyScratch(t testing.TB) kernels.Scratch {
	return func(n int) []float32 { return kerneltest.Guarded(t, slices.Repeat([]float32{float32(math.NaN())}, n)) }
}

func naiveConv(c *kernels.Conv) []float32 {
	want := make([]float32, len(c.Y))
	channels, outputs := c.Channels/c.Groups, c.Window.Outputs()
	patch := make([]float32, channels*c.Window.Taps())
	for at := range want {
		sample, filter := at/outputs/c.Filters, at/outputs%c.Filters
		group := filter / (c.Filters / c.Groups)
		c.Window.Patch(patch, c.X[(sample*c.Channels+group*channels)*c.Window.Inputs():], at%outputs)
		var sum float32
		for i, v := range patch {
			sum += v * c.Weights[filter*len(patch)+i]
		}
		want[at] = applyEpilogue(c.Epilogue, sum, filter, at)
	}
	return want
}

func filledConv(w kernels.Window, batch, groups, channels, filters int, numbers func(n int) []float32) *kernels.Conv {
	return &kernels.Conv{Window: w, Batch: batch, Groups: groups, Channels: channels, Filters: filters,
		X: numbers(batch * channels * w.Inputs()), Weights: numbers(filters * channels / groups * w.Taps()), Y: numbers(batch * filters * w.Outputs())}
}

func squareWindow(size, kernel, stride int) kernels.Window {
	a := paddedAxis(size, kernel, stride, 1, kernel/2, kernel/2)
	return kernels.Window{kernels.UnitAxis, a, a}
}

func TestConvMatchesNaive(t *testing.T) {
	kerneltest.EachTier(t, func(t *testing.T) {
		r := rand.New(rand.NewPCG(3, 4))
		check := func(w kernels.Window, groups, channels, filters int) {
			c := filledConv(w, 1+r.IntN(2), groups, groups*channels, groups*filters, func(n int) []float32 { return wholeNumbers(t, r, n) })
			c.Epilogue = randomEpilogue(t, r, c.Filters, len(c.Y))
			if c.Run(1, dirtyScratch(t)); !slices.Equal(c.Y, naiveConv(c)) {
				t.Fatalf("%+v with %d groups of %d channels and %d filters: wrong result", w, groups, channels, filters)
			}
		}
		for range 80 {
			check(randomWindow(r), 1+r.IntN(2), r.IntN(4), 1+r.IntN(5))
			check(randomWindow(r), 2+r.IntN(4), 1, 1)
		}
		check(squareWindow(9, 1, 1), 2, 5, 9)
		check(squareWindow(7, 3, 1), 1, 61, 9)
		check(squareWindow(14, 5, 1), 30, 1, 1)
		check(squareWindow(19, 7, 1), 3, 1, 1)
		check(kernels.Window{kernels.UnitAxis, paddedAxis(30, 6, 2, 2, 3, 1), paddedAxis(20, 2, 1, 1, 0, 1)}, 3, 1, 1)
		for stray := range 6 {
			check(kernels.Window{kernels.UnitAxis, kernels.UnitAxis, paddedAxis(16*stray+stray%5+1, 1, 1, 1, 0, 0)}, 1, 64+47*stray, 19)
		}
	})
}

// An infinite weight on a channel of zeros shows that they were left out.
func TestConvLeavesOutZeros(t *testing.T) {
	kerneltest.EachTier(t, func(t *testing.T) {
		r := rand.New(rand.NewPCG(3, 4))
		for _, w := range []kernels.Window{squareWindow(8, 1, 1), squareWindow(15, 3, 2)} {
			c := filledConv(w, 2, 1, 70, 90, func(n int) []float32 { return wholeNumbers(t, r, n) })
			c.Epilogue = randomEpilogue(t, r, c.Filters, len(c.Y))
			for i := range c.X {
				if i/w.Inputs()%c.Channels == 0 || r.IntN(5) > 0 {
					c.X[i] = 0
				}
			}
			want := naiveConv(c)
			c.Weights[0] = float32(math.Inf(1))
			if c.Run(1, dirtyScratch(t)); !slices.Equal(c.Y, want) {
				t.Errorf("%+v: wrong result", w)
			}
		}
	})
}

func TestSparseConvIsTheSameOnAnyNumberOfThreads(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for _, size := range []int{9, 30} {
		c := filledConv(squareWindow(size, 1, 1), 1, 1, 300, 270, func(n int) []float32 { return normalNumbers(r, n) })
		kernels.Clamp(c.X, c.X, 1, math.MaxFloat32)
		kernels.Affine(c.X, c.X, 1, -1)
		c.Run(1, dirtyScratch(t))
		want := slices.Clone(c.Y)
		clear(c.Y)
		if c.Run(3, dirtyScratch(t)); !slices.Equal(c.Y, want) {
			t.Errorf("size %d: threads change the result", size)
		}
	}
}

// The windows are large enough for their inputs to be laid out in several bands.
func TestConvInBands(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for _, w := range []kernels.Window{
		{kernels.UnitAxis, paddedAxis(701, 3, 2, 2, 2, 1), paddedAxis(600, 5, 2, 1, 2, 2)},
		{kernels.UnitAxis, kernels.UnitAxis, paddedAxis(600_001, 5, 4, 1, 2, 3)},
	} {
		sparse := func(n int) []float32 {
			values := make([]float32, n)
			for i := range values {
				values[i] = float32(r.IntN(3) - 1)
			}
			return kerneltest.Guarded(t, values)
		}
		c := filledConv(w, 1, 1, 2, 1, sparse)
		c.Residual = sparse(len(c.Y))
		if c.Run(1, dirtyScratch(t)); !slices.Equal(c.Y, naiveConv(c)) {
			t.Errorf("%+v: wrong result", w)
		}
		want, patch := make([]float32, len(c.Weights)), make([]float32, len(c.Weights))
		for out, g := range c.Y {
			w.Patch(patch, c.X, out)
			for i, v := range patch {
				want[i] += g * v
			}
		}
		if c.WeightGradient(1, dirtyScratch(t)); !slices.Equal(c.Weights, want) {
			t.Errorf("%+v: the weights' gradient is %v, want %v", w, c.Weights, want)
		}
	}
}

func TestConvIsTheSameOnAnyNumberOfThreads(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for _, groups := range []int{1, 2, 48} {
		c := filledConv(squareWindow(34, 3, 1), 2, groups, 48, 48, func(n int) []float32 { return normalNumbers(r, n) })
		c.Run(1, dirtyScratch(t))
		want := slices.Clone(c.Y)
		clear(c.Y)
		if c.Run(3, dirtyScratch(t)); !slices.Equal(c.Y, want) {
			t.Errorf("%d groups: threads change the result", groups)
		}
	}
}

func TestPoolsMatchNaive(t *testing.T) {
	kerneltest.EachTier(t, func(t *testing.T) {
		r := rand.New(rand.NewPCG(5, 6))
		for range 80 {
			w, channels := randomWindow(r), 1+r.IntN(3)
			n := channels * w.Outputs()
			x, largest, sums := wholeNumbers(t, r, channels*w.Inputs()), wholeNumbers(t, r, n), wholeNumbers(t, r, n)
			kernels.MaxPool(largest, x, channels, &w, 1, dirtyScratch(t))
			kernels.SumPool(sums, x, channels, &w, 1, dirtyScratch(t))
			for at := range n {
				best, sum := float32(math.Inf(-1)), float32(0)
				w.Each(at%w.Outputs(), func(_, in int) {
					v := x[at/w.Outputs()*w.Inputs()+in]
					best, sum = max(best, v), sum+v
				})
				if largest[at] != best || sums[at] != sum {
					t.Fatalf("%+v: output %d has maximum %v and sum %v, want %v and %v", w, at, largest[at], sums[at], best, sum)
				}
			}
		}
	})
}

func BenchmarkConv(b *testing.B) {
	for _, s := range []struct {
		name                                            string
		size, kernel, stride, groups, channels, filters int
	}{
		{"stem", 224, 7, 2, 1, 3, 64}, {"3x3-56", 56, 3, 1, 1, 64, 64}, {"3x3-28", 28, 3, 1, 1, 128, 128},
		{"3x3-14", 14, 3, 1, 1, 256, 256}, {"3x3-7", 7, 3, 1, 1, 512, 512}, {"3x3-stride", 56, 3, 2, 1, 128, 128},
		{"widen-56", 56, 1, 1, 1, 64, 256}, {"narrow-56", 56, 1, 1, 1, 256, 64}, {"narrow-14", 14, 1, 1, 1, 1024, 256},
		{"widen-7", 7, 1, 1, 1, 512, 2048}, {"thin-112", 112, 1, 1, 1, 16, 96},
		{"sparse-56", 56, 1, 1, 1, 64, 256}, {"sparse-14", 14, 1, 1, 1, 1024, 256}, {"sparse-7", 7, 3, 1, 1, 512, 512},
		{"depthwise-56", 56, 3, 1, 144, 144, 144}, {"depthwise-stride", 112, 3, 2, 96, 96, 96},
		{"depthwise-14", 14, 3, 1, 576, 576, 576}, {"depthwise-7", 7, 3, 1, 960, 960, 960},
	} {
		b.Run(s.name, func(b *testing.B) {
			r := rand.New(rand.NewPCG(1, 2))
			c := filledConv(squareWindow(s.size, s.kernel, s.stride), 1, s.groups, s.channels, s.filters, func(n int) []float32 { return normalNumbers(r, n) })
			if strings.HasPrefix(s.name, "sparse") {
				halfZeros(c.X)
			}
			c.Epilogue = kernels.Epilogue{Bias: normalNumbers(r, s.filters), Clamp: true, Hi: 6}
			if c.TakesWinograd() {
				c.Winograd = kernels.PackWinograd(c.Weights, c.Filters, c.Channels)
			}
			buffer := make([]float32, 4<<20)
			for b.Loop() {
				free := buffer
				c.Run(1, func(n int) (part []float32) {
					part, free = free[:n], free[n:]
					return part
				})
			}
			reportFlops(b, len(c.Weights)*c.Window.Outputs())
		})
	}
}
