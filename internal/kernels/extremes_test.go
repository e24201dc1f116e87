package kernels_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"qtool/internal/kernels"
	"qtool/internal/kernels/kerneltest"
)

// smallIntegers have sums that are exact in any order.
func smallIntegers(t *testing.T, n int) []float32 {
	r := rand.New(rand.NewPCG(uint64(n), 1))
	x := make([]float32, n)
	for i := range x {
		x[i] = float32(r.IntN(2001) - 1000)
	}
	return kerneltest.Guarded(t, x)
}

func checkStats(t *testing.T, values []float32, lo, hi, sum float32) {
	t.Helper()
	var want float32
	for _, v := range values {
		want += v
	}
	if lo != slices.Min(values) || hi != slices.Max(values) || sum != want {
		t.Fatalf("got min %v, max %v, sum %v for %v", lo, hi, sum, values)
	}
}

func TestRowAndColumnStats(t *testing.T) {
	kerneltest.EachTier(t, func(t *testing.T) {
		const rows = 11
		for n := 1; n <= 70; n++ {
			x := smallIntegers(t, rows*n)
			filled := func(size int, v float32) []float32 { return kerneltest.Guarded(t, slices.Repeat([]float32{v}, size)) }
			lo, hi, sum := filled(rows, 0), filled(rows, 0), filled(rows, 7)
			kernels.RowStats(x, n, lo, hi, sum)
			for r := range rows {
				checkStats(t, x[r*n:][:n], lo[r], hi[r], sum[r])
			}
			lo, hi, sum = filled(n, 1e9), filled(n, -1e9), filled(n, 0)
			kernels.ColumnStats(x, lo, hi, sum)
			for c := range n {
				var column []float32
				for r := range rows {
					column = append(column, x[r*n+c])
				}
				checkStats(t, column, lo[c], hi[c], sum[c])
			}
		}
	})
}

func TestNextOutside(t *testing.T) {
	kerneltest.EachTier(t, func(t *testing.T) {
		for n := range 150 {
			x := smallIntegers(t, n)
			if got := kernels.NextOutside(x, -1000, 1000); got != n {
				t.Fatalf("found %d among %d values that are inside", got, n)
			}
			for i := n - 1; i >= 0; i-- {
				x[i] = []float32{1001, -1001, float32(math.NaN())}[i%3]
				if got := kernels.NextOutside(x, -1000, 1000); got != i {
					t.Fatalf("found %d in %v, want %d", got, x, i)
				}
			}
		}
	})
}
