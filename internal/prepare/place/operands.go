package place

import (
	"cmp"
	"fmt"
	"slices"

	"qtool/internal/backend"
	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/qdq"
	"qtool/internal/quant"
	"qtool/internal/recipe"
	"qtool/internal/tensor"
)

// format returns the backend's number format with the symmetry that the recipe asks for.
func format(n backend.Integers, c recipe.IntegerChoice) quant.Format {
	if c.Symmetric != nil {
		return n.Format(*c.Symmetric)
	}
	return n.Format(n.Symmetric[0])
}

func activation(f quant.Format, c recipe.Choice) plan.Activation {
	return plan.Activation{Format: f, Observer: c.Observer, Percentile: c.Percentile, Precedence: c.Precedence}
}

// describe fills in the plan of a layer that is to be quantized with the given types.
func describe(l *layer, types *backend.Types, choice recipe.Choice) {
	planned, p := &l.planned, l.Pattern
	planned.Mode, planned.Lower = types.Mode, p.Lower
	planned.Reason = fmt.Sprintf("matches the backend's %s pattern", p.Name)
	if types.Emulated && p.Lower != plan.IntegerGather {
		planned.Lower = ""
	}
	// A table of embeddings has no activation to quantize.
	if len(l.Inputs) == 0 && l.weighted() && planned.Mode != plan.Storage {
		planned.Mode = plan.WeightOnly
	}
	if planned.Mode.QuantizesActivations() {
		planned.Activation = activation(format(types.Activation, choice.Activations), choice)
		planned.Operands = inputOperands(l, types)
	}
	hasInputs := len(planned.Operands) > 0
	for _, use := range l.Weights {
		planned.Operands = append(planned.Operands, weightOperand(l, use, types.Weight, choice))
	}
	if planned.Mode != plan.Static {
		return
	}
	if l.Bias != nil && hasInputs && qdq.Dequantizer(l.Bias.Value()) == nil {
		options := plan.BiasOptions{Correct: recipe.On(choice.BiasCorrection)}
		planned.Operands = append(planned.Operands, plan.BiasOperand(plan.InputOf(*l.Bias), types.Bias.IsInteger(), options))
	}
	planned.Output = p.OutputFor(len(planned.OperandsIn(plan.ActivationRole)))
	if planned.Output == plan.Fixed {
		planned.Fixed = quant.Params(p.Fixed[types.Activation.Type])
	}
	planned.AbsorbClamp = slices.Contains(p.Fuse, backend.AbsorbClamp) && len(l.Nodes) > 1 && qdq.IsClamp(l.Last())
	// Only a quantizer absorbs the clamp, and a target runs a product with a float clamp after it in float.
	if planned.AbsorbClamp && planned.Output == plan.Optional {
		planned.Output = plan.Own
	}
}

// correctStoredBias gives a layer that computes in float a bias to correct.
func correctStoredBias(l *layer, choice recipe.Choice) {
	if l.Bias != nil && len(l.Weights) == 1 && opinfo.IsProduct(l.Root) && recipe.On(choice.BiasCorrection) &&
		!l.Root.Input(0).IsConst() && qdq.Dequantizer(l.Bias.Value()) == nil {
		bias := plan.BiasOperand(plan.InputOf(*l.Bias), false, plan.BiasOptions{Correct: true})
		l.planned.Operands = append(l.planned.Operands, bias)
	}
}

// inputOperands lists the activations to quantize, and the constants that stand in the place of one.
func inputOperands(l *layer, types *backend.Types) []plan.Operand {
	var operands []plan.Operand
	for _, use := range l.Inputs {
		o := plan.Operand{Input: plan.InputOf(use), Role: plan.ActivationRole, Scheme: l.planned.Activation.Format.PerTensor()}
		if use.Value().IsConst() {
			o.Role = plan.ConstantRole
			switch l.Pattern.ConstantRole() {
			case backend.Ignored:
				continue
			case backend.Weight:
				o.Scheme = format(types.Weight.Integers, recipe.IntegerChoice{}).PerTensor()
			}
		}
		// The root's first operand leads, since the bias's scale comes from it.
		if use == (ir.Use{Node: l.Root}) {
			operands = slices.Insert(operands, 0, o)
		} else {
			operands = append(operands, o)
		}
	}
	return operands
}

func weightOperand(l *layer, use ir.Use, allowed backend.Weights, choice recipe.Choice) plan.Operand {
	layout, block := plan.LayoutOf(use), 0
	granularity := cmp.Or(choice.Weights.Granularity, allowed.Granularity[0])
	if granularity == quant.PerBlock {
		block = cmp.Or(choice.Weights.BlockSize, allowed.BlockSizes[0])
	}
	scheme := plan.WeightScheme(format(allowed.Integers, choice.Weights.IntegerChoice), granularity, block, layout)
	w := plan.Operand{Input: plan.InputOf(use), Role: plan.WeightRole, Scheme: scheme}
	// Depthwise kernels widen their operands first, and a lookup adds nothing.
	if scheme.Format.Symmetric && !layout.Depthwise() && len(l.Inputs) > 0 {
		w.PairSum = allowed.PairSum
	}
	// Without a layout, as in a batch of matrices, any two weights may be a pair.
	if layout.Axis < 0 {
		w.Scheme.Format, w.PairSum = withoutPairs(scheme.Format, w.PairSum), 0
	}
	if w.InBlocks() {
		w.Packed, w.AccuracyLevel = allowed.Packed, allowed.AccuracyLevel
		w.Scheme.Format.Scales, w.TensorRT = allowed.Scales, allowed.TensorRT
		if allowed.Packed && choice.Weights.Scales == tensor.Float16 && use.Value().Const.Type == tensor.Float32 {
			w.Scheme.Format.Scales = tensor.Float16
		}
		w.BlockInput = allowed.TensorRT && (choice.Weights.FloatInput == nil || !*choice.Weights.FloatInput) && hasRowsOfInputs(use.Node)
	}
	if w.InBlocks() || choice.Rounding == plan.GPTQ {
		w.Rounding = choice.Rounding
	} else if choice.Rounding != plan.Nearest && diffuses(use.Node, layout, &w) {
		w.Rounding = plan.Diffuse
	}
	return w
}

// hasRowsOfInputs reports whether n multiplies the last axis of an input with two or three, which is what TensorRT
// can quantize in blocks.
func hasRowsOfInputs(n *ir.Node) bool {
	rank := n.Input(0).Type.Rank()
	return opinfo.Is(n, opinfo.MatrixProduct) && n.Int("transA", 0) == 0 && !n.Input(0).IsConst() && (rank == 2 || rank == 3)
}

// leastDiffusedPairSum keeps the step that diffusion takes from a pair's range to a small part of it.
const leastDiffusedPairSum = 16

// diffuses reports whether n's taps read neighbouring values, and its integers have room to spare for diffusion.
func diffuses(n *ir.Node, layout opinfo.Layout, w *plan.Operand) bool {
	dilated := slices.ContainsFunc(n.Ints("dilations"), func(d int) bool { return d != 1 })
	return opinfo.Is(n, opinfo.Convolution) && layout.Taps > 1 && !dilated &&
		w.Scheme.Format.Type.Bits() == 8 && !w.Scheme.Format.IsFloat() && (w.PairSum == 0 || w.PairSum >= leastDiffusedPairSum)
}
