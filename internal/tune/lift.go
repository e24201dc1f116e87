package tune

import (
	"context"
	"slices"

	"qtool/internal/choose"
	"qtool/internal/plan"
	"qtool/internal/search"
	"qtool/internal/text"
)

// measuredSamples is how many samples the layers' effects on the outputs are measured on: six times as many as
// quantize takes, so that the choice changes little from one set of samples to another.
const measuredSamples = 96

// startingLifts returns the lifts that quantize would choose, as far as MaxLifted allows.
func (t *tuner) startingLifts(ctx context.Context) ([]choose.Lift, error) {
	if !t.Recipe.Chooses() || t.MaxLifted == 0 {
		return nil, nil
	}
	lifts, err := t.Lifts(ctx)
	if !t.allows(lifts) {
		lifts = slices.DeleteFunc(lifts, func(l choose.Lift) bool { return !l.ForSpeed })
	}
	return lifts, err
}

// allows reports whether the lifts that cost time or room are within MaxLifted.
func (t *tuner) allows(lifts []choose.Lift) bool {
	var cost float64
	for _, l := range lifts {
		if !l.ForSpeed && l.To != string(plan.Dynamic) {
			cost += l.Cost
		}
	}
	return cost <= t.MaxLifted
}

func (t *tuner) mayTake(c search.Choice) bool {
	return t.options.KeepsAWeight(c) && t.allows(t.options.Lifts(c))
}

// findChoices measures the model under the best settings, once.
func (t *tuner) findChoices(ctx context.Context) error {
	if t.options != nil || t.MaxLifted == 0 || t.Recipe.Default.Mode == plan.Float {
		return nil
	}
	// The rules that the search has added would pin their layers, as a user's do.
	unpinned := *t.best.base
	unpinned.Rules = t.Recipe.Rules
	options, err := withRecipe(t.trials, &unpinned).Options(ctx, measuredSamples)
	if err != nil {
		return err
	}
	t.options = options
	for _, p := range options.Points {
		if t.mayTake(p.Choice) {
			t.choices = append(t.choices, p)
		}
	}
	return nil
}

// chooseAgain tries the most accurate choice that is as fast as the best trial's, and hardly larger.
func (t *tuner) chooseAgain(ctx context.Context) error {
	if t.done() || len(t.best.lifts) == 0 {
		return nil
	}
	if err := t.findChoices(ctx); err != nil {
		return err
	}
	choice, found := t.options.Roomier(t.best.lifts)
	if !found || !t.mayTake(choice) {
		return nil
	}
	_, err := t.consider(ctx, "lifts chosen on more samples", t.best.base, t.options.Lifts(choice))
	return err
}

// lift finds, by bisection, the cheapest choice that meets the goal.
func (t *tuner) lift(ctx context.Context) error {
	if t.meets(t.best) {
		return nil
	}
	if err := t.findChoices(ctx); err != nil {
		return err
	}
	choices := t.moreAccurateChoices()
	// Choice number enough meets the goal, and those before number first do not.
	for first, enough := 0, len(choices); first < enough; {
		i := (first + enough) / 2
		met, err := t.considerChoice(ctx, choices[i])
		if err != nil {
			return err
		}
		if met {
			enough = i
		} else {
			first = i + 1
		}
	}
	return nil
}

// liftMore goes on to ever more accurate choices until one meets the goal.
func (t *tuner) liftMore(ctx context.Context) error {
	if err := t.findChoices(ctx); err != nil {
		return err
	}
	choices := t.moreAccurateChoices()
	for i := 0; i < len(choices); i = 2*i + 1 {
		if met, err := t.considerChoice(ctx, choices[i]); met || err != nil {
			return err
		}
	}
	return nil
}

func (t *tuner) moreAccurateChoices() []search.Point {
	if t.options == nil {
		return nil
	}
	now := t.options.Total(t.best.lifts)
	return slices.DeleteFunc(slices.Clone(t.choices), func(p search.Point) bool { return p.Noise >= now.Noise })
}

// considerChoice keeps a choice that meets the goal, or that comes nearer to it while none has.
func (t *tuner) considerChoice(ctx context.Context, p search.Point) (met bool, err error) {
	lifts := t.options.Lifts(p.Choice)
	c, err := t.try(ctx, t.trials, t.best.base, lifts)
	if err != nil {
		return false, err
	}
	met = t.meets(c)
	kept := met || !t.meets(t.best) && c.sqnr() >= t.best.sqnr()+leastGain
	if t.log("lift "+text.Count(len(lifts), "layer"), c, kept); kept {
		t.best = c
	}
	return met, nil
}
