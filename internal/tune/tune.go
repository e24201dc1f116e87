// Package tune searches over recipes. Whatever a search finds is kept only if it also helps on samples
// that neither it nor calibration has seen.
package tune

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"qtool/internal/backend"
	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/numsuite"
	"qtool/internal/plan"
	"qtool/internal/prepare"
	"qtool/internal/text"
)

// Options say what to start from and what to reach.
type Options struct {
	prepare.Options
	// Goal may be empty: then only the changes that cost nothing at run time are tried.
	Goal numsuite.Goal
	// Holdout are the samples to validate on; when nil they are taken from Data. Labels, if there are any,
	// are those of Holdout or else of Data.
	Holdout *dataset.Set
	Labels  [][]int64
	// MaxLifted is the largest share of the model's cost, from 0 to 1, that may leave 8 bits.
	MaxLifted float64
	Budget    time.Duration
	// Log is told of each step when it is over.
	Log func(Step)
}

// Step is one thing that was tried, with its result on the held-out samples.
type Step struct {
	Change string  `json:"change"`
	SQNR   float64 `json:"sqnr_db"`
	// Drop is that of top-1 accuracy, when the goal has one.
	Drop *float64 `json:"accuracy_drop"`
	Kept bool     `json:"kept"`
}

// Result is the model that the recipe gives on all of Data, as qtool quantize would write it.
type Result struct {
	*Build `json:"-"`
	Format int    `json:"format"`
	Steps  []Step `json:"steps"`
	// Lifted lists the layers that left 8 bits.
	Lifted []Lift `json:"lifted"`
	// Outputs and Accuracy are measured on the held-out samples, of a model that was not calibrated on them.
	HeldOut  int                `json:"held_out_samples"`
	Outputs  []numsuite.Output  `json:"outputs"`
	Accuracy *numsuite.Accuracy `json:"accuracy"`
	// Misses is empty when the goal is met.
	Misses   []string `json:"misses"`
	TimedOut bool     `json:"timed_out"`
}

const (
	// mostHeld bounds the samples that are held out, unless accuracy is to be counted.
	mostHeld = 64
	// leastGain is the gain in decibels under which a change is not worth its line in the recipe.
	leastGain = 0.1
)

// trial is a build with its figures on the held-out samples.
type trial struct {
	*Build
	*numsuite.Report
	lifted []Lift
}

func (t *trial) sqnr() float64 { return numsuite.Worst(t.Outputs).Quality() }

type tuner struct {
	Options
	builder *builder
	// fit are the samples that calibration and the searches see.
	fit    *dataset.Set
	judge  *numsuite.Judge
	best   *trial
	result Result
	// spare are the lifts that are still open, the most useful first, and base the recipe that lifts add to.
	spare []Lift
	base  *backend.Recipe
}

// Run tunes the quantization of m, which it does not change. Missing the goal is no error: see Result.Misses.
func Run(ctx context.Context, m *ir.Model, opts Options) (*Result, error) {
	start := time.Now()
	t, err := newTuner(m, opts)
	if err != nil {
		return nil, err
	}
	if t.best, err = t.try(ctx, opts.Recipe); err != nil {
		return nil, err
	}
	t.log("the recipe as given", t.best, true)
	// Writing the result takes about as long as that did.
	search, cancel := context.WithDeadline(ctx, start.Add(opts.Budget-2*time.Since(start)))
	defer cancel()
	for _, stage := range []func(context.Context) error{t.tryOptions, t.searchLayers, t.tryRounding, t.lift} {
		if opts.Goal != (numsuite.Goal{}) && t.meets(t.best) {
			break
		}
		if err := stage(search); errors.Is(err, context.DeadlineExceeded) {
			t.result.TimedOut = true
			break
		} else if err != nil {
			return nil, err
		}
	}
	return &t.result, t.finish(ctx)
}

func newTuner(m *ir.Model, opts Options) (*tuner, error) {
	t := &tuner{Options: opts, fit: opts.Data}
	held, labels := opts.Holdout, opts.Labels
	if held == nil {
		limit := mostHeld
		if opts.Goal.MaxDrop != nil {
			limit = 0
		}
		fit, taken, positions, err := split(opts.Data, limit)
		if err != nil {
			return nil, err
		}
		t.fit, held, labels = fit, taken, nil
		for _, i := range positions {
			if opts.Labels != nil {
				labels = append(labels, opts.Labels[i])
			}
		}
	}
	t.builder = &builder{model: m, opts: opts.Options}
	t.builder.opts.Data = t.fit
	t.judge = numsuite.NewJudge(m, held, numsuite.Options{Accuracy: opts.Goal.MaxDrop != nil || labels != nil, Labels: labels, Jobs: opts.Jobs})
	t.result = Result{Format: numsuite.Format, HeldOut: held.Len()}
	return t, nil
}

func (t *tuner) try(ctx context.Context, recipe *backend.Recipe) (*trial, error) {
	return t.tryWith(ctx, t.builder, recipe)
}

func (t *tuner) tryWith(ctx context.Context, b *builder, recipe *backend.Recipe) (*trial, error) {
	build, err := b.build(ctx, recipe, nil)
	if err != nil {
		return nil, err
	}
	report, err := t.judge.Score(ctx, build.Model)
	return &trial{Build: build, Report: report}, err
}

func (t *tuner) meets(c *trial) bool { return t.Goal.Misses(c.Outputs, c.Accuracy) == nil }

func (t *tuner) log(change string, c *trial, kept bool) {
	step := Step{Change: change, SQNR: c.sqnr(), Kept: kept}
	if c.Accuracy != nil {
		step.Drop = &c.Accuracy.Drop.Percent
	}
	if t.result.Steps = append(t.result.Steps, step); t.Log != nil {
		t.Log(step)
	}
}

// consider keeps a recipe if it does better on the held-out samples.
func (t *tuner) consider(ctx context.Context, v Variant) error {
	c, err := t.try(ctx, v.Recipe)
	if err != nil {
		return err
	}
	better := c.sqnr() >= t.best.sqnr()+leastGain
	if t.log(v.Name, c, better); better {
		t.best = c
	}
	return nil
}

// has reports whether the best build has a layer that fits.
func (t *tuner) has(fits func(plan.Layer) bool) bool {
	return slices.ContainsFunc(t.best.Summary.Layers, fits)
}

func isStatic(l plan.Layer) bool { return l.Mode == plan.Static }

// smoothings returns variants of the best recipe with other strengths, if the model has anything to smooth.
func (t *tuner) smoothings() []Variant {
	base := t.best.Recipe
	if !backend.On(base.Steps.Smooth) || !t.has(func(l plan.Layer) bool { return isStatic(l) && l.Weight != nil && l.Op == "MatMul" }) {
		return nil
	}
	var variants []Variant
	for _, strength := range []float64{0.35, 0.65, 0.8} {
		if now := base.Default.Smoothing; now == nil || *now != strength {
			variants = append(variants, Vary(base, fmt.Sprintf("smoothing: %g", strength), backend.Settings{Smoothing: &strength}))
		}
	}
	return variants
}

func (t *tuner) observers() []Variant {
	if !t.has(isStatic) {
		return nil
	}
	variants := Observers(t.best.Recipe)
	for i := range variants {
		variants[i].Name = "observer: " + variants[i].Name
	}
	return variants
}

// tryOptions tries each family of settings for the whole model, from the best recipe so far.
func (t *tuner) tryOptions(ctx context.Context) error {
	for _, family := range []func() []Variant{t.smoothings, t.observers} {
		for _, v := range family() {
			if err := t.consider(ctx, v); err != nil {
				return err
			}
		}
	}
	return nil
}

// searchedSamples bounds the samples on which layers are measured one by one.
const searchedSamples = 24

// searchLayers gives each layer the smoothing, and then the observer, under which its own error is least.
func (t *tuner) searchLayers(ctx context.Context) error {
	for i, family := range []func() []Variant{t.smoothings, t.observers} {
		builds, err := t.builder.buildAll(ctx, family())
		if err != nil {
			return err
		}
		if len(builds) == 0 {
			continue
		}
		_, recipe, err := t.builder.sweep(ctx, append([]*Build{t.best.Build}, builds...), t.fit.Spread(searchedSamples), DefaultChoosing, nil)
		if err != nil {
			return err
		}
		if added := len(recipe.Rules) - len(t.best.Recipe.Rules); added > 0 {
			name := fmt.Sprintf("%s of their own for %s", []string{"a smoothing", "an observer"}[i], text.Count(added, "layer"))
			if err := t.consider(ctx, Variant{name, recipe}); err != nil {
				return err
			}
		}
	}
	return nil
}

// tryRounding comes last of the free changes, because it slows every build after it.
func (t *tuner) tryRounding(ctx context.Context) error {
	if t.best.Recipe.Default.Rounding == plan.GPTQ || !t.has(func(l plan.Layer) bool { return l.Weight != nil }) {
		return nil
	}
	return t.consider(ctx, Vary(t.best.Recipe, "rounding: gptq", backend.Settings{Rounding: plan.GPTQ}))
}

// finish builds the best recipe as qtool quantize would: on all the data, sharing nothing with the trials.
// Other ranges may cost a little, so that model must meet the goal too, with more lifts if need be.
func (t *tuner) finish(ctx context.Context) error {
	for {
		final, err := t.tryWith(ctx, &builder{model: t.builder.model, opts: t.Options.Options}, t.best.Recipe)
		if err != nil {
			return err
		}
		r := &t.result
		r.Build, r.Outputs, r.Accuracy, r.Lifted = final.Build, t.best.Outputs, t.best.Accuracy, append([]Lift{}, t.best.lifted...)
		if r.Misses = t.Goal.Misses(r.Outputs, r.Accuracy); r.Misses != nil {
			return nil
		}
		if r.Misses = t.Goal.Misses(final.Outputs, final.Accuracy); r.Misses == nil {
			r.Misses = []string{}
			return nil
		}
		t.log("calibrated on all the samples", final, false)
		if more, err := t.liftMore(ctx); err != nil || !more {
			r.Outputs, r.Accuracy = final.Outputs, final.Accuracy
			return err
		}
	}
}
