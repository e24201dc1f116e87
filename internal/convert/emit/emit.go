// Package emit writes chosen encodings into a graph. It does no arithmetic: convert has done that.
package emit

import (
	"context"
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/onnxio"
	"qtool/internal/plan"
	"qtool/internal/quant"
	"qtool/internal/rounding"
	"qtool/internal/tensor"
	"qtool/internal/text"
)

// Encoded is a model's plan with every encoding chosen.
type Encoded struct {
	Plan *plan.Plan
	Form plan.Form
	// Layers are those of the plan, in its order.
	Layers []*Layer
	// Quantizers are in the order in which layers first need them, and Ports holds one for each of the plan's Boundary.
	Quantizers, Ports []*Quantizer
	// RoundBlocks returns the codes of a weight in blocks. Such weights may not fit in memory together, so each is
	// rounded when its turn comes.
	RoundBlocks func(*Layer) (*rounding.Blocks, error)
}

// Layer is a layer of the plan, bound to the graph.
type Layer struct {
	*plan.Layer
	RootNode, LastNode *ir.Node
	// Inputs are the activations and the constants in their place.
	Inputs, Weights []*Operand
	Bias            *Operand
	// Result is the quantizer through which all readers take the first output, or nil.
	Result *Quantizer
}

func (l *Layer) String() string { return l.RootNode.String() }

// InBlocks reports whether the layer's weight has a scale for each block. Such a layer has only one.
func (l *Layer) InBlocks() bool { return len(l.Weights) > 0 && l.Weights[0].InBlocks() }

// Operand is an operand of the plan with its encoding.
type Operand struct {
	*plan.Operand
	Use ir.Use
	// Quantizer is set for an activation. The other fields are for constants.
	Quantizer *Quantizer
	Encoding  quant.Encoding
	// Codes is nil for a constant that is not quantized here, such as a weight that came quantized.
	Codes *tensor.Tensor
	// Floats, if set, takes the constant's place: a corrected bias, or for the fakequant form a weight with each value
	// moved that would not round to its code.
	Floats *tensor.Tensor
	// Drift is the mean error that a weight's rounding adds to each output channel, if the bias cancels it.
	Drift []float64
}

// Quantizer is a Q/DQ pair on a computed value.
type Quantizer struct {
	Value *ir.Value
	// Name is that of the value in the prepared model.
	Name   string
	Format quant.Format
	Params quant.Params
	// Produced is set when the value's layer writes integers, so that every reader must take those.
	Produced bool
	// Given is set when the model's own Q/DQ already apply the encoding.
	Given bool
	// Leader stands for all the quantizers that share this one's encoding. It is nil when the encoding is fixed.
	Leader *Quantizer

	integers    *ir.Value
	dequantized map[*ir.Graph]*ir.Value
}

func (q *Quantizer) String() string { return fmt.Sprintf("value %q", q.Name) }

// Integers returns the output of the quantizer's QuantizeLinear once Write has run, or nil if it needed none.
func (q *Quantizer) Integers() *ir.Value { return q.integers }

// Options say how to write.
type Options struct {
	// Spill, which may be nil, takes the weights in blocks. It must stay open while the model is in use.
	Spill    *onnxio.Spill
	Progress text.Progress
}

// Written says what Write did that the plan does not.
type Written struct {
	Boundary []plan.Port
	Warnings []string
	// BlockWeights counts the weights stored in blocks, and BlockBits the room that they and their scales take.
	BlockWeights int
	BlockBits    float64
}

type writer struct {
	*Encoded
	Options
	ctx     context.Context
	model   *ir.Model
	names   *ir.Names
	written Written
	// stored remembers the quantized constants written so far, so that readers with equal needs share one.
	stored map[*ir.Value][]*storedConstant
	// dynamic holds the DynamicQuantizeLinear of each value in each graph.
	dynamic map[valueInGraph]*ir.Node
	// blockInputs holds each value that is quantized in blocks, as its readers take it.
	blockInputs map[blockInput]*ir.Value
	// pinned holds the constants that must stay in their graphs and types, such as those of weights in blocks.
	pinned map[*ir.Value]bool
}

// workarounds are the passes that a backend may list.
var workarounds = map[plan.Workaround]func(*writer){
	plan.ShieldFloatLayers:  (*writer).shieldFloatLayers,
	plan.ShieldWideProducts: (*writer).shieldWideProducts,
	plan.ShieldPadding:      (*writer).shieldPadding,
	plan.ShieldCaptures:     (*writer).shieldCaptures,
	plan.ShieldFromHTP:      (*writer).shieldFromHTP,
	plan.ShieldFusions:      (*writer).shieldFusions,
	plan.KeepWeightsPlain:   (*writer).keepWeightsPlain,
	plan.UnshareCodes:       (*writer).unshareCodes,
}

// Write quantizes m, the model that e was made for, in place. It uses e up.
func Write(ctx context.Context, m *ir.Model, e *Encoded, opts Options) (*Written, error) {
	w := &writer{
		Encoded: e, Options: opts, ctx: ctx, model: m, names: ir.NewNames(m),
		stored: map[*ir.Value][]*storedConstant{}, dynamic: map[valueInGraph]*ir.Node{}, pinned: map[*ir.Value]bool{},
		blockInputs: map[blockInput]*ir.Value{},
	}
	w.writeActivations()
	w.writeConstants()
	if err := w.writeBlocks(); err != nil {
		return nil, err
	}
	if err := w.writeBoundary(); err != nil {
		return nil, err
	}
	for _, name := range e.Plan.Workarounds {
		pass := workarounds[name]
		if pass == nil {
			return nil, fmt.Errorf("the plan asks for the workaround %q, which this qtool lacks", name)
		}
		pass(w)
	}
	if e.Form == plan.QOperator {
		w.lowerToOperators()
	}
	plan.Remove(m)
	m.Graph.Prune()
	w.compact()
	if err := w.narrowRemainder(); err != nil {
		return nil, err
	}
	if err := m.Check(); err != nil {
		return nil, fmt.Errorf("internal error: convert broke the graph: %w", err)
	}
	return &w.written, ctx.Err()
}

// LayersIn returns the layers that have one of the modes.
func (e *Encoded) LayersIn(modes ...plan.Mode) []*Layer {
	return slices.DeleteFunc(slices.Clone(e.Layers), func(l *Layer) bool { return !slices.Contains(modes, l.Mode) })
}
