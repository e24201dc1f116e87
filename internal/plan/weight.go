package plan

import (
	"qtool/internal/ir"
	"qtool/internal/quant"
	"qtool/internal/rounding"
	"qtool/internal/tensor"
)

// Rounded names the initializers of a prepared model that hold a weight as prepare rounded it: see rounding.Blocks.
// No node reads them.
type Rounded struct {
	Codes  string `json:"codes"`
	Scales string `json:"scales"`
	Zeros  string `json:"zero_points"`
}

// Grid returns the values that a weight in blocks may take.
func (w *Weight) Grid() rounding.Grid {
	return rounding.Grid{Format: w.Format, Block: w.Block, NegativeScales: w.Packed}
}

// StoredBits returns the room that each element of a weight in blocks takes, with its share of a scale of the
// given type and of a zero point.
func (w *Weight) StoredBits(scales tensor.DType) float64 {
	shared := scales.Bits()
	if !w.Format.Symmetric {
		shared += w.Format.Type.Bits()
	}
	return float64(w.Format.Type.Bits()) + float64(shared)/float64(w.Block)
}

// View returns the weight of a layer's root as a matrix. It must have a channel axis.
func (w *Weight) View(root *ir.Node) rounding.Weight {
	t := root.Input(w.Index).Const
	layout := LayoutOf(root, t.Shape)
	return rounding.NewWeight(t, layout.Axis, layout.Taps)
}

// PairsStartAnywhere reports whether any two neighbouring weights may be added as a pair. With an odd number
// of inputs to a tap, targets differ in where they start one.
func (l Layout) PairsStartAnywhere() bool { return l.Taps > 1 && l.Inputs/l.Groups%2 == 1 }

// Fit returns the parameters of each channel or of the whole tensor, or nil if a value is not finite.
func (w *Weight) Fit(layout Layout, matrix quant.Matrix, values []float32) []quant.Params {
	extents := make([]quant.Extent, matrix.Rows)
	var whole quant.Extent
	pairSum := w.PairSum
	if w.Rounding == Diffuse {
		pairSum -= quant.DiffusedSteps
	}
	matrix.EachRow(values, func(row int, weights []float32) {
		if extents[row] = quant.ExtentOf(weights); w.PairSum > 0 {
			extents[row] = extents[row].Union(w.Format.PairExtent(weights, pairSum, layout.PairsStartAnywhere()))
		}
		whole = whole.Union(extents[row])
	})
	if !whole.Finite() {
		return nil
	}
	if !w.PerChannel {
		extents = []quant.Extent{whole}
	}
	params := make([]quant.Params, len(extents))
	for i, e := range extents {
		if e == (quant.Extent{}) {
			// Any scale suits zeros, and a small one keeps the channel's bias precise.
			e.Hi = whole.Hi / 1024
		}
		params[i] = w.Format.Fit(e.Lo, e.Hi)
	}
	return params
}
