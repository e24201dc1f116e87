// Package roundingtest holds the weight that tests of rounding share, and measures its errors.
package roundingtest

import (
	"qtool/internal/ir/irtest"
	"qtool/internal/kernels"
	"qtool/internal/quant"
	"qtool/internal/rounding"
	"qtool/internal/tensor"
)

// Inputs, Outputs and Samples leave a short block, a short strip and a short band.
const (
	Inputs  = 150
	Outputs = 200
	Samples = 400
)

// Asymmetric4 is the grid of the shipped 4-bit recipe.
var Asymmetric4 = rounding.Grid{Format: quant.NewFormat(tensor.Uint4, false), Block: 32}

// Must returns b, and panics on an error.
func Must(b *rounding.Blocks, err error) *rounding.Blocks {
	if err != nil {
		panic(err)
	}
	return b
}

// RandomWeight returns the same normal values on every call.
func RandomWeight() rounding.Weight {
	return rounding.NewWeight(irtest.New(13).Random(1, Inputs, Outputs), 1, 1)
}

// Transposed returns w stored with its Outputs along the other axis.
func Transposed(w rounding.Weight) rounding.Weight {
	t := tensor.New(tensor.Float32, Outputs, Inputs)
	kernels.Transpose(t.Floats(), Inputs, w.Floats(), Outputs, Inputs, Outputs)
	return rounding.NewWeight(tensor.Cast(t, w.Type), 0, 1)
}

// Noise returns the ratio of noise to signal.
func Noise(want, got []float32) float64 {
	var d kernels.Differences
	d.Compare(want, got)
	return d.Noise / d.Signal
}

// Product multiplies two matrices.
func Product(a, b kernels.Matrix) []float32 {
	c := make([]float32, a.Rows*b.Cols)
	kernels.Product{A: a, B: b, C: c}.Run(1)
	return c
}

// OutputNoise returns the Noise that rounding w adds to its product with the rows x.
func OutputNoise(x []float32, w rounding.Weight, rounded *tensor.Tensor) float64 {
	of := func(t *tensor.Tensor) []float32 {
		return Product(kernels.Dense(x, Samples, Inputs), kernels.Dense(t.Floats(), Inputs, Outputs))
	}
	return Noise(of(w.Tensor), of(rounded))
}
