package kernels_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"qtool/internal/kernels"
	"qtool/internal/kernels/kerneltest"
)

// randomBytes returns an operand, and its values less their zero points with a row for each line.
// A third of its values are the extremes of their range, which is narrow and centred when asked.
func randomBytes(t testing.TB, r *rand.Rand, lines, depth, zeros int, across, centred, narrow bool) (kernels.Bytes, []float32) {
	b := kernels.Bytes{Signed: r.IntN(2) == 0, Lines: lines, Depth: depth, Across: across, Zeros: make([]int32, zeros)}
	lo, hi, middle := int32(-128), int32(127), int32(128)
	if b.Signed {
		middle = 0
	}
	for i := range b.Zeros {
		if b.Zeros[i] = middle; !centred {
			b.Zeros[i] += r.Int32N(256) - 128
		}
	}
	if narrow {
		lo, hi = -64, 64
	}
	b.Data = kerneltest.Guarded(t, make([]byte, lines*depth))
	values := make([]float32, len(b.Data))
	for i := range values {
		line, at, v := i/depth, i, middle+min(max(lo+(r.Int32N(3*(hi-lo))-(hi-lo)/2)/2, lo), hi)
		if across {
			at = i%depth*lines + line
		}
		b.Data[at], values[i] = byte(v), float32(v-b.Zeros[line%zeros])
	}
	return b, values
}

// randomIntegers covers each way in which weights can be converted.
func randomIntegers(t testing.TB, r *rand.Rand, channels, depth int, across bool) (kernels.Integers, []float32) {
	var n kernels.Integers
	var weights []float32
	n.Weights, weights = randomBytes(t, r, channels, depth, []int{1, channels}[r.IntN(2)], across, r.IntN(3) > 0, r.IntN(2) == 0)
	if r.IntN(2) == 0 {
		for range channels {
			n.Offsets = append(n.Offsets, r.Int32N(2000)-1000)
		}
	}
	if r.IntN(2) == 0 {
		for range channels {
			n.Scales = append(n.Scales, 1/float32(int(256)<<r.IntN(4)))
		}
	}
	return n, weights
}

// checkSums compares a result with the exact sums, whose channel is channelOf their position.
func checkSums(t *testing.T, n *kernels.Integers, e kernels.Epilogue, got, sums []float32, channelOf func(at int) int) {
	t.Helper()
	for at, sum := range sums {
		channel := channelOf(at)
		if n.Offsets != nil {
			sum += float32(n.Offsets[channel])
		}
		result := float32(int32(math.Float32bits(got[at])))
		if n.Scales != nil {
			result, sum = got[at], applyEpilogue(e, sum*n.Scales[channel], channel, at)
		}
		if result != sum {
			t.Fatalf("%d channels of depth %d: element %d is %v, want %v", n.Weights.Lines, n.Weights.Depth, at, result, sum)
		}
	}
}

func TestIntegerProductIsExact(t *testing.T) {
	kerneltest.EachTier(t, func(t *testing.T) {
		r := rand.New(rand.NewPCG(7, 8))
		for i := range 90 {
			rows, depth, cols := 1+r.IntN(16), i, 1+r.IntN(55)
			n, weights := randomIntegers(t, r, cols, depth, r.IntN(2) == 0)
			var x []float32
			n.X, x = randomBytes(t, r, rows, depth, []int{1, 1, 1, rows}[r.IntN(4)], r.IntN(4) == 0, false, false)
			if r.IntN(4) > 0 {
				n.Packed = kernels.PackIntegers(n.Weights)
			}
			var e kernels.Epilogue
			if n.Scales != nil {
				e = randomEpilogue(t, r, cols, rows*cols)
			}
			y := wholeNumbers(t, r, rows*cols)
			n.Multiply(y, e, 1, dirtyScratch(t))
			sums := naiveProduct(kernels.Product{A: kernels.Dense(x, rows, depth), B: kernels.Dense(weights, cols, depth).T(), C: y, Stride: cols})
			checkSums(t, &n, e, y, sums, func(at int) int { return at % cols })
		}
	})
}

// Pairs of the largest products overflow int16, and their total is beyond what float32 holds exactly.
func TestLongIntegerSumsNeitherSaturateNorRound(t *testing.T) {
	const depth = 2051
	kerneltest.EachTier(t, func(t *testing.T) {
		for _, weight := range []int8{-128, -65, -64, 64, 65, 127} {
			n := kernels.Integers{X: kernels.Bytes{Data: slices.Repeat([]byte{255}, depth), Lines: 1, Depth: depth, Zeros: []int32{0}},
				Weights: kernels.Bytes{Data: slices.Repeat([]byte{byte(weight)}, depth), Signed: true, Lines: 1, Depth: depth, Zeros: []int32{0}}}
			n.Packed = kernels.PackIntegers(n.Weights)
			y := []float32{0}
			n.Multiply(y, kernels.Epilogue{}, 1, dirtyScratch(t))
			if got, want := int32(math.Float32bits(y[0])), depth*255*int32(weight); got != want {
				t.Errorf("weight %d: got %d, want %d", weight, got, want)
			}
		}
	})
}

func TestIntegerConvIsExact(t *testing.T) {
	kerneltest.EachTier(t, func(t *testing.T) {
		r := rand.New(rand.NewPCG(9, 10))
		for range 30 {
			w, groups, channels, filters := randomWindow(r), 1+r.IntN(2), 1+r.IntN(6), 1+r.IntN(9)
			c := kernels.Conv{Window: w, Batch: 1 + r.IntN(2), Groups: groups, Channels: groups * channels, Filters: groups * filters}
			c.Y = wholeNumbers(t, r, c.Batch*c.Filters*w.Outputs())
			floats := c
			var n kernels.Integers
			n, floats.Weights = randomIntegers(t, r, c.Filters, channels*w.Taps(), false)
			n.X, floats.X = randomBytes(t, r, 1, c.Batch*c.Channels*w.Inputs(), 1, false, false, false)
			if n.Weights.Taps = w.Taps(); r.IntN(4) > 0 {
				n.Packed = kernels.PackIntegerFilters(n.Weights)
			}
			if n.Scales != nil {
				c.Epilogue = randomEpilogue(t, r, c.Filters, len(c.Y))
			}
			n.Convolve(c, 1, dirtyScratch(t))
			checkSums(t, &n, c.Epilogue, c.Y, naiveConv(&floats), func(at int) int { return at / w.Outputs() % c.Filters })
		}
	})
}
