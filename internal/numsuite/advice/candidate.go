package advice

import (
	"cmp"
	"slices"

	"qtool/internal/backend"
	"qtool/internal/ir"
	"qtool/internal/numsuite/match"
	"qtool/internal/plan"
	"qtool/internal/qdq"
	"qtool/internal/recipe"
	"qtool/internal/tensor"
)

const dynamicRecipe = "dynamic"

// recipeLike names the shipped recipe with the mode and the types that the candidate shows. Any 8-bit static
// quantizer means the default, which is free to choose other modes for some layers.
func recipeLike(m *match.Matcher) string {
	if name := floatRecipeOf(m.Cand.Model); name != "" {
		return name
	}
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
		switch {
		case granularity == "":
			if elem.IsHalf() && name == recipe.Default {
				name = elem.String()
			}
		case elem.Bits() == 2:
			return "int2-weights"
		case elem.Bits() == 4:
			name = "int4-weights"
		case name != "int4-weights":
			name = "int8-weights"
		}
	}
	return name
}

// floatRecipeOf names the recipe of the small floats that a model dequantizes, or returns "".
func floatRecipeOf(m *ir.Model) (name string) {
	for n := range m.Nodes() {
		if !qdq.IsDequantize(n) || n.Input(1) == nil {
			continue
		}
		switch codes := qdq.Read(n); {
		case !codes.Format.IsFloat():
		case codes.Format.Type.Bits() == 4 && n.Input(1).Type.Elem == tensor.Float8E8M0:
			return "mxfp4"
		case codes.Format.Type.Bits() == 4:
			return "nvfp4"
		case codes.Block > 0:
			name = "mxfp8"
		default:
			name = cmp.Or(name, "float8")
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
