package kernels_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"qtool/internal/kernels"
	"qtool/internal/kernels/kerneltest"
)

// wholeNumbers are small enough that sums of their products are exact in any order.
func wholeNumbers(t testing.TB, r *rand.Rand, n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(r.IntN(15) - 7)
	}
	return kerneltest.Guarded(t, values)
}

func normalNumbers(r *rand.Rand, n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(r.NormFloat64())
	}
	return values
}

func randomMatrix(t testing.TB, r *rand.Rand, rows, cols int) kernels.Matrix {
	transposed := r.IntN(3) == 0
	if transposed {
		rows, cols = cols, rows
	}
	m := kernels.Matrix{Rows: rows, Cols: cols, RowStride: cols + r.IntN(3), ColStride: 1}
	m.Data = wholeNumbers(t, r, max(0, (rows-1)*m.RowStride+cols))
	if transposed {
		return m.T()
	}
	return m
}

func randomEpilogue(t testing.TB, r *rand.Rand, biases, results int) kernels.Epilogue {
	e := kernels.Epilogue{Clamp: r.IntN(3) == 0, Lo: -40, Hi: 90}
	if r.IntN(2) == 0 {
		e.Bias = wholeNumbers(t, r, biases)
	}
	if r.IntN(2) == 0 {
		e.Residual = wholeNumbers(t, r, results)
	}
	return e
}

func applyEpilogue(e kernels.Epilogue, sum float32, bias, at int) float32 {
	if e.Bias != nil {
		sum += e.Bias[bias]
	}
	if e.Residual != nil {
		sum += e.Residual[at]
	}
	if e.Clamp {
		sum = min(max(sum, e.Lo), e.Hi)
	}
	return sum
}

func naiveProduct(p kernels.Product) []float32 {
	want := slices.Clone(p.C)
	for i := range p.A.Rows {
		for j := range p.B.Cols {
			var sum float32
			for k := range p.A.Cols {
				sum += p.A.Data[i*p.A.RowStride+k*p.A.ColStride] * p.B.Data[k*p.B.RowStride+j*p.B.ColStride]
			}
			at := i*p.Stride + j
			if p.Accumulate {
				sum += p.C[at]
			}
			want[at] = applyEpilogue(p.Epilogue, sum, j, at)
		}
	}
	return want
}

func TestProductMatchesNaive(t *testing.T) {
	sizes := [][3]int{{3, 0, 5}, {9, 600, 300}, {60, 270, 50}, {2, 3, 2200}}
	for cols := 1; cols <= 100; cols++ {
		sizes = append(sizes, [3]int{15, 1 + cols%37, cols}, [3]int{1 + cols%17, 1 + cols%19, cols})
	}
	kerneltest.EachTier(t, func(t *testing.T) {
		r := rand.New(rand.NewPCG(1, 2))
		for _, size := range sizes {
			m, k, n := size[0], size[1], size[2]
			p := kernels.Product{A: randomMatrix(t, r, m, k), B: randomMatrix(t, r, k, n), Stride: n + r.IntN(3), Accumulate: r.IntN(2) == 0}
			p.C = wholeNumbers(t, r, (m-1)*p.Stride+n)
			p.Epilogue = randomEpilogue(t, r, n, len(p.C))
			if r.IntN(2) == 0 {
				p.Packed = kernels.Pack(p.B)
			}
			want := naiveProduct(p)
			if p.Run(1); !slices.Equal(p.C, want) {
				t.Fatalf("size %v: wrong result", size)
			}
		}
	})
}

func TestProductIsTheSameHoweverItIsRun(t *testing.T) {
	kerneltest.EachTier(t, func(t *testing.T) {
		r := rand.New(rand.NewPCG(1, 2))
		for _, size := range [][3]int{{37, 400, 450}, {301, 700, 31}} {
			m, k, n := size[0], size[1], size[2]
			p := kernels.Product{A: kernels.Dense(normalNumbers(r, m*k), m, k), B: kernels.Dense(normalNumbers(r, k*n), k, n), C: make([]float32, m*n)}
			p.Run(1)
			want := p.C
			p.C, p.Packed = make([]float32, m*n), kernels.Pack(p.B)
			if p.Run(3); !slices.Equal(p.C, want) {
				t.Errorf("size %v: packing and threads change the result", size)
			}
		}
	})
}

// halfZeros does to values what a Relu does.
func halfZeros(values []float32) []float32 {
	kernels.Clamp(values, values, 0, math.MaxFloat32)
	return values
}

func TestSparseProductMatchesNaive(t *testing.T) {
	sizes := [][3]int{{1, 1, 1}, {3, 130, 450}, {5, 1500, 360}}
	for rows := 31; rows < 270; rows += 33 {
		sizes = append(sizes, [3]int{rows, rows % 150, 1 + rows%29}, [3]int{rows + 1, 64, 9})
	}
	kerneltest.EachTier(t, func(t *testing.T) {
		r := rand.New(rand.NewPCG(1, 2))
		for _, size := range sizes {
			m, k, n := size[0], size[1], size[2]
			p := kernels.Product{A: randomMatrix(t, r, m, k), B: randomMatrix(t, r, k, n), Stride: n + r.IntN(2)}
			halfZeros(p.B.Data)
			p.C = wholeNumbers(t, r, (m-1)*p.Stride+n)
			p.Epilogue = randomEpilogue(t, r, n, len(p.C))
			p.Bias = nil
			want := naiveProduct(p)
			p.ForceSparse()
			if p.Run(1); !slices.Equal(p.C, want) {
				t.Fatalf("size %v: wrong result", size)
			}
		}
	})
}

func TestClampKeepsNaN(t *testing.T) {
	kerneltest.EachTier(t, func(t *testing.T) {
		c := []float32{0}
		kernels.Product{A: kernels.Dense([]float32{float32(math.NaN())}, 1, 1), B: kernels.Dense([]float32{1}, 1, 1), C: c,
			Epilogue: kernels.Epilogue{Clamp: true, Hi: 6}}.Run(1)
		if !math.IsNaN(float64(c[0])) {
			t.Errorf("got %v", c[0])
		}
	})
}

func TestProductRefusesShortStorage(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("no panic")
		}
	}()
	square := kernels.Dense(make([]float32, 4), 2, 2)
	kernels.Product{A: square, B: square, C: make([]float32, 3)}.Run(1)
}

func reportFlops(b *testing.B, multiplications int) {
	b.ReportMetric(2*float64(multiplications)*float64(b.N)/float64(b.Elapsed().Nanoseconds()), "GFLOP/s")
}

func BenchmarkProduct(b *testing.B) {
	for _, size := range [][3]int{{128, 384, 1536}, {128, 1536, 384}, {16, 384, 1536}, {1, 2048, 1000}} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			r, m, k, n := rand.New(rand.NewPCG(1, 2)), size[0], size[1], size[2]
			p := kernels.Product{A: kernels.Dense(normalNumbers(r, m*k), m, k), B: kernels.Dense(normalNumbers(r, k*n), k, n), C: make([]float32, m*n)}
			p.Packed = kernels.Pack(p.B)
			for b.Loop() {
				p.Run(1)
			}
			reportFlops(b, m*k*n)
		})
	}
}
