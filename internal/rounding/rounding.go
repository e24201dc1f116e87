// Package rounding holds quantized weights in blocks, and searches for each block's scale and zero point. It also
// lends its view of a weight and its search to the algorithms that round with data.
//
// Output channels are independent, so the work goes by strips of them, laid side by side for the vector kernels.
// No result depends on the number of threads.
package rounding

import (
	"errors"

	"qtool/internal/quant"
)

// ErrNotFinite is returned for a weight that no scale can cover.
var ErrNotFinite = errors.New("holds NaN or infinity")

// Grid says which values a weight may take.
type Grid struct {
	// Format has a type of 2, 4 or 8 bits. That of floats needs coarse scales.
	Format quant.Format
	// Block is how many successive inputs share a scale and a zero point: a multiple of 8, and of 16 for 2 bits.
	Block int
	// NegativeScales lets a symmetric block turn its longer side towards its largest weight.
	NegativeScales bool
}
