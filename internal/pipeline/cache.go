package pipeline

import (
	"context"
	"reflect"
	"slices"

	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/observe"
	"qtool/internal/prepare"
	"qtool/internal/recipe"
	"qtool/internal/sensitivity"
)

// Cache lets recipes that rewrite a model alike share that work, its calibrations and the weights rounded with data.
// Its statistics may cover more values than one plan asks for, which moves ranges by a hair, so a model whose
// bytes matter is built without one. One goroutine may use it at a time.
type Cache struct {
	// recent holds the last few rewritings, the latest first.
	recent []*rewriting
	// yardsticks go by their number of samples, which for one set of data says which they are.
	yardsticks map[int]*sensitivity.Yardstick
}

// keptRewritings is enough to go back and forth between the best recipe and a trial.
const keptRewritings = 2

type rewriting struct {
	// recipe is all that the passes saw of theirs.
	recipe   *recipe.Recipe
	model    *ir.Model
	rounded  prepare.Memo
	observed *calibration
	// ranged is the calibration on fewer samples that the last choice was made with, or nil.
	ranged *calibration
	// clipping is nil until it has been measured.
	clipping map[string]observe.ClippingWeights
}

// rewritten returns a copy of m that prepare.Rewrite has been through. A nil cache keeps nothing.
func (c *Cache) rewritten(ctx context.Context, m *ir.Model, opts prepare.Options) (*rewriting, error) {
	if c == nil {
		r := &rewriting{model: m.Clone(), observed: &calibration{}}
		return r, prepare.Rewrite(ctx, r.model, opts)
	}
	r := &rewriting{recipe: prepare.RecipeForRewrite(opts.Recipe), rounded: prepare.Memo{}, observed: &calibration{}}
	if i := slices.IndexFunc(c.recent, func(old *rewriting) bool { return reflect.DeepEqual(old.recipe, r.recipe) }); i >= 0 {
		r = c.recent[i]
		c.recent = slices.Delete(c.recent, i, i+1)
	} else {
		r.model = m.Clone()
		if err := prepare.Rewrite(ctx, r.model, opts); err != nil {
			return nil, err
		}
	}
	c.recent = slices.Insert(c.recent[:min(len(c.recent), keptRewritings-1)], 0, r)
	return r, nil
}

// yardstick spares later choices the runs of the float model, unless that would hold much memory.
func (c *Cache) yardstick(ctx context.Context, j Job, held *dataset.Set) (*sensitivity.Yardstick, error) {
	if c != nil && c.yardsticks[held.Len()] != nil {
		return c.yardsticks[held.Len()], nil
	}
	y, err := sensitivity.NewYardstick(ctx, j.Model, held, j.Jobs)
	if err != nil || c == nil || !y.IsSmall() {
		return y, err
	}
	if c.yardsticks == nil {
		c.yardsticks = map[int]*sensitivity.Yardstick{}
	}
	c.yardsticks[held.Len()] = y
	return y, nil
}

// calibrated runs the data again only if the statistics lack something that is wanted.
func (r *rewriting) calibrated(ctx context.Context, j Job, p *Prepared) (*calibration, error) {
	targets, lacking := union(r.observed.targets, p.Plan.Observed)
	if !lacking {
		return r.observed, nil
	}
	// Plans differ in a few values, and a name means the same in all that have it.
	values := p.Model.ValuesByName()
	targets = slices.DeleteFunc(targets, func(t observe.Target) bool { return values[t.Name] == nil })
	observed, err := j.observe(ctx, p.Model, targets)
	if err == nil {
		r.observed = observed
	}
	return observed, err
}

// union returns targets that cover both lists, and whether the first does not.
func union(have, wanted []observe.Target) (targets []observe.Target, lacking bool) {
	targets = slices.Clone(have)
	index := map[string]int{}
	for i, t := range targets {
		index[t.Name] = i
	}
	for _, t := range wanted {
		i, known := index[t.Name]
		switch {
		case !known:
			targets, lacking = append(targets, t), true
		case t.ChannelAxis != nil && !reflect.DeepEqual(targets[i].ChannelAxis, t.ChannelAxis):
			targets[i], lacking = t, true
		}
	}
	return targets, lacking
}
