// Package pipeline is the one way from a float model to a quantized one. Every command builds its models here, so all
// give the same bytes and the same warnings.
package pipeline

import (
	"context"
	"errors"
	"fmt"

	"qtool/internal/backend"
	"qtool/internal/choose"
	"qtool/internal/collect"
	"qtool/internal/convert"
	"qtool/internal/convert/emit"
	"qtool/internal/dataset"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/observe"
	"qtool/internal/onnxio"
	"qtool/internal/plan"
	"qtool/internal/prepare"
	"qtool/internal/recipe"
	"qtool/internal/rewrite"
	"qtool/internal/runner"
	"qtool/internal/text"
)

// Job is a model with what it is to be quantized for and from. Each stage reads only the fields that it needs.
type Job struct {
	// Model is the float model. No stage changes it.
	Model *ir.Model
	// Siblings are the models of its export, if it has one. A rule of the recipe need select a node in only one of them.
	Siblings []*ir.Model
	// Task sets the default aim.
	Task    choose.Task
	Backend *backend.Backend
	Recipe  *recipe.Recipe
	// Data is nil when there are no samples.
	Data *dataset.Set
	// Form and Observer are as in convert.Options.
	Form     plan.Form
	Observer string

	// Jobs is the number of cores to use; 0 means all.
	Jobs int
	// Runner traces and calibrates, and is nil for the engine. The steps that need more than a whole run use the engine.
	Runner runner.Runner
	// Spill, which may be nil, takes large computed constants. It must stay open while a result is in use.
	Spill    *onnxio.Spill
	Journal  prepare.Journal
	Progress text.Progress
	// Warn, which may be nil, is given each warning as it arises.
	Warn func(string)
	// Cache, which may be nil, shares work between jobs that differ only in Recipe, Form and Observer.
	Cache *Cache
	// Estimate asks Run for Result.Speedup. It needs Data.
	Estimate bool
}

// Prepared is a float model with its plan.
type Prepared struct {
	Model *ir.Model
	Plan  *plan.Plan

	// shared is the cached rewriting that the model is a copy of, or nil.
	shared *rewriting
	// headStart, if set, has the plan's observers and serves one calibration.
	headStart *headStart
}

// Result is a quantized model.
type Result struct {
	Recipe  *recipe.Recipe
	Model   *ir.Model
	Summary *convert.Summary
	// Warnings are those of every stage. Only Run sets them.
	Warnings []string
	// Speedup is nil unless it was estimated.
	Speedup *float64
}

// ErrNeedsData is returned for a plan with activations to calibrate when there are no samples.
var ErrNeedsData = errors.New("this recipe needs --data to find activation ranges; --recipe dynamic needs none")

// Run takes the job through all three stages.
func (j Job) Run(ctx context.Context) (*Result, error) {
	var warnings []string
	outer := j
	j.Warn = func(warning string) {
		warnings = append(warnings, warning)
		outer.warn(warning)
	}
	prepared, err := j.Prepare(ctx)
	if err != nil {
		return nil, err
	}
	speedup, err := j.estimateSpeedup(ctx, prepared)
	if err != nil {
		return nil, err
	}
	result, err := j.finish(ctx, prepared)
	if err != nil {
		return nil, err
	}
	result.Warnings, result.Speedup = warnings, speedup
	return result, nil
}

// finish takes a prepared model through the other two stages.
func (j Job) finish(ctx context.Context, p *Prepared) (*Result, error) {
	stats, err := j.calibrateIfObserved(ctx, p)
	if err != nil {
		return nil, err
	}
	return j.Convert(ctx, p, stats)
}

func (j Job) calibrateIfObserved(ctx context.Context, p *Prepared) (*observe.Stats, error) {
	if len(p.Plan.Observed) == 0 {
		return nil, nil
	}
	return j.Calibrate(ctx, p)
}

// Prepare rewrites a copy of the model, chooses how each layer runs if it has data to go by, and plans the rest.
func (j Job) Prepare(ctx context.Context) (*Prepared, error) {
	if j.Recipe.AimSQNR != nil && j.Recipe.Chooses() && j.Data == nil {
		return nil, errors.New("aim_sqnr needs --data, to find the layers to lift")
	}
	r, err := j.rewritten(ctx)
	if err != nil {
		return nil, err
	}
	j.warnOfFrozenInputs()
	j.warn(ambiguities(j.Model)...)
	var chosen choice
	if j.Data != nil && (j.Recipe.Chooses() || j.Recipe.WeighsClipping() && r.clipping == nil) && j.canChoose(r.model) {
		if chosen, err = j.choose(ctx, r); err != nil {
			return nil, err
		}
		j.Recipe = choose.Apply(j.Recipe, chosen.lifts)
	}
	prepared, err := j.plan(ctx, r)
	if err != nil {
		return nil, err
	}
	if j.Cache == nil {
		prepared.shared = nil
	}
	prepared.Plan.Choice = chosen.account
	chosen.headStart.offerTo(prepared)
	for _, step := range []func(context.Context, *Prepared) error{j.learn, j.findInputPeaks, j.planCaches, j.chooseRemainder} {
		if err := step(ctx, prepared); err != nil {
			return nil, err
		}
	}
	j.warn(prepared.Plan.Warnings...)
	return prepared, prepared.Plan.Store(prepared.Model)
}

// canChoose warns if qtool's engine cannot run the whole model.
func (j Job) canChoose(m *ir.Model) bool {
	if j.Runner == nil && engine.FirstForeign(m) == nil {
		return true
	}
	lacking := engine.Unsupported(m)
	if lacking != nil {
		j.warn("no layer is lifted and no range is weighed by its effect on the outputs, which takes a backward pass on qtool's engine: " + text.Some(lacking, 1))
	}
	return lacking == nil
}

func (j Job) warnOfFrozenInputs() {
	_, frozen := rewrite.OptionalInputs(j.Model)
	var names []string
	for _, v := range frozen {
		names = append(names, v.Name)
	}
	if names != nil {
		j.warn(fmt.Sprintf("the model lists its weights as optional inputs; they are frozen, and can no longer be fed (%s)", text.Some(names, 3)))
	}
}

func (j Job) rewritten(ctx context.Context) (*rewriting, error) {
	if err := prepare.CheckSelectors(j.Model, j.Recipe, j.Siblings...); err != nil {
		return nil, err
	}
	return j.Cache.rewritten(ctx, j.Model, j.prepareOptions())
}

func (j Job) prepareOptions() prepare.Options {
	return prepare.Options{Backend: j.Backend, Recipe: j.Recipe, Data: j.Data, Jobs: j.Jobs, Spill: j.Spill, Progress: j.Progress, Runner: j.Runner, Journal: j.Journal}
}

// plan plans a copy of a rewritten model by the recipe as it stands.
func (j Job) plan(ctx context.Context, r *rewriting) (prepared *Prepared, err error) {
	opts := j.prepareOptions()
	opts.Memo = r.rounded
	prepared = &Prepared{Model: r.model.Clone(), shared: r}
	if prepared.Plan, err = prepare.Plan(ctx, prepared.Model, opts); err != nil {
		return nil, err
	}
	if j.Recipe.WeighsClipping() {
		prepared.Plan.Clipping = r.clipping
	}
	return prepared, nil
}

// Open returns a model that was prepared earlier, with the plan that it carries.
func Open(m *ir.Model) (*Prepared, error) {
	p, err := plan.Read(m)
	// Prepare has frozen all the others.
	for _, v := range m.Graph.Inputs() {
		if err == nil && v.IsConst() {
			m.Graph.MakeOptional(v)
		}
	}
	return &Prepared{Model: m, Plan: p}, err
}

// Calibrate streams the data through the observers that the plan lists.
func (j Job) Calibrate(ctx context.Context, p *Prepared) (*observe.Stats, error) {
	if j.Data == nil {
		return nil, ErrNeedsData
	}
	var observed *calibration
	var err error
	switch h := p.headStart; {
	case p.shared != nil:
		observed, err = p.shared.calibrated(ctx, j, p)
	case h != nil && h.Data == j.Data && p.Model.SameAs(h.model):
		p.headStart = nil
		observed, err = j.gather(ctx, p.Model, h.Gathering, h.Rest())
	default:
		observed, err = j.observe(ctx, p.Model, p.Plan.Observed)
	}
	if err != nil {
		return nil, err
	}
	j.warn(observed.warnings...)
	return observed.stats, nil
}

func (j Job) collectOptions() collect.Options {
	return collect.Options{Jobs: j.Jobs, Progress: j.Progress, Runner: j.Runner}
}

// calibration is what one pass over the data found.
type calibration struct {
	targets  []observe.Target
	stats    *observe.Stats
	warnings []string
}

func (j Job) observe(ctx context.Context, m *ir.Model, targets []observe.Target) (*calibration, error) {
	// Rewrites change a state's last bits, and calibrate has only the rewritten model.
	data, err := j.Data.CarriedBy(ctx, m, j.Runner)
	if err != nil {
		return nil, err
	}
	return j.gather(ctx, m, collect.NewGathering(targets, data), data)
}

func (j Job) gather(ctx context.Context, m *ir.Model, g *collect.Gathering, samples *dataset.Set) (*calibration, error) {
	c := &calibration{targets: g.Targets, stats: g.Stats()}
	opts := j.collectOptions()
	opts.Warn = func(warning string) { c.warnings = append(c.warnings, warning) }
	return c, g.Add(ctx, m, samples, opts)
}

// Convert turns the prepared model itself into the quantized one. stats may be nil when the plan observes nothing.
func (j Job) Convert(ctx context.Context, p *Prepared, stats *observe.Stats) (*Result, error) {
	summary, err := convert.Apply(ctx, p.Model, p.Plan, stats, convert.Options{
		Form: j.Form, Observer: j.Observer, Jobs: j.Jobs, Options: emit.Options{Spill: j.Spill, Progress: j.Progress},
	})
	if err != nil {
		return nil, err
	}
	j.warn(summary.Warnings...)
	return &Result{Recipe: j.Recipe, Model: p.Model, Summary: summary}, nil
}

func (j Job) warn(warnings ...string) {
	for _, warning := range warnings {
		if j.Warn != nil {
			j.Warn(warning)
		}
	}
}
