package tune

import (
	"cmp"
	"slices"

	"qtool/internal/convert"
	"qtool/internal/dataset"
	"qtool/internal/pipeline"
	"qtool/internal/recipe"
)

// Variant is a recipe with a short name.
type Variant struct {
	Name   string
	Recipe *recipe.Recipe
}

// Vary returns base with other default settings.
func Vary(base *recipe.Recipe, name string, s recipe.Settings) Variant {
	return Variant{name, withDefault(base, s)}
}

// Observers returns a variant of base for each way of choosing ranges that is worth trying, but for its own.
func Observers(base *recipe.Recipe) []Variant {
	var variants []Variant
	for _, name := range []string{"mse", "minmax", "percentile"} {
		if name != cmp.Or(base.Default.Observer, convert.DefaultObserver) {
			variants = append(variants, Vary(base, name, recipe.Settings{Observer: name}))
		}
	}
	return variants
}

// with returns a copy of r with more rules.
func with(r *recipe.Recipe, rules ...recipe.Rule) *recipe.Recipe {
	changed := *r
	changed.Rules = slices.Concat(r.Rules, rules)
	return &changed
}

// withDefault returns a copy of r whose defaults give way to s.
func withDefault(r *recipe.Recipe, s recipe.Settings) *recipe.Recipe {
	changed := with(r)
	if changed.Default = r.Default.With(s); changed.Default.Observer != "percentile" {
		changed.Default.Percentile = 0
	}
	return changed
}

func withRecipe(job pipeline.Job, r *recipe.Recipe) pipeline.Job {
	job.Recipe = r
	return job
}

// forTrials returns the job for building many models from some of its samples. Their warnings stay in their results.
func forTrials(job pipeline.Job, fit *dataset.Set) pipeline.Job {
	job.Data, job.Cache, job.Warn = fit, &pipeline.Cache{}, nil
	return job
}
