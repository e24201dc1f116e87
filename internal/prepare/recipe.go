package prepare

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/plan"
	"qtool/internal/recipe"
	"qtool/internal/rewrite"
)

// RecipeForRewrite returns r without the choices that are made after Rewrite. The passes see nothing else, so two
// recipes for which it is equal rewrite a model alike, and lifting one layer leaves the others as they were.
func RecipeForRewrite(r *recipe.Recipe) *recipe.Recipe {
	early := *r
	early.Description, early.IO, early.BitsPerWeight = "", recipe.IO{}, 0
	early.Steps.Choose, early.Steps.WeighClipping, early.AimSQNR = nil, nil, nil
	early.Default = withoutLateSettings(r.Default)
	early.Rules, early.Learning = nil, recipe.Learning{}
	for _, rule := range r.Rules {
		rule.Settings = withoutLateSettings(rule.Settings)
		if rule.Mode == plan.Storage || rule.Mode == plan.WeightOnly {
			rule.Weights = recipe.WeightChoice{}
		}
		rule.Mode, rule.Activations = "", recipe.IntegerChoice{}
		if rule.Settings != (recipe.Settings{}) {
			early.Rules = append(early.Rules, rule)
		}
	}
	return &early
}

func withoutLateSettings(s recipe.Settings) recipe.Settings {
	s.Float, s.Float32, s.BiasCorrection = nil, nil, nil
	s.Observer, s.Percentile, s.Rounding = "", 0, ""
	return s
}

// WithoutFitting returns r with its weights rounded in ways that need no pass over the data.
func WithoutFitting(r *recipe.Recipe) *recipe.Recipe {
	quick := *r
	quick.BitsPerWeight, quick.Rules = 0, slices.Clone(r.Rules)
	for i := range quick.Rules {
		if quick.Rules[i].Rounding == plan.GPTQ {
			quick.Rules[i].Rounding = plan.Search
		}
	}
	// For a weight that is not in blocks, search is the usual rounding.
	if quick.Default.Rounding == "" || quick.Default.Rounding == plan.GPTQ {
		quick.Default.Rounding = plan.Search
	}
	return &quick
}

// CheckSelectors fails on a rule or scope of the recipe that picks none of the nodes of m or of its local functions.
// A selector may pick its nodes in one of the siblings instead.
func CheckSelectors(m *ir.Model, r *recipe.Recipe, siblings ...*ir.Model) error {
	if len(r.Rules) == 0 && len(r.Keep) == 0 || plan.IsPrepared(m) {
		return nil
	}
	selector := r.Selector()
	var userNodes []ir.Source
	note := func(m *ir.Model) {
		for n := range m.Nodes() {
			userNodes = append(userNodes, n.Sources...)
		}
	}
	for _, model := range append([]*ir.Model{m}, siblings...) {
		c := rewrite.NewContext(model.Clone())
		c.Keep = selector.Kept
		note(c.Model)
		if err := rewrite.InlineFunctions(c); err != nil {
			return err
		}
		note(c.Model)
		if selector.Check(userNodes) == nil {
			return nil
		}
	}
	return selector.Check(userNodes)
}
