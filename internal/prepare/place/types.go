package place

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"qtool/internal/backend"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/recipe"
)

// chooseTypes returns the pattern's first combination that honours the settings, or why there is none.
func (p *placer) chooseTypes(l *layer, s recipe.Settings) (*backend.Types, string) {
	mode := cmp.Or(s.Mode, plan.Static)
	if mode != plan.Static && !l.weighted() {
		return nil, fmt.Sprintf("%s quantization covers only layers with weights", mode)
	}
	if mode == plan.Dynamic && len(l.Inputs) > 0 && (!opinfo.Is(l.Root, opinfo.MatrixProduct) || len(l.Weights) > 1) {
		return nil, "dynamic quantization covers only MatMul, Gemm and embeddings"
	}
	if mode == plan.WeightOnly && !isFloatMatrix(l) {
		return nil, "weight-only quantization covers only the float matrices of MatMul, Gemm and embeddings"
	}
	allowed := l.Pattern.Combinations
	if storage := p.backend.StorageTypes(); mode == plan.Storage && storage != nil {
		allowed = []*backend.Types{storage}
	}
	for _, t := range allowed {
		if t.Mode == mode && (!mode.QuantizesActivations() || allows(t.Activation, s.Activations)) &&
			(!l.weighted() || allowsWeights(t.Weight, s.Weights)) {
			return t, ""
		}
	}
	wanted := []string{string(mode) + " quantization"}
	if words := integerWords(s.Activations); len(words) > 0 {
		wanted = append(wanted, strings.Join(words, " ")+" activations")
	}
	if words := weightWords(s.Weights); len(words) > 0 && l.weighted() {
		wanted = append(wanted, strings.Join(words, " ")+" weights")
	}
	return nil, fmt.Sprintf("the backend's %s pattern cannot run %s", l.Pattern.Name, strings.Join(wanted, " with "))
}

func isFloatMatrix(l *layer) bool {
	use := l.Weights[0]
	v := use.Value()
	return len(l.Weights) == 1 && use.Node == l.Root && v.IsConst() && v.Const.Rank() == 2 && plan.LayoutOf(use).Axis >= 0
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
