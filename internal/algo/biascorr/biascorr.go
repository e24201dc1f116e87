// Package biascorr cancels, in a layer's bias, the mean error that rounding its weight adds to its output.
//
// It needs the mean of each channel of the layer's input, and changes only the bias.
package biascorr

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/opinfo"
)

// ChannelAxis returns the axis along which the input of a weight with this layout must be averaged.
func ChannelAxis(layout opinfo.Layout) int { return layout.InputAxis }

// Corrector sums the drift of one weight: the mean that its rounding errors add to each output channel.
type Corrector struct {
	layout opinfo.Layout
	means  []float64
	// Drift has an entry for each output channel.
	Drift []float64
}

// New returns a corrector for the weight of n, or nil if means are not those of its input channels.
func New(n *ir.Node, layout opinfo.Layout, means []float64) *Corrector {
	if !opinfo.Is(n, opinfo.Convolution, opinfo.MatrixProduct) || layout.Axis < 0 || len(means) != layout.Inputs {
		return nil
	}
	return &Corrector{layout: layout, means: means, Drift: make([]float64, layout.Outputs)}
}

// AddRow takes the errors of one output channel's weights, in the order of quant.Matrix.
func (c *Corrector) AddRow(row int, errors []float32) {
	width := c.layout.Inputs / c.layout.Groups
	group := row / (c.layout.Outputs / c.layout.Groups)
	means := c.means[group*width:][:width]
	drift := c.Drift[row]
	for ; len(errors) > 0; errors = errors[width:] {
		for i, e := range errors[:width] {
			drift += float64(e) * means[i]
		}
	}
	c.Drift[row] = drift
}

// Apply returns a bias less the drift. A nil bias stands for zeros.
func Apply(bias, drift []float64) []float64 {
	corrected := slices.Clone(bias)
	if bias == nil {
		corrected = make([]float64, len(drift))
	}
	for i, d := range drift {
		corrected[i] -= d
	}
	return corrected
}
