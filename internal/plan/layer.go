package plan

import (
	"slices"

	"qtool/internal/quant"
)

// Mode says how a layer computes.
type Mode string

// The modes.
const (
	Float Mode = "float"
	// Static has activation ranges from calibration, and Dynamic finds them on every run.
	Static     Mode = "static"
	Dynamic    Mode = "dynamic"
	WeightOnly Mode = "weight-only"
)

// Output says how a layer's output is quantized.
type Output string

// The kinds of output.
const (
	Own Output = "own"
	// Shared has the same parameters as the layer's inputs.
	Shared Output = "shared"
	Fixed  Output = "fixed"
	// Optional is quantized by the layer only when all its readers want integers.
	Optional Output = "optional"
	None     Output = "none"
)

// Required reports whether the layer always writes integers.
func (o Output) Required() bool { return o == Own || o == Shared || o == Fixed }

// Lowering names the integer operator that a layer becomes in operator form.
type Lowering string

// The lowerings that are not operators.
const (
	// Same runs the layer's own operator on the integers.
	Same Lowering = "same"
	// IntegerGather looks rows up in the integer table and then scales them, in every format.
	IntegerGather Lowering = "IntegerGather"
)

// RoundingWay says how weights are rounded.
type RoundingWay string

// The ways of rounding.
const (
	Nearest RoundingWay = "nearest"
	// Diffuse passes each weight's error on to its neighbours in a convolution's window.
	Diffuse RoundingWay = "diffuse"
	// Search also looks for the best scale and zero point of each block.
	Search RoundingWay = "search"
	GPTQ   RoundingWay = "gptq"
)

// Layer is a group of nodes that is quantized, or left in float, as one.
type Layer struct {
	// Handle, Name and Op identify the root in the user's model.
	Handle int    `json:"handle"`
	Name   string `json:"name"`
	Op     string `json:"op"`
	// Root and Nodes are names in the prepared model. The last node computes the layer's output.
	Root  string   `json:"root"`
	Nodes []string `json:"nodes"`

	Mode Mode `json:"mode"`
	// Reason says why the layer has its mode.
	Reason string `json:"reason"`
	// Excluded marks a layer that the user asked to keep in float.
	Excluded bool `json:"excluded,omitempty"`

	Activation Activation `json:"activation,omitzero"`
	// Inputs are the operands that take the activation's type. Some may be constants.
	Inputs []Operand `json:"inputs,omitempty"`
	// Constants is the scheme of those that are.
	Constants quant.Format `json:"constants,omitzero"`
	Weight    *Weight      `json:"weight,omitempty"`
	Bias      *Bias        `json:"bias,omitempty"`
	Output    Output       `json:"output,omitempty"`
	Fixed     quant.Params `json:"fixed,omitzero"`
	// AbsorbClamp allows a final Relu or Clip to be dropped where the output's range enforces its bounds.
	AbsorbClamp bool     `json:"absorb_clamp,omitempty"`
	Lower       Lowering `json:"lower,omitempty"`
}

// Operand is one input of one node.
type Operand struct {
	Node  string `json:"node"`
	Index int    `json:"index"`
}

// Activation says how a computed value is quantized.
type Activation struct {
	Format     quant.Format `json:"scheme"`
	Observer   string       `json:"observer,omitempty"`
	Percentile float64      `json:"percentile,omitempty"`
	// Precedence settles whose choice holds for a value between two layers; 0 is the recipe's default.
	Precedence int `json:"precedence,omitempty"`
}

// Weight says how a layer's weight is quantized.
type Weight struct {
	Operand
	Format     quant.Format `json:"scheme"`
	PerChannel bool         `json:"per_channel,omitempty"`
	// Block is how many inputs share a scale, or 0.
	Block int `json:"block,omitempty"`
	// PairSum bounds the sum of two neighbouring integers of one sign, unless it is 0.
	PairSum  int32       `json:"pair_sum,omitempty"`
	Rounding RoundingWay `json:"rounding,omitempty"`
	// Packed blocks are read by MatMulNBits, with AccuracyLevel, and GatherBlockQuantized. Others get a DequantizeLinear.
	Packed        bool `json:"packed,omitempty"`
	AccuracyLevel int  `json:"accuracy_level,omitempty"`
	// Tie is the root of the layer whose integers this one shares.
	Tie     string   `json:"tie,omitempty"`
	Rounded *Rounded `json:"rounded,omitempty"`
}

// Bias says how a layer's bias is written. The root's bias input may be absent.
type Bias struct {
	Operand
	Integer bool `json:"integer,omitempty"`
	// Correct cancels the mean error of weight rounding.
	Correct bool `json:"correct,omitempty"`
	// Row gives the bias the shape [1, N], which keeps the target from merging it into a MatMul.
	Row bool `json:"row,omitempty"`
}

// Last returns the node that computes the layer's output.
func (l *Layer) Last() string { return l.Nodes[len(l.Nodes)-1] }

// Floated returns the layer left in float for a reason.
func (l *Layer) Floated(reason string) Layer {
	return Layer{Handle: l.Handle, Name: l.Name, Op: l.Op, Root: l.Root, Nodes: l.Nodes, Mode: Float, Reason: reason}
}

func (l *Layer) operands() []Operand {
	if l.Weight == nil {
		return l.Inputs
	}
	return append(slices.Clip(l.Inputs), l.Weight.Operand)
}
