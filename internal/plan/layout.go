package plan

import (
	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// Layout describes how an operator reads its weight.
type Layout struct {
	// Axis is the weight's axis of output channels, or -1 when it has none.
	Axis int
	// Inputs and Outputs count the channels that the operator reads and writes.
	Inputs, Outputs, Elements int
	// Groups is the number of a convolution's groups, and Taps the size of its window. Both are 1 for other operators.
	Groups, Taps int
	// InputAxis is the activation's axis of channels, from the end when negative.
	InputAxis int
}

// LayoutOf returns the layout of n's weight. An operator that it does not know gets no channel axis.
func LayoutOf(n *ir.Node, shape []int) Layout {
	count, rank := tensor.Count(shape), len(shape)
	l := Layout{Axis: -1, Inputs: count, Outputs: count, Elements: count, Groups: 1, Taps: 1, InputAxis: -1}
	switch {
	case n.Is("Conv", "ConvTranspose") && rank >= 3:
		l.Groups, l.Taps, l.InputAxis = max(n.Int("group", 1), 1), tensor.Count(shape[2:]), 1
		l.Axis, l.Outputs, l.Inputs = 0, shape[0], shape[1]*l.Groups
		if n.Is("ConvTranspose") {
			l.Axis, l.Outputs, l.Inputs = 1, l.Inputs, l.Outputs
		}
	case rank != 2:
	case n.Is("MatMul"):
		l.Axis, l.Inputs, l.Outputs = 1, shape[0], shape[1]
	case n.Is("Gemm"):
		l.Axis, l.InputAxis = 1, 1
		if n.Int("transB", 0) != 0 {
			l.Axis = 0
		}
		if n.Int("transA", 0) != 0 {
			l.InputAxis = 0
		}
		l.Inputs, l.Outputs = shape[1-l.Axis], shape[l.Axis]
	case n.Is("Gather") && n.Int("axis", 0) == 0:
		l.Axis, l.Outputs, l.Inputs = 0, shape[0], shape[1]
	}
	return l
}

// Depthwise reports whether each output channel of a convolution reads its own single input channel.
func (l Layout) Depthwise() bool {
	return l.Groups > 1 && l.Groups == l.Inputs && l.Groups == l.Outputs
}
