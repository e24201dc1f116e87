package prepare

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"qtool/internal/backend"
	"qtool/internal/ir"
	"qtool/internal/plan"
	"qtool/internal/qdq"
	"qtool/internal/quant"
	"qtool/internal/recipe"
)

// chooseTypes returns the pattern's first combination that honours the settings, or why there is none.
func chooseTypes(u *unit, s recipe.Settings) (*backend.Types, string) {
	mode := cmp.Or(s.Mode, plan.Static)
	if mode != plan.Static && u.weight == nil {
		return nil, fmt.Sprintf("%s quantization covers only layers with weights", mode)
	}
	if mode == plan.Dynamic && len(u.inputs) > 0 && !u.root.Is("MatMul", "Gemm") {
		return nil, "dynamic quantization covers only MatMul, Gemm and embeddings"
	}
	if mode == plan.WeightOnly && !isFloatMatrix(u) {
		return nil, "weight-only quantization covers only the float matrices of MatMul, Gemm and embeddings"
	}
	for _, t := range u.pattern.Combinations {
		if t.Mode == mode && (mode == plan.WeightOnly || allows(t.Activation, s.Activations)) &&
			(u.weight == nil || allowsWeights(t.Weight, s.Weights)) {
			return t, ""
		}
	}
	wanted := []string{string(mode) + " quantization"}
	if words := integerWords(s.Activations); len(words) > 0 {
		wanted = append(wanted, strings.Join(words, " ")+" activations")
	}
	if words := weightWords(s.Weights); len(words) > 0 && u.weight != nil {
		wanted = append(wanted, strings.Join(words, " ")+" weights")
	}
	return nil, fmt.Sprintf("the backend's %s pattern cannot run %s", u.pattern.Name, strings.Join(wanted, " with "))
}

func isFloatMatrix(u *unit) bool {
	v := read(*u.weight)
	return u.weight.Node == u.root && v.IsConst() && v.Const.Rank() == 2 && plan.LayoutOf(u.root, v.Const.Shape).Axis >= 0
}

func allows(n backend.Integers, c recipe.IntegerChoice) bool {
	return (c.Type == 0 || c.Type == n.Type) && (c.Bits == 0 || c.Bits == n.Type.Bits()) &&
		(c.Symmetric == nil || slices.Contains(n.Symmetric, *c.Symmetric))
}

func allowsWeights(w backend.Weights, c recipe.WeightChoice) bool {
	return allows(w.Integers, c.IntegerChoice) && (c.Granularity == "" || slices.Contains(w.Granularity, c.Granularity)) &&
		(c.BlockSize == 0 || slices.Contains(w.BlockSizes, c.BlockSize))
}

func integerWords(c recipe.IntegerChoice) []string {
	var words []string
	if c.Symmetric != nil {
		words = append(words, map[bool]string{true: "symmetric", false: "asymmetric"}[*c.Symmetric])
	}
	if c.Bits != 0 {
		words = append(words, fmt.Sprintf("%d-bit", c.Bits))
	}
	if c.Type != 0 {
		words = append(words, c.Type.String())
	}
	return words
}

func weightWords(c recipe.WeightChoice) []string {
	words := integerWords(c.IntegerChoice)
	if c.Granularity != "" {
		words = append(words, "per-"+string(c.Granularity))
	}
	if c.BlockSize != 0 {
		words = append(words, fmt.Sprintf("block-%d", c.BlockSize))
	}
	return words
}

func scheme(n backend.Integers, c recipe.IntegerChoice) quant.Format {
	if c.Symmetric != nil {
		return n.Format(*c.Symmetric)
	}
	return n.Format(n.Symmetric[0])
}

func activation(s quant.Format, c recipe.Choice) plan.Activation {
	return plan.Activation{Format: s, Observer: c.Observer, Percentile: c.Percentile, Precedence: c.Precedence}
}

func operand(use ir.Use) plan.Operand { return plan.Operand{Node: use.Node.Name, Index: use.Index} }

// describe fills in the layer of a unit that is to be quantized with the given types.
func describe(u *unit, types *backend.Types, choice recipe.Choice) {
	l, p := &u.layer, u.pattern
	l.Mode, l.Lower, l.Reason = types.Mode, p.Lower, fmt.Sprintf("matches the backend's %s pattern", p.Name)
	if types.Emulated && p.Lower != plan.IntegerGather {
		l.Lower = ""
	}
	if u.weight != nil {
		l.Weight = describeWeight(u, types, choice)
	}
	// A table of embeddings has no activation to quantize.
	if len(u.inputs) == 0 && u.weight != nil {
		l.Mode = plan.WeightOnly
	}
	if l.Mode == plan.WeightOnly {
		return
	}
	l.Activation = activation(scheme(types.Activation, choice.Activations), choice)
	tensors := describeInputs(u, types)
	if l.Mode == plan.Dynamic {
		return
	}
	if u.bias != nil && len(l.Inputs) > 0 && qdq.Dequantizer(read(*u.bias)) == nil {
		l.Bias = &plan.Bias{Operand: operand(*u.bias), Integer: types.Bias.IsInteger(), Correct: recipe.On(choice.BiasCorrection)}
	}
	l.Output = cmp.Or(p.OutputByTensors[tensors], p.Output)
	if l.Output == plan.Fixed {
		l.Fixed = quant.Params(p.Fixed[types.Activation.Type])
	}
	l.AbsorbClamp = slices.Contains(p.Fuse, backend.AbsorbClamp) && len(u.nodes) > 1 && u.last().Is("Relu", "Clip")
}

// describeInputs lists the operands to quantize, and returns how many of them are not constants.
func describeInputs(u *unit, types *backend.Types) (tensors int) {
	l := &u.layer
	for _, use := range u.inputs {
		switch {
		case !read(use).IsConst():
			tensors++
		case u.pattern.Constants == "float":
			continue
		case u.pattern.Constants == "weight":
			l.Constants = scheme(types.Weight.Integers, recipe.IntegerChoice{})
		default:
			l.Constants = l.Activation.Format
		}
		// The root's first operand leads, since the bias's scale comes from it.
		if use.Node == u.root && use.Index == 0 {
			l.Inputs = slices.Insert(l.Inputs, 0, operand(use))
		} else {
			l.Inputs = append(l.Inputs, operand(use))
		}
	}
	return tensors
}

func describeWeight(u *unit, types *backend.Types, choice recipe.Choice) *plan.Weight {
	allowed := types.Weight
	w := &plan.Weight{Operand: operand(*u.weight), Format: scheme(allowed.Integers, choice.Weights.IntegerChoice)}
	layout := plan.LayoutOf(u.root, qdq.Stored(read(*u.weight)).Shape)
	granularity := cmp.Or(choice.Weights.Granularity, allowed.Granularity[0])
	w.PerChannel = granularity != quant.PerTensor && layout.Axis >= 0
	if granularity == quant.PerBlock && len(allowed.BlockSizes) > 0 {
		w.Block = cmp.Or(choice.Weights.BlockSize, allowed.BlockSizes[0])
	}
	// Depthwise kernels widen their operands first, and a lookup adds nothing.
	if w.Format.Symmetric && !layout.Depthwise() && len(u.inputs) > 0 {
		w.PairSum = allowed.PairSum
	}
	if w.Block > 0 {
		w.Packed, w.AccuracyLevel = allowed.Packed, allowed.AccuracyLevel
	}
	if w.Block > 0 || choice.Rounding == plan.GPTQ {
		w.Rounding = choice.Rounding
	} else if choice.Rounding != plan.Nearest && diffuses(u.root, layout, w) {
		w.Rounding = plan.Diffuse
	}
	return w
}

// diffuses reports whether n's taps read neighbouring values, and its integers have room to spare for diffusion.
func diffuses(n *ir.Node, layout plan.Layout, w *plan.Weight) bool {
	const leastPairSum = 16
	return n.Is("Conv") && layout.Taps > 1 && !slices.ContainsFunc(n.Ints("dilations"), func(d int) bool { return d != 1 }) &&
		w.Format.Type.Bits() == 8 && (w.PairSum == 0 || w.PairSum >= leastPairSum)
}
