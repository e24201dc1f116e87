package plan

import (
	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/quant"
	"qtool/internal/rounding"
)

// RoundsInput reports whether the product rounds each block of its input to 8 bits, as MatMulNBits does at this level.
func (o *Operand) RoundsInput() bool { return o.AccuracyLevel == 4 }

// Grid returns the values that a weight in blocks may take.
func (o *Operand) Grid() rounding.Grid {
	return rounding.Grid{Format: o.Scheme.Format, Block: o.Scheme.Block, NegativeScales: o.Packed}
}

// MatrixOf returns the float weight that an input reads, as a matrix. It must have a channel axis.
func MatrixOf(use ir.Use) rounding.Weight {
	layout := LayoutOf(use)
	return rounding.NewWeight(use.Value().Const, layout.Axis, layout.Taps)
}

// zeroChannelShare is the extent given to a channel of zeros, as a share of the whole weight's. Any scale suits
// zeros, and a small one keeps the channel's bias precise.
const zeroChannelShare = 1.0 / 1024

// Fit returns the parameters of each channel of a weight or of the whole of it, or nil if a value is not finite.
func (o *Operand) Fit(layout opinfo.Layout, matrix quant.Matrix, values []float32) []quant.Params {
	format, pairSum := o.Scheme.Format, o.PairSum
	if o.Rounding == Diffuse {
		pairSum -= quant.DiffusedSteps
	}
	extents := make([]quant.Extent, matrix.Rows)
	var whole quant.Extent
	matrix.EachRow(values, func(row int, weights []float32) {
		extents[row] = quant.ExtentOf(weights)
		if o.PairSum > 0 {
			extents[row] = extents[row].Union(format.PairExtent(weights, pairSum, layout.PairsStartAnywhere()))
		}
		whole = whole.Union(extents[row])
	})
	if !whole.Finite() {
		return nil
	}
	if o.Scheme.Granularity == quant.PerTensor {
		extents = []quant.Extent{whole}
	}
	params := make([]quant.Params, len(extents))
	for i, e := range extents {
		if e == (quant.Extent{}) {
			e.Hi = whole.Hi * zeroChannelShare
		}
		params[i] = format.Fit(e.Lo, e.Hi)
	}
	return params
}
