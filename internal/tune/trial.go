package tune

import (
	"context"
	"math"
	"time"

	"qtool/internal/choose"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/pipeline"
	"qtool/internal/plan"
	"qtool/internal/recipe"
)

// leastGain is the gain in decibels under which a change is not worth its line in the recipe.
const leastGain = 0.1

// scored keeps the two embedded results of a trial apart.
type scored = *metrics.Result

// trial is a build with its figures on the held-out samples.
type trial struct {
	*pipeline.Result
	scored
	// expected is the likely disagreement with the float model in percent, when that is the goal.
	expected *float64
	// runTime is what scoring took for each sample.
	runTime time.Duration
	// base and lifts together are the recipe.
	base  *recipe.Recipe
	lifts []choose.Lift
}

func (t *trial) sqnr() float64 { return metrics.Worst(t.Outputs).Quality() }

// gain is what a trial gains over the best, in decibels. Unless the goal is an SQNR, a language model goes by its
// divergence, since most of its logits' error lies on tokens that it would never choose.
func (t *tuner) gain(c *trial) float64 {
	if c.Language != nil && t.best.Language != nil && t.Goal.MinSQNR == nil {
		return 10 * math.Log10(t.best.Language.Divergence/c.Language.Divergence)
	}
	return c.sqnr() - t.best.sqnr()
}

func (t *tuner) try(ctx context.Context, job pipeline.Job, base *recipe.Recipe, lifts []choose.Lift) (*trial, error) {
	build, err := withRecipe(job, choose.Apply(base, lifts)).Run(ctx)
	if err != nil {
		return nil, err
	}
	c := &trial{Result: build, base: base, lifts: lifts}
	model := build.Model
	if build.Summary.Caches != nil {
		model = model.Clone()
		if err := plan.FloatPorts(model); err != nil {
			return nil, err
		}
	}
	start := time.Now()
	if c.scored, err = t.judge.Score(ctx, model); err == nil && t.leads != nil {
		c.expected = new(c.Accuracy.ExpectedDisagreement(t.leads))
	}
	c.runTime = time.Since(start) / time.Duration(t.result.HeldOut)
	return c, err
}

func (t *tuner) hasGoal() bool { return t.Goal != metrics.Goal{} }

// meets reports whether a trial meets the goal, and not merely because few held-out samples were close calls.
func (t *tuner) meets(c *trial) bool {
	if c.expected != nil {
		standardError := math.Sqrt(100 * *c.expected / float64(len(t.leads)+c.Accuracy.Rows))
		if *c.expected+standardError > *t.Goal.MaxDrop {
			return false
		}
	}
	return t.Goal.Misses(c.Outputs, c.Accuracy) == nil
}

// done reports whether there is nothing left to search for.
func (t *tuner) done() bool { return t.hasGoal() && t.meets(t.best) }

func (t *tuner) log(change string, c *trial, kept bool) {
	step := Step{Change: change, SQNR: c.sqnr(), Sound: metrics.Worst(c.Outputs).Sound, Expected: c.expected, Kept: kept}
	step.Bytes, step.Speedup = c.Model.ConstantBytes(), c.Speedup
	if c.Language != nil {
		step.Divergence = &c.Language.Divergence
	}
	if c.Accuracy != nil {
		step.Drop = &c.Accuracy.Drop.Percent
	}
	if t.result.Steps = append(t.result.Steps, step); t.Log != nil {
		t.Log(step)
	}
}

// consider keeps a recipe if it does better on the held-out samples.
func (t *tuner) consider(ctx context.Context, change string, base *recipe.Recipe, lifts []choose.Lift) (*trial, error) {
	c, err := t.try(ctx, t.trials, base, lifts)
	if err != nil {
		return nil, err
	}
	better := t.gain(c) >= leastGain
	if t.log(change, c, better); better {
		t.best = c
	}
	return c, nil
}
