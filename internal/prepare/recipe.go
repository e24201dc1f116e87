package prepare

import (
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
	early.Default = withoutLateSettings(r.Default)
	early.Rules = nil
	for _, rule := range r.Rules {
		rule.Settings = withoutLateSettings(rule.Settings)
		rule.Mode, rule.Activations = "", recipe.IntegerChoice{}
		if rule.Settings != (recipe.Settings{}) {
			early.Rules = append(early.Rules, rule)
		}
	}
	return &early
}

func withoutLateSettings(s recipe.Settings) recipe.Settings {
	s.Float, s.BiasCorrection = nil, nil
	s.Observer, s.Percentile, s.Rounding = "", 0, ""
	return s
}

// CheckSelectors fails on a rule or scope of the recipe that picks none of the nodes of m or of its local functions.
func CheckSelectors(m *ir.Model, r *recipe.Recipe) error {
	if len(r.Rules) == 0 && len(r.Keep) == 0 || plan.IsPrepared(m) {
		return nil
	}
	selector, c := r.Selector(), rewrite.NewContext(m.Clone())
	c.Keep = selector.Kept
	var userNodes []ir.Source
	note := func() {
		for n := range c.Model.Nodes() {
			userNodes = append(userNodes, n.Sources...)
		}
	}
	note()
	if err := rewrite.InlineFunctions(c); err != nil {
		return err
	}
	note()
	return selector.Check(userNodes)
}
