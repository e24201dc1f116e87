// Package opinfo is the one table of what quantization needs to know of each operator: its weights and their axes,
// its bias, its arithmetic, and whether quantized values pass through it.
package opinfo

import (
	"slices"

	"qtool/internal/ir"
)

// Kind says what an operator does with its weights.
type Kind int

// The kinds. An operator without weights has none.
const (
	// Convolution slides its weight over its first input.
	Convolution Kind = iota + 1
	// TransposedConvolution spreads each element of its first input over a window of its output.
	TransposedConvolution
	// MatrixProduct multiplies rows of its first input by its weight.
	MatrixProduct
	// Lookup fetches rows of its weight.
	Lookup
	// Recurrent multiplies its input and its own state by a weight each, step by step.
	Recurrent
)

// Operator is one entry of the table.
type Operator struct {
	Kind Kind
	// Weights gives the layout of each input that is a weight when it is constant.
	Weights map[int]func(n *ir.Node, shape []int) Layout
	// Bias is the input that adds one value to each output channel, or 0 when there is none.
	Bias int
	// Transparent operators give the same result on either side of a quantizer, so a target may move one across them.
	Transparent bool
}

// LeastTable is the size under which a table is more likely a list of exact values than embeddings.
const LeastTable = 4096

type weights = map[int]func(*ir.Node, []int) Layout

// table is keyed by ir.Node.FullOp.
var table = map[string]Operator{
	"Conv":          {Kind: Convolution, Weights: weights{1: filters}, Bias: 2},
	"ConvTranspose": {Kind: TransposedConvolution, Weights: weights{1: transposedFilters}, Bias: 2},
	"Gemm":          {Kind: MatrixProduct, Weights: weights{1: gemmMatrix}, Bias: 2},
	"MatMul":        {Kind: MatrixProduct, Weights: weights{1: matrix}},
	"Gather":        {Kind: Lookup, Weights: weights{0: rows}},
	"LSTM":          {Kind: Recurrent, Weights: weights{1: gates, 2: gates}},
	"GRU":           {Kind: Recurrent, Weights: weights{1: gates, 2: gates}},
	"RNN":           {Kind: Recurrent, Weights: weights{1: gates, 2: gates}},

	"MaxPool":   {Transparent: true},
	"Reshape":   {Transparent: true},
	"Transpose": {Transparent: true},
	"Squeeze":   {Transparent: true},
	"Unsqueeze": {Transparent: true},
	"Slice":     {Transparent: true},
	"Relu":      {Transparent: true},
	"Clip":      {Transparent: true},
}

// Of returns the entry of n's operator. That of an operator which the table lacks, or of a nil n, is empty.
func Of(n *ir.Node) Operator {
	if n == nil {
		return Operator{}
	}
	return table[n.FullOp()]
}

// Is reports whether n's operator is of one of the kinds.
func Is(n *ir.Node, kinds ...Kind) bool { return slices.Contains(kinds, Of(n).Kind) }

// IsProduct reports whether n's output is a sum of products of its first two inputs.
func IsProduct(n *ir.Node) bool { return Is(n, Convolution, TransposedConvolution, MatrixProduct) }

// ConstantWeights lists the inputs of n that are float constants of two axes or more in a weight's place. Besides those
// of the table, any factor of a matrix product or of an Einsum is one.
func ConstantWeights(n *ir.Node) (weights []ir.Use) {
	for i, v := range n.Inputs() {
		place := Of(n).Weights[i] != nil || Is(n, MatrixProduct) && i == 0 || n.Is("Einsum")
		if place && v.IsConst() && v.Const.Type.IsFloat() && v.Const.Rank() >= 2 {
			weights = append(weights, ir.Use{Node: n, Index: i})
		}
	}
	return weights
}

// MultiplyAdds returns the arithmetic that n does with a weight of the given layout. inputs and outputs count the
// elements of its first input and its first output.
func MultiplyAdds(n *ir.Node, l Layout, inputs, outputs float64) float64 {
	switch Of(n).Kind {
	case Convolution, MatrixProduct:
		return outputs * float64(l.Elements) / float64(max(l.Outputs, 1))
	case TransposedConvolution:
		return inputs * float64(l.Elements) / float64(max(l.Inputs, 1))
	case Recurrent:
		// Each step of each direction gives one value for each hidden unit, and multiplies by one direction's weights.
		return outputs / float64(max(n.Int("hidden_size", 1), 1)) * float64(l.Inputs*l.Outputs)
	}
	return 0
}
