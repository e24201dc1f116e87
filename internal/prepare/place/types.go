package place

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"qtool/internal/backend"
	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/recipe"
)

// chooseTypes returns the pattern's first combination that honours the settings, or why there is none.
func (p *placer) chooseTypes(l *layer, s recipe.Settings) (*backend.Types, string) {
	mode := cmp.Or(s.Mode, plan.Static)
	// The state of a recurrent layer is out of an observer's reach, so its kernel finds the ranges.
	if mode == plan.Static && isFloatLSTM(l) && !offers(l.Pattern.Combinations, mode) && s.Activations.Bits <= 8 {
		mode = plan.Dynamic
	}
	if limit := limitOf(mode, l); limit != "" {
		return nil, limit
	}
	allowed := l.Pattern.Combinations
	if storage := p.backend.StorageTypes(); mode == plan.Storage && storage != nil {
		allowed = []*backend.Types{storage}
	}
	for _, t := range allowed {
		if honours(t, mode, s, l.weighted()) {
			return t, ""
		}
	}
	return nil, fmt.Sprintf("the backend's %s pattern cannot run %s", l.Pattern.Name, describeChoice(mode, s, l.weighted()))
}

func honours(t *backend.Types, mode plan.Mode, s recipe.Settings, weighted bool) bool {
	return t.Mode == mode && (!mode.QuantizesActivations() || allows(t.Activation, s.Activations)) && (!weighted || allowsWeights(t.Weight, s.Weights))
}

func describeChoice(mode plan.Mode, s recipe.Settings, weighted bool) string {
	wanted := []string{string(mode) + " quantization"}
	if words := integerWords(s.Activations); len(words) > 0 {
		wanted = append(wanted, strings.Join(words, " ")+" activations")
	}
	if words := weightWords(s.Weights); len(words) > 0 && weighted {
		wanted = append(wanted, strings.Join(words, " ")+" weights")
	}
	return strings.Join(wanted, " with ")
}

// limitOf says why a mode cannot take l on any backend, or returns "".
func limitOf(mode plan.Mode, l *layer) string {
	product := opinfo.Is(l.Root, opinfo.MatrixProduct) && len(l.Weights) == 1
	switch {
	case mode != plan.Static && !l.weighted():
		return fmt.Sprintf("%s quantization covers only layers with weights", mode)
	case mode == plan.Dynamic && len(l.Inputs) > 0 && !product && !isFloatLSTM(l):
		return "dynamic quantization covers only MatMul, Gemm, LSTM and embeddings"
	case mode == plan.WeightOnly && !isFloatMatrix(l):
		return "weight-only quantization covers only the float matrices of MatMul, Gemm and embeddings"
	}
	return ""
}

// covers reports whether l's pattern has the mode at all. If so, it is the recipe's types that the backend cannot honour.
func covers(l *layer, mode plan.Mode) bool {
	mode = cmp.Or(mode, plan.Static)
	return limitOf(mode, l) == "" && offers(l.Pattern.Combinations, mode)
}

func isFloatLSTM(l *layer) bool {
	return l.Root.Is("LSTM") && len(l.Weights) == 2 && l.Root.Attr("hidden_size") != nil &&
		!slices.ContainsFunc(l.Weights, func(use ir.Use) bool { return !use.Value().IsConst() || plan.LayoutOf(use).Axis < 0 })
}

// wholeBlock returns the first allowed block size, or the one wanted, that divides l's input channels, or else 0.
func wholeBlock(l *layer, allowed backend.Weights, wanted int) int {
	for _, size := range allowed.BlockSizes {
		if (wanted == 0 || wanted == size) && plan.LayoutOf(l.Weights[0]).Inputs%size == 0 {
			return size
		}
	}
	return 0
}

func isFloatMatrix(l *layer) bool {
	use := l.Weights[0]
	v := use.Value()
	return len(l.Weights) == 1 && use.Node == l.Root && v.IsConst() && v.Const.Rank() == 2 && plan.LayoutOf(use).Axis >= 0
}

// allows takes a float or a type of 2 bits only when the recipe asks for it.
func allows(n backend.Integers, c recipe.IntegerChoice) bool {
	if c.Type == 0 && (n.Type.IsFloat() || n.Type.Bits() == 2 && c.Bits == 0) {
		return false
	}
	return (c.Type == 0 || c.Type == n.Type) && (c.Bits == 0 || c.Bits == n.Type.Bits()) &&
		(c.Symmetric == nil || slices.Contains(n.Symmetric, *c.Symmetric))
}

func allowsWeights(w backend.Weights, c recipe.WeightChoice) bool {
	return allows(w.Integers, c.IntegerChoice) && (c.Granularity == "" || slices.Contains(w.Granularity, c.Granularity)) &&
		(c.Scales == 0 || c.Scales == w.Scales || w.Packed && !c.Scales.IsMinifloat()) && (c.BlockSize == 0 || slices.Contains(w.BlockSizes, c.BlockSize))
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
	if c.Scales != 0 {
		words = append(words, c.Scales.String()+"-scaled")
	}
	return words
}
