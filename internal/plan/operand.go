package plan

import (
	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/qdq"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// Role says what an operand is to its layer.
type Role string

// The roles.
const (
	// ActivationRole is a computed value, which gets a quantizer.
	ActivationRole Role = "activation"
	// ConstantRole is a constant that stands in an activation's place.
	ConstantRole Role = "constant"
	WeightRole   Role = "weight"
	BiasRole     Role = "bias"
)

// Input names one input of one node.
type Input struct {
	Node  string `json:"node"`
	Index int    `json:"index"`
}

// InputOf names a use.
func InputOf(use ir.Use) Input { return Input{Node: use.Node.Name, Index: use.Index} }

// Use finds the input among a model's nodes.
func (in Input) Use(nodes map[string]*ir.Node) ir.Use {
	return ir.Use{Node: nodes[in.Node], Index: in.Index}
}

// Operand is an input that a layer takes quantized. A bias may be an input that the node does not have yet.
type Operand struct {
	Input
	Role Role `json:"role"`
	// Scheme has the type float32 for a bias that is corrected but not quantized.
	Scheme quant.Scheme `json:"scheme"`
	WeightOptions
	BiasOptions
}

// WeightOptions say how a weight's codes are chosen and stored.
type WeightOptions struct {
	// PairSum bounds the sum of two neighbouring integers of one sign, unless it is 0.
	PairSum  int32    `json:"pair_sum,omitempty"`
	Rounding Rounding `json:"rounding,omitempty"`
	// Packed blocks are read by MatMulNBits, with AccuracyLevel, and GatherBlockQuantized. Others get a DequantizeLinear.
	Packed        bool `json:"packed,omitempty"`
	AccuracyLevel int  `json:"accuracy_level,omitempty"`
	// TensorRT allows that runtime's own operators for floats in blocks.
	TensorRT bool `json:"tensorrt_operators,omitempty"`
	// BlockInput has the layer's input quantized like the weight during the run. InputPeak is the largest magnitude that
	// it had on any sample, or 0.
	BlockInput bool    `json:"block_input,omitempty"`
	InputPeak  float32 `json:"input_peak,omitempty"`
	// AtLoad has the target compute the integers from the float weight, which the file holds for another reader.
	AtLoad bool `json:"at_load,omitempty"`
	// Tie is the root of the layer whose integers this one shares.
	Tie     string   `json:"tie,omitempty"`
	Rounded *Rounded `json:"rounded,omitempty"`
}

// BiasOptions say how a bias is written.
type BiasOptions struct {
	// Correct cancels the mean error of weight rounding.
	Correct bool `json:"correct,omitempty"`
	// Row gives the bias the shape [1, N], which keeps the target from merging it into a MatMul.
	Row bool `json:"row,omitempty"`
	// Learned names an initializer that no node reads, whose values are written in place of the bias.
	Learned string `json:"learned,omitempty"`
}

// Rounding says how a weight's values become codes.
type Rounding string

// The ways of rounding.
const (
	Nearest Rounding = "nearest"
	// Diffuse passes each weight's error on to its neighbours in a convolution's window.
	Diffuse Rounding = "diffuse"
	// Search also looks for the best scale and zero point of each block.
	Search Rounding = "search"
	GPTQ   Rounding = "gptq"
	// Learned is no choice of a recipe. It marks a weight whose scales were trained along with its codes.
	Learned Rounding = "learned"
)

// Rounded names the initializers of a prepared model that hold a weight as prepare rounded it: see rounding.Blocks.
// No node reads them.
type Rounded struct {
	Codes  string `json:"codes"`
	Scales string `json:"scales"`
	Zeros  string `json:"zero_points"`
}

// InBlocks reports whether the operand has a scale for each block.
func (o *Operand) InBlocks() bool { return o.Scheme.Granularity == quant.PerBlock }

// LayoutOf returns the layout of the weight that an input reads, as a constant or through a DequantizeLinear.
func LayoutOf(use ir.Use) opinfo.Layout { return opinfo.LayoutOf(use, qdq.Stored(use.Value()).Shape) }

// WeightScheme returns the scheme of a weight with the given layout. Blocks run along a matrix's inputs, and a weight
// without a channel axis can only have one scale.
func WeightScheme(f quant.Format, g quant.Granularity, block int, layout opinfo.Layout) quant.Scheme {
	switch {
	case g == quant.PerTensor || layout.Axis < 0:
		return f.PerTensor()
	case g == quant.PerBlock:
		return f.PerBlock(1-layout.Axis, block)
	}
	return f.PerChannel(layout.Axis)
}

// BiasOperand returns a bias in int32 or in float32. The granularity of the former follows its weight's.
func BiasOperand(in Input, integer bool, options BiasOptions) Operand {
	format := quant.Format{Type: tensor.Float32}
	if integer {
		format = quant.NewFormat(tensor.Int32, true)
	}
	return Operand{Input: in, Role: BiasRole, Scheme: format.PerTensor(), BiasOptions: options}
}
