package tune

import (
	"context"
	"fmt"
	"slices"
	"time"

	"qtool/internal/numsuite"
	"qtool/internal/pipeline"
	"qtool/internal/plan"
	"qtool/internal/recipe"
	"qtool/internal/text"
)

const (
	// searchedSamples bounds the samples on which layers are measured one by one.
	searchedSamples = 16
	// A setting that costs the whole model this many decibels does harm that those few samples may not show.
	harmful = 3.0
	// These shares of the time that is left keep an early stage from starving rounding, which usually gains most.
	smoothingShare, choosingShare = 0.3, 0.4
)

// searchSettings tries the changes that cost nothing at run time. Smoothing comes first because it changes the
// weights; once it is settled, they need be rounded only once.
func (t *tuner) searchSettings(ctx context.Context) error {
	if err := t.within(ctx, smoothingShare, func(ctx context.Context) error { return t.search(ctx, t.smoothings(), "a smoothing") }); err != nil {
		return err
	}
	if err := t.within(ctx, choosingShare, t.chooseAgain); err != nil {
		return err
	}
	if err := t.within(ctx, 1/(1+t.clock.closing), t.tryRounding); err != nil {
		return err
	}
	if err := t.within(ctx, 1, t.tryBudget); err != nil {
		return err
	}
	return t.within(ctx, 1, func(ctx context.Context) error { return t.search(ctx, t.observers(), "an observer") })
}

// has reports whether the best build has a layer that fits.
func (t *tuner) has(fits func(plan.Layer) bool) bool {
	return slices.ContainsFunc(t.best.Summary.Layers, fits)
}

func isStatic(l plan.Layer) bool { return l.Mode == plan.Static }

// smoothings returns variants of the best recipe with other strengths, if the model has anything to smooth.
func (t *tuner) smoothings() []Variant {
	base := t.best.base
	if !recipe.On(base.Steps.Smooth) || !t.has(func(l plan.Layer) bool { return l.Mode.QuantizesActivations() && l.Weight() != nil && l.Op == "MatMul" }) {
		return nil
	}
	var variants []Variant
	// Trained transformers do best between a third and four fifths, most often a little above a half.
	for _, strength := range []float64{0.65, 0.8, 0.35} {
		if now := base.Default.Smoothing; now == nil || *now != strength {
			variants = append(variants, Vary(base, fmt.Sprintf("smoothing: %g", strength), recipe.Settings{Smoothing: &strength}))
		}
	}
	return variants
}

func (t *tuner) observers() []Variant {
	if !t.has(isStatic) {
		return nil
	}
	variants := Observers(t.best.base)
	for i := range variants {
		variants[i].Name = "observer: " + variants[i].Name
	}
	return variants
}

// search tries each variant for the whole model, and then gives each layer the one under which its own error is least.
func (t *tuner) search(ctx context.Context, variants []Variant, setting string) error {
	trials := []*trial{t.best}
	for _, v := range variants {
		if t.done() {
			break
		}
		c, err := t.consider(ctx, v.Name, v.Recipe, t.best.lifts)
		if err != nil {
			return err
		}
		trials = append(trials, c)
	}
	builds := []*pipeline.Result{t.best.Result}
	for _, c := range trials {
		if c != t.best && c.sqnr() > t.best.sqnr()-harmful {
			builds = append(builds, c.Result)
		}
	}
	if t.done() || len(builds) == 1 {
		return nil
	}
	layers, rules, err := sweep(ctx, t.trials, builds, t.fit.Spread(searchedSamples), DefaultChoosing, nil)
	if err != nil {
		return err
	}
	if changed := slices.DeleteFunc(layers, func(l numsuite.SweptLayer) bool { return l.Best == 0 }); len(changed) > 0 {
		_, err = t.consider(ctx, fmt.Sprintf("%s of their own for %s", setting, text.Count(len(changed), "layer")), with(t.best.base, rules...), t.best.lifts)
	}
	return err
}

func (t *tuner) tryRounding(ctx context.Context) error {
	if t.done() || !t.has(func(l plan.Layer) bool { return l.Weight() != nil && !isRoundedInBlocks(l) }) || t.best.base.Default.Rounding == plan.GPTQ {
		return nil
	}
	start := time.Now()
	c, err := t.consider(ctx, "rounding: gptq", withDefault(t.best.base, recipe.Settings{Rounding: plan.GPTQ}), t.best.lifts)
	if c == t.best {
		t.clock.reserve(time.Since(start))
	}
	return err
}
