package kernels

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestDensityIsEstimatedWhateverThePeriod(t *testing.T) {
	for _, period := range []int{2, 4, 7, 14, 49, 64, 196, 3136} {
		for _, length := range []int{64 * 3136, 1024 * 196, 1 << 16} {
			x, nonzeros := make([]float32, length), 0
			for i := range x {
				if i%period < period/2 {
					x[i], nonzeros = 1, nonzeros+1
				}
			}
			if got, want := density(x), float64(nonzeros)/float64(length); math.Abs(got-want) > 0.1 {
				t.Errorf("a period of %d in %d gives %.2f, want %.2f", period, length, got, want)
			}
		}
	}
}

func TestOnlyLargeProductsWithManyZerosAreSparse(t *testing.T) {
	for _, c := range []struct {
		rows, depth, cols int
		density           float64
		accumulate, want  bool
	}{
		{256, 512, 196, 0.3, false, true},
		{256, 512, 196, 0.95, false, false},
		{256, 512, 196, 0.3, true, false},
		{16, 512, 196, 0.3, false, false},
		{256, 8, 196, 0.3, false, false},
		{256, 512, 1, 0.3, false, false},
		{256, 0, 196, 0.3, false, false},
	} {
		r, x := rand.New(rand.NewPCG(1, 2)), make([]float32, c.depth*c.cols)
		for i := range x {
			if r.Float64() < c.density {
				x[i] = 1
			}
		}
		p := Product{A: Dense(nil, c.rows, c.depth), B: Dense(x, c.depth, c.cols), Accumulate: c.accumulate}
		if p.SkipZeros(x); p.sparse != c.want {
			t.Errorf("%+v: sparse is %v", c, p.sparse)
		}
	}
}

func TestNaNIsMarkedAndNegativeZeroIsNot(t *testing.T) {
	column := make([]float32, sparseDepth)
	column[1], column[5], column[33], column[63] = float32(math.NaN()), float32(math.Copysign(0, -1)), -1e-42, 3
	for _, tier := range Available() {
		restore := Use(tier)
		m := marking{make([]uint64, 2), slices.Repeat(column, 2)}
		if markNonzeros(&m); m.masks[0] != 1<<1|1<<33|1<<63 || m.masks[1] != m.masks[0] {
			t.Errorf("%v gives %x", tier, m.masks)
		}
		restore()
	}
}

// ForceSparse lets the tests outside the package run sizes that would not pay.
func (p *Product) ForceSparse() { p.sparse = true }
