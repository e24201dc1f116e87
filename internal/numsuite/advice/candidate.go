package advice

import (
	"slices"

	"qtool/internal/backend"
	"qtool/internal/ir"
	"qtool/internal/numsuite/match"
	"qtool/internal/plan"
	"qtool/internal/qdq"
	"qtool/internal/recipe"
)

const dynamicRecipe = "dynamic"

// recipeLike names the shipped recipe with the mode and the types that the candidate shows. Any 8-bit static
// quantizer means the default, which is free to choose other modes for some layers.
func recipeLike(m *match.Matcher) string {
	var wide, dynamic bool
	for _, q := range m.Cand.Quantizers {
		switch {
		case !qdq.IsQuantize(q.Integers.Producer()):
			dynamic = true
		case q.Encoding.Format.Type.Bits() == 16:
			wide = true
		default:
			return recipe.Default
		}
	}
	if wide {
		return "int16-activations"
	}
	if dynamic {
		return dynamicRecipe
	}
	name := recipe.Default
	for _, l := range m.Layers {
		elem, granularity := m.Storage(l)
		if granularity != "" && elem.Bits() < 8 {
			return "int4-weights"
		}
		if granularity != "" {
			name = "int8-weights"
		}
	}
	return name
}

// formOf returns operator form if the candidate is in it and the backend has it, and otherwise the backend's first form.
func formOf(cand *ir.Model, b *backend.Backend) plan.Form {
	for n := range cand.Nodes() {
		// Dynamic quantization is written with integer operators in every form.
		op := qdq.ReadOperator(n)
		static := op != nil && (op.Output.Scale != nil || qdq.IsQuantize(n.Input(0).Producer()))
		if static && slices.Contains(b.Formats, plan.QOperator) {
			return plan.QOperator
		}
	}
	return b.Formats[0]
}
