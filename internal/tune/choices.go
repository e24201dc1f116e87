package tune

import (
	"cmp"
	"reflect"

	"qtool/internal/convert"
	"qtool/internal/ir"
	"qtool/internal/pipeline"
	"qtool/internal/plan"
	"qtool/internal/recipe"
)

// choicesOf returns the settings that each layer ended up with, the open ones filled in.
func choicesOf(b *pipeline.Result) map[string]recipe.Settings {
	selector, choices := b.Recipe.Selector(), map[string]recipe.Settings{}
	for _, l := range b.Summary.Layers {
		if _, seen := choices[l.Name]; seen && l.Mode == plan.Float {
			continue
		}
		asked := selector.Choose(&ir.Node{Op: l.Op, Sources: []ir.Source{{Name: l.Name, Op: l.Op}}})
		s := recipe.Settings{Float: new(l.Mode == plan.Float)}
		if l.Mode == plan.Static {
			a := l.Activation
			s.Activations = recipe.IntegerChoice{Type: a.Format.Type, Symmetric: &a.Format.Symmetric}
			if s.Observer = cmp.Or(a.Observer, convert.DefaultObserver); s.Observer == "percentile" {
				s.Percentile = a.Percentile
			}
		}
		if w := l.Weight(); w != nil {
			s.Mode, s.Weights, s.Rounding = cmp.Or(asked.Mode, plan.Static), weightChoice(w), cmp.Or(w.Rounding, plan.Nearest)
			s.BiasCorrection, s.Smoothing = new(recipe.On(asked.BiasCorrection)), asked.Smoothing
		}
		choices[l.Name] = s
	}
	return choices
}

func weightChoice(w *plan.Operand) recipe.WeightChoice {
	c := recipe.WeightChoice{Granularity: w.Scheme.Granularity, BlockSize: w.Scheme.Block}
	c.Type, c.Symmetric = w.Scheme.Format.Type, &w.Scheme.Format.Symmetric
	if w.Scheme.Format.HasCoarseScales() {
		c.Scales, c.FloatInput = w.Scheme.Format.Scales, new(!w.BlockInput)
	}
	return c
}

// changes returns the settings of to that are not those of from.
func changes(from, to recipe.Settings) recipe.Settings {
	return recipe.Settings{
		Float: changed(from.Float, to.Float), Mode: changed(from.Mode, to.Mode),
		Activations: changed(from.Activations, to.Activations), Weights: changed(from.Weights, to.Weights),
		Observer: changed(from.Observer, to.Observer), Percentile: changed(from.Percentile, to.Percentile),
		Rounding: changed(from.Rounding, to.Rounding), BiasCorrection: changed(from.BiasCorrection, to.BiasCorrection),
		Smoothing: changed(from.Smoothing, to.Smoothing),
	}
}

func changed[T any](from, to T) (result T) {
	if reflect.DeepEqual(from, to) {
		return result
	}
	return to
}
