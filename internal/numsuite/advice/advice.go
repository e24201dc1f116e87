// Package advice finds recipe rules that mend a quantized model. It builds the reference through the pipeline with
// each list of rules that it tries, so what it promises is what quantize gives.
package advice

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"qtool/internal/backend"
	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/numsuite/match"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/pipeline"
	"qtool/internal/plan"
	"qtool/internal/recipe"
	"qtool/internal/text"
)

// Advice is a way to quantize the reference, with what it was measured to give.
type Advice struct {
	// Output is the worst output, which has an SQNR of Before in the candidate and had After with the rules.
	Output string  `json:"output"`
	Before float64 `json:"sqnr_db"`
	After  float64 `json:"predicted_sqnr_db"`
	// After was measured on Samples samples, with a model that was calibrated on Calibrated others.
	Samples    int `json:"samples"`
	Calibrated int `json:"calibration_samples"`
	// Rules are entries to add to the rules of Recipe, each one line of YAML. There are none when it does as well alone.
	Rules   []string  `json:"rules"`
	Recipe  string    `json:"recipe"`
	Backend string    `json:"backend"`
	Form    plan.Form `json:"form"`
}

// RuleLines returns the rules as they stand under a recipe's key rules.
func (a *Advice) RuleLines() (lines string) {
	for _, rule := range a.Rules {
		lines += "  - " + rule + "\n"
	}
	return lines
}

// File returns a whole recipe that adds the rules to Recipe.
func (a *Advice) File() string {
	return fmt.Sprintf("format: %d\nextends: %q\nrules:\n%s", recipe.Recipes.Format, a.Recipe, a.RuleLines())
}

// Options say when to advise, and what the rules are for.
type Options struct {
	// Below is the output SQNR under which remedies are tried.
	Below   float64
	Backend *backend.Backend
	// Recipe is the name or file of the recipe to add rules to. Empty means the shipped one that is most like the candidate.
	Recipe string
}

// Case is what a comparison found.
type Case struct {
	// Reference and Candidate are the models as the user has them.
	Reference, Candidate *ir.Model
	Matched              *match.Matcher
	Data                 *dataset.Set
	Result               *metrics.Result
	// Suspects are the layers with an error of their own, the most harmful first.
	Suspects []Suspect
	Jobs     int
}

const (
	// worthwhile is the least gain in decibels for which a longer list of rules is proposed.
	worthwhile = 1.0
	// mostSamples bounds the cost of a trial. Half of them calibrate it, and half score it.
	mostSamples = 64
)

// Wanted reports whether a result is bad enough to try remedies.
func (o Options) Wanted(r *metrics.Result) bool {
	if len(r.Outputs) == 0 {
		return false
	}
	poor := r.Verdict().Grade == metrics.Poor
	// The SQNR of a language model or of a voice says little, and each trial of one is slow.
	if poor || r.Language != nil || metrics.Worst(r.Outputs).Sound != nil {
		return poor
	}
	return metrics.Worst(r.Outputs).Quality() < o.Below || countFlags(r) > 0
}

// Find returns the shortest list of rules that does nearly all the good, or nil when nothing beats the candidate.
func Find(ctx context.Context, c Case, opts Options) (*Advice, error) {
	if c.Data.Len() < 2 {
		return nil, errors.New("that takes two samples or more")
	}
	calibration, held := alternate(c.Data.Spread(mostSamples))
	judge := metrics.NewJudge(c.Reference, held, metrics.Scoring{}, c.Jobs)
	best, err := judge.Score(ctx, c.Candidate)
	if err != nil {
		return nil, err
	}
	job := pipeline.Job{
		Model: c.Reference, Backend: opts.Backend, Data: calibration, Form: formOf(c.Candidate, opts.Backend),
		Jobs: c.Jobs, Cache: &pipeline.Cache{},
	}
	worst := metrics.Worst(c.Result.Outputs)
	var found *Advice
	trials, err := c.trials(opts.Recipe)
	if err != nil {
		return nil, err
	}
	step, done := text.StartLoop(text.Doing(ctx, "trying remedies"), len(trials))
	defer done()
	for _, t := range trials {
		r, err := t.score(ctx, job, judge)
		step()
		if err != nil {
			return found, err
		}
		if !improves(best, r, worst.Name) {
			continue
		}
		best = r
		found = &Advice{
			Output: worst.Name, Before: worst.Quality(), After: qualityOf(r, worst.Name), Samples: r.Samples,
			Calibrated: calibration.Len(), Rules: t.rules, Recipe: t.recipe, Backend: opts.Backend.Name, Form: job.Form,
		}
		if !opts.Wanted(r) {
			break
		}
	}
	return found, nil
}

// alternate deals samples into two sets, so that both span the data however it is sorted.
func alternate(data *dataset.Set) (even, odd *dataset.Set) {
	var indices [2][]int
	for i := range data.Len() {
		indices[i%2] = append(indices[i%2], i)
	}
	return data.Select(indices[0]), data.Select(indices[1])
}

// trial is a recipe, by name or file, with rules added.
type trial struct {
	recipe string
	rules  []string
}

// trials lists what to build from the given recipe, or if there is none from the one most like the candidate.
func (c *Case) trials(given string) (list []trial, err error) {
	base := given
	if base == "" {
		base = recipeLike(c.Matched)
	}
	loaded, err := recipe.Load(base)
	if err != nil {
		return nil, err
	}
	for _, rules := range c.proposals(loaded) {
		list = append(list, trial{base, rules})
	}
	// The default aims at what dynamic quantization does, which is not so for wider activations or narrower weights.
	if given == "" && base == dynamicRecipe {
		list = slices.Insert(list, 1, trial{recipe.Default, []string{}})
	}
	return list, nil
}

func (t trial) score(ctx context.Context, job pipeline.Job, judge *metrics.Judge) (*metrics.Result, error) {
	added, err := parse(t.rules)
	if err != nil {
		return nil, err
	}
	if job.Recipe, err = recipe.Load(t.recipe); err != nil {
		return nil, err
	}
	job.Recipe.Rules = append(job.Recipe.Rules, added...)
	built, err := job.Run(ctx)
	if err != nil {
		return nil, err
	}
	if err := plan.FloatPorts(built.Model); err != nil {
		return nil, err
	}
	return judge.Score(ctx, built.Model)
}

// improves allows the SQNR to fall when that buys the end of a fault, such as dead channels, that the SQNR hides.
func improves(before, after *metrics.Result, output string) bool {
	gain := qualityOf(after, output) - qualityOf(before, output)
	if countFlags(after) >= countFlags(before) {
		return gain >= worthwhile
	}
	return gain > -worthwhile || before.Verdict().Grade == metrics.Poor && after.Verdict().Grade != metrics.Poor
}

func qualityOf(r *metrics.Result, output string) float64 {
	for _, o := range r.Outputs {
		if o.Name == output {
			return o.Quality()
		}
	}
	return -metrics.ExactSQNR
}

func countFlags(r *metrics.Result) (n int) {
	for _, o := range r.Outputs {
		n += len(o.Flags)
	}
	return n
}
