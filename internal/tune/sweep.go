package tune

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"qtool/internal/choose"
	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/numsuite"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/pipeline"
	"qtool/internal/recipe"
)

// Choosing says which recipe a layer gets: the first whose SQNR is within Tolerance of the best, or reaches Enough.
type Choosing struct{ Tolerance, Enough float64 }

// DefaultChoosing leaves a layer to the first recipe unless another is clearly better.
var DefaultChoosing = Choosing{Tolerance: 0.5, Enough: metrics.ExactSQNR}

func (c Choosing) pick(sqnrs []*float64) int {
	best := -metrics.ExactSQNR
	for _, sqnr := range sqnrs {
		best = max(best, *cmp.Or(sqnr, &best))
	}
	if sqnrs[0] == nil {
		return 0
	}
	return slices.IndexFunc(sqnrs, func(sqnr *float64) bool { return sqnr != nil && *sqnr >= min(best-c.Tolerance, c.Enough) })
}

// SweepOptions say what Sweep tries. The recipe of the Job is not used.
type SweepOptions struct {
	pipeline.Job
	// Variants start with the one that the others are set against.
	Variants []Variant
	Choosing
}

// heldForSweep bounds the samples on which a sweep's result is checked.
const heldForSweep = 32

// Sweep calibrates each variant, shadows every layer with all of them in one pass, and returns the recipe that
// gives each layer its best. The variants and that recipe are then scored on samples that none of this has seen.
func Sweep(ctx context.Context, opts SweepOptions) (*numsuite.SweepReport, *recipe.Recipe, error) {
	fit, held, _, err := split(opts.Data, heldForSweep)
	if err != nil {
		return nil, nil, err
	}
	job := forTrials(opts.Job, fit)
	builds, err := buildAll(ctx, job, opts.Variants)
	if err != nil {
		return nil, nil, err
	}
	step, done := job.Progress.Start("sweeping", fit.Len())
	layers, rules, err := sweep(ctx, job, builds, fit, opts.Choosing, step)
	if done(); err != nil {
		return nil, nil, err
	}
	wanted := with(builds[0].Recipe, rules...)
	mixed, err := withRecipe(job, wanted).Run(ctx)
	if err != nil {
		return nil, nil, err
	}
	r := &numsuite.SweepReport{Format: numsuite.Format, Samples: fit.Len(), HeldOut: held.Len(), Layers: layers}
	judge := metrics.NewJudge(job.Model, held, metrics.Scoring{}, opts.Jobs)
	for i, build := range append(builds, mixed) {
		scored, err := judge.Score(ctx, build.Model)
		if err != nil {
			return nil, nil, err
		}
		if i == len(builds) {
			r.Mixed = numsuite.SweptRecipe{Name: "mixed", Outputs: scored.Outputs, Warnings: build.Warnings}
			break
		}
		r.Recipes = append(r.Recipes, numsuite.SweptRecipe{Name: opts.Variants[i].Name, Outputs: scored.Outputs, Warnings: build.Warnings})
	}
	return r, wanted, nil
}

// buildAll gives the variants that choose their lifts the same ones, so that they differ only in what is being swept.
func buildAll(ctx context.Context, job pipeline.Job, variants []Variant) ([]*pipeline.Result, error) {
	var lifts []choose.Lift
	builds := make([]*pipeline.Result, len(variants))
	for i, v := range variants {
		var err error
		job.Recipe = v.Recipe
		if v.Recipe.Chooses() {
			if lifts == nil {
				lifts, err = job.Lifts(ctx)
			}
			job.Recipe = choose.Apply(v.Recipe, lifts)
		}
		if err == nil {
			builds[i], err = job.Run(ctx)
		}
		if err != nil {
			return nil, fmt.Errorf("recipe %s: %w", v.Name, err)
		}
	}
	return builds, nil
}

// sweep returns the layers' figures, and a rule for each layer that another build serves better than the first.
func sweep(ctx context.Context, job pipeline.Job, builds []*pipeline.Result, data *dataset.Set, c Choosing, progress func()) ([]numsuite.SweptLayer, []recipe.Rule, error) {
	models, choices := make([]*ir.Model, len(builds)), make([]map[string]recipe.Settings, len(builds))
	for i, build := range builds {
		models[i], choices[i] = build.Model, choicesOf(build)
	}
	layers, err := numsuite.Sweep(ctx, job.Model, models, data, job.Jobs, progress)
	if err != nil {
		return nil, nil, err
	}
	var rules []recipe.Rule
	for i := range layers {
		l := &layers[i]
		best := c.pick(l.LocalSQNR)
		// A layer whose settings are the same owes the difference to its neighbours.
		if change := changes(choices[0][l.Name], choices[best][l.Name]); change != (recipe.Settings{}) {
			l.Best, rules = best, append(rules, recipe.Rule{Name: l.Name, Settings: change})
		}
	}
	return layers, pinProducers(rules, layers, choices[0]), nil
}

// pinProducers adds rules that keep a layer's new observer off its inputs. A rule's observer holds for those too,
// unless their producers have rules, and their ranges were no part of the error that it was chosen by.
func pinProducers(rules []recipe.Rule, layers []numsuite.SweptLayer, base map[string]recipe.Settings) []recipe.Rule {
	observes := map[string]bool{}
	for _, r := range rules {
		observes[r.Name] = r.Observer != "" || r.Percentile != 0
	}
	pinned := maps.Clone(observes)
	for _, l := range layers {
		for _, name := range l.Producers {
			if s := base[name]; observes[l.Name] && !pinned[name] && s.Observer != "" {
				pinned[name] = true
				rules = append(rules, recipe.Rule{Name: name, Settings: recipe.Settings{Observer: s.Observer, Percentile: s.Percentile}})
			}
		}
	}
	return rules
}
