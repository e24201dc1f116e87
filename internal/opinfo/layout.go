package opinfo

import (
	"maps"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// Layout describes how an operator reads one weight.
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

// LayoutOf returns the layout of a weight that an input reads. One that the table does not know gets no channel axis.
func LayoutOf(use ir.Use, shape []int) Layout {
	if layout := Of(use.Node).Weights[use.Index]; layout != nil {
		return layout(use.Node, shape)
	}
	return unknown(shape)
}

// WeightLayout returns the layout of n's first weight, were it of the given shape.
func WeightLayout(n *ir.Node, shape []int) Layout {
	weights := Of(n).Weights
	if len(weights) == 0 {
		return unknown(shape)
	}
	return weights[slices.Min(slices.Collect(maps.Keys(weights)))](n, shape)
}

// Depthwise reports whether each output channel of a convolution reads its own single input channel.
func (l Layout) Depthwise() bool {
	return l.Groups > 1 && l.Groups == l.Inputs && l.Groups == l.Outputs
}

// PairsStartAnywhere reports whether any two neighbouring weights may be added as a pair. With an odd number
// of inputs to a tap, targets differ in where they start one. Each direction of a recurrent layer starts anew.
func (l Layout) PairsStartAnywhere() bool {
	return (l.Taps > 1 || l.Elements > l.Inputs*l.Outputs) && l.Inputs/l.Groups%2 == 1
}

// Matrix views a weight of this layout and the given shape as a row for each output channel.
func (l Layout) Matrix(shape []int) quant.Matrix { return quant.NewMatrix(shape, l.Axis, l.Taps) }

func unknown(shape []int) Layout {
	count := tensor.Count(shape)
	return Layout{Axis: -1, Inputs: count, Outputs: count, Elements: count, Groups: 1, Taps: 1, InputAxis: -1}
}

// along is the layout of a weight whose output and input channels each lie along one axis.
func along(shape []int, outputAxis, inputAxis int) Layout {
	l := unknown(shape)
	l.Axis, l.Outputs, l.Inputs = outputAxis, shape[outputAxis], shape[inputAxis]
	return l
}

// filters are [outputs, inputs of a group, window...].
func filters(n *ir.Node, shape []int) Layout {
	if len(shape) < 3 {
		return unknown(shape)
	}
	l := along(shape, 0, 1)
	l.Groups = max(n.Int("group", 1), 1)
	l.Inputs *= l.Groups
	l.Taps = tensor.Count(shape[2:])
	l.InputAxis = 1
	return l
}

// transposedFilters are [inputs, outputs of a group, window...].
func transposedFilters(n *ir.Node, shape []int) Layout {
	l := filters(n, shape)
	if l.Axis == 0 {
		l.Axis, l.Outputs, l.Inputs = 1, l.Inputs, l.Outputs
	}
	return l
}

// matrix is [inputs, outputs].
func matrix(_ *ir.Node, shape []int) Layout {
	if len(shape) != 2 {
		return unknown(shape)
	}
	return along(shape, 1, 0)
}

func gemmMatrix(n *ir.Node, shape []int) Layout {
	if len(shape) != 2 {
		return unknown(shape)
	}
	l := along(shape, 1, 0)
	if n.Int("transB", 0) != 0 {
		l = along(shape, 0, 1)
	}
	if l.InputAxis = 1; n.Int("transA", 0) != 0 {
		l.InputAxis = 0
	}
	return l
}

// rows is a table of [entries, width], in which each entry is a channel.
func rows(n *ir.Node, shape []int) Layout {
	if len(shape) != 2 || n.Int("axis", 0) != 0 {
		return unknown(shape)
	}
	return along(shape, 0, 1)
}

// gates are [directions, units of all gates, inputs].
func gates(_ *ir.Node, shape []int) Layout {
	if len(shape) != 3 {
		return unknown(shape)
	}
	return along(shape, 1, 2)
}
