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
	// Storage computes in float, from weights that the file holds as integers and the target expands as it loads.
	Storage Mode = "storage"
)

// QuantizesActivations reports whether a layer in this mode computes on integers.
func (m Mode) QuantizesActivations() bool { return m == Static || m == Dynamic }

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
	// Between marks a layer that is static only for the sake of its neighbours. It matters only while layers are chosen.
	Between bool `json:"-"`

	Activation Activation `json:"activation,omitzero"`
	// Operands start with the activations and constants, the root's first input leading. Weights follow, then the bias.
	Operands []Operand    `json:"operands,omitempty"`
	Output   Output       `json:"output,omitempty"`
	Fixed    quant.Params `json:"fixed,omitzero"`
	// AbsorbClamp allows a final Relu or Clip to be dropped where the output's range enforces its bounds.
	AbsorbClamp bool     `json:"absorb_clamp,omitempty"`
	Lower       Lowering `json:"lower,omitempty"`
}

// Activation says how the quantizers around a layer get their encodings.
type Activation struct {
	Format     quant.Format `json:"format"`
	Observer   string       `json:"observer,omitempty"`
	Percentile float64      `json:"percentile,omitempty"`
	// Precedence settles whose choice holds for a value between two layers; 0 is the recipe's default.
	Precedence int `json:"precedence,omitempty"`
}

// Last returns the node that computes the layer's output.
func (l *Layer) Last() string { return l.Nodes[len(l.Nodes)-1] }

// Floated returns the layer left in float for a reason.
func (l *Layer) Floated(reason string) Layer {
	return Layer{Handle: l.Handle, Name: l.Name, Op: l.Op, Root: l.Root, Nodes: l.Nodes, Mode: Float, Reason: reason}
}

// OperandsIn returns the operands that have one of the roles.
func (l *Layer) OperandsIn(roles ...Role) []*Operand {
	var found []*Operand
	for i := range l.Operands {
		if slices.Contains(roles, l.Operands[i].Role) {
			found = append(found, &l.Operands[i])
		}
	}
	return found
}

// Weights returns the layer's weights.
func (l *Layer) Weights() []*Operand { return l.OperandsIn(WeightRole) }

// Weight returns the first weight, which a bias goes with, or nil.
func (l *Layer) Weight() *Operand { return l.first(WeightRole) }

// Bias returns the layer's bias, or nil.
func (l *Layer) Bias() *Operand { return l.first(BiasRole) }

func (l *Layer) first(role Role) *Operand {
	if found := l.OperandsIn(role); found != nil {
		return found[0]
	}
	return nil
}
