package tune

import (
	"context"
	"slices"

	"qtool/internal/collect"
	"qtool/internal/convert"
	"qtool/internal/ir"
	"qtool/internal/observe"
	"qtool/internal/plan"
	"qtool/internal/prepare"
	"qtool/internal/recipe"
)

// Build is a model quantized by one recipe.
type Build struct {
	Recipe  *recipe.Recipe
	Model   *ir.Model
	Summary *convert.Summary
}

// builder quantizes one model by many recipes. Those that rewrite it alike share one calibration.
type builder struct {
	model *ir.Model
	opts  prepare.Options
	// recent holds the last few rewritings, the latest first.
	recent []*rewriting
}

// keptRewritings is enough to go back and forth between the best recipe and a trial.
const keptRewritings = 2

type rewriting struct {
	rounded prepare.Memo
	key     string
	model   *ir.Model
	targets []observe.Target
	stats   *observe.Stats
}

func (b *builder) rewritten(ctx context.Context, opts prepare.Options) (*rewriting, error) {
	part, err := opts.Recipe.ForRewrites().YAML()
	if err != nil {
		return nil, err
	}
	key := string(part)
	r := &rewriting{key: key, rounded: prepare.Memo{}}
	if i := slices.IndexFunc(b.recent, func(r *rewriting) bool { return r.key == key }); i >= 0 {
		r = b.recent[i]
		b.recent = slices.Delete(b.recent, i, i+1)
	} else {
		r.model = b.model.Clone()
		if err := prepare.Rewrite(ctx, r.model, opts); err != nil {
			return nil, err
		}
	}
	b.recent = slices.Insert(b.recent[:min(len(b.recent), keptRewritings-1)], 0, r)
	return r, nil
}

// observe calibrates again if the statistics lack anything that is wanted.
func (r *rewriting) observe(ctx context.Context, wanted []observe.Target, opts prepare.Options) (err error) {
	targets, index := slices.Clone(r.targets), map[string]int{}
	for i, t := range targets {
		index[t.Name] = i
	}
	lacking := false
	for _, t := range wanted {
		if i, ok := index[t.Name]; !ok {
			targets, lacking = append(targets, t), true
		} else if have := targets[i].ChannelAxis; t.ChannelAxis != nil && (have == nil || *have != *t.ChannelAxis) {
			targets[i], lacking = t, true
		}
	}
	if !lacking {
		return nil
	}
	stats, err := collect.Statistics(ctx, r.model, targets, opts.Data, collect.Options{Jobs: opts.Jobs})
	if err == nil {
		r.targets, r.stats = targets, stats
	}
	return err
}

// build quantizes the model by a recipe. If edit is set, it may take parts out of each layer of the plan, and
// the model is in QDQ form.
func (b *builder) build(ctx context.Context, wanted *recipe.Recipe, edit func(*plan.Layer)) (*Build, error) {
	opts := b.opts
	opts.Recipe = wanted
	r, err := b.rewritten(ctx, opts)
	if err != nil {
		return nil, err
	}
	m := r.model.Clone()
	opts.Memo = r.rounded
	p, err := prepare.Plan(ctx, m, opts)
	if err != nil {
		return nil, err
	}
	if err := r.observe(ctx, p.Observed, opts); err != nil {
		return nil, err
	}
	if edit != nil {
		for i := range p.Layers {
			edit(&p.Layers[i])
		}
		p.Formats, p.Boundary = []plan.Form{plan.QDQ}, nil
	}
	summary, err := convert.Apply(ctx, m, p, r.stats, convert.Options{Jobs: opts.Jobs})
	if err != nil {
		return nil, err
	}
	summary.Warnings = append(slices.Clone(p.Warnings), summary.Warnings...)
	return &Build{wanted, m, summary}, nil
}
