// Package tune searches over recipes. Whatever a search finds is kept only if it also helps on samples
// that neither it nor calibration has seen.
package tune

import (
	"context"
	"time"

	"qtool/internal/choose"
	"qtool/internal/dataset"
	"qtool/internal/numsuite"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/pipeline"
	"qtool/internal/search"
)

// Options say what to start from and what to reach.
type Options struct {
	pipeline.Job
	// Goal may be empty: then only the changes that cost nothing at run time are tried.
	Goal metrics.Goal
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
	// Sound is that of the worst waveform, if there is one. SQNR is then that of its spectrum.
	Sound *metrics.Sound `json:"sound,omitempty"`
	// Divergence is that of a causal language model.
	Divergence *float64 `json:"kl_divergence,omitempty"`
	// Drop is that of top-1 accuracy, when the goal has one.
	Drop *float64 `json:"accuracy_drop"`
	// Expected is a steadier estimate of Drop, which is made when there are no labels.
	Expected *float64 `json:"expected_accuracy_drop"`
	Kept     bool     `json:"kept"`
	// Bytes are those of the model's constants. Speedup is the estimate over float, if the job asks for one.
	Bytes   int      `json:"bytes"`
	Speedup *float64 `json:"estimated_speedup"`
}

// Result is the model that the recipe gives on all of Data, as qtool quantize would write it.
type Result struct {
	*pipeline.Result `json:"-"`
	Format           int    `json:"format"`
	Steps            []Step `json:"steps"`
	// Lifted lists the layers that left 8 bits.
	Lifted []choose.Lift `json:"lifted"`
	// Outputs, Accuracy and Language are measured on the held-out samples, of a model that was not calibrated on them.
	HeldOut  int               `json:"held_out_samples"`
	Outputs  []metrics.Output  `json:"outputs"`
	Accuracy *metrics.Accuracy `json:"accuracy"`
	Language *metrics.Language `json:"language"`
	// Misses is empty when the goal is met.
	Misses   []string `json:"misses"`
	TimedOut bool     `json:"timed_out"`
}

// mostHeld bounds the samples that are held out, unless accuracy is to be counted.
const mostHeld = 64

// freeShare is the part of the time for the changes that cost nothing. The rest, enough for about eight trials, is
// kept for lifting, which alone is sure to help.
const freeShare = 0.6

type tuner struct {
	Options
	// trials builds models from the fit samples.
	trials pipeline.Job
	// fit are the samples that calibration and the searches see.
	fit   *dataset.Set
	judge *metrics.Judge
	// leads are set when the goal is agreement with the float model.
	leads  []metrics.Lead
	clock  clock
	best   *trial
	result Result
	// options is nil until the layers are measured, and choices are those of its points that may be taken.
	options *pipeline.Options
	choices []search.Point
}

// Run tunes the quantization of the job's model, which it does not change. Missing the goal is no error: see Result.Misses.
func Run(ctx context.Context, opts Options) (*Result, error) {
	t, err := newTuner(ctx, opts)
	if err != nil {
		return nil, err
	}
	lifts, err := t.startingLifts(ctx)
	if err != nil {
		return nil, err
	}
	start := time.Now()
	if t.best, err = t.try(ctx, t.trials, opts.Recipe, lifts); err != nil {
		return nil, err
	}
	t.clock.reserve(time.Since(start))
	t.log("the recipe as given", t.best, true)
	free := 1.0
	if t.hasGoal() && opts.MaxLifted > 0 {
		free = freeShare
	}
	if err := t.within(ctx, free, t.searchSettings); err != nil {
		return nil, err
	}
	if err := t.within(ctx, 1, t.lift); err != nil {
		return nil, err
	}
	if err := t.within(ctx, 1, t.widen); err != nil {
		return nil, err
	}
	if err := t.within(ctx, 1, t.tryLearning); err != nil {
		return nil, err
	}
	return &t.result, t.finish(ctx)
}

func newTuner(ctx context.Context, opts Options) (t *tuner, err error) {
	t = &tuner{Options: opts, fit: opts.Data}
	held, labels := opts.Holdout, opts.Labels
	if held == nil {
		limit := mostHeld
		if opts.Goal.MaxDrop != nil {
			limit = 0
		}
		var positions []int
		if t.fit, held, positions, err = split(opts.Data, limit); err != nil {
			return nil, err
		}
		labels = nil
		for _, i := range positions {
			if opts.Labels != nil {
				labels = append(labels, opts.Labels[i])
			}
		}
	}
	t.clock = newClock(opts.Budget, float64(opts.Data.Len())/float64(t.fit.Len()))
	t.Warn = nil
	t.trials = forTrials(opts.Job, t.fit)
	// The final model has the plan of a trial, whose estimate it takes.
	t.Estimate = false
	t.judge = metrics.NewJudge(t.Model, held, metrics.Scoring{Accuracy: opts.Goal.MaxDrop != nil || labels != nil, Labels: labels}, opts.Jobs)
	t.result = Result{Format: numsuite.Format, HeldOut: held.Len()}
	if opts.Goal.MaxDrop != nil && labels == nil {
		t.leads, err = metrics.Leads(ctx, t.Model, t.fit, opts.Jobs)
	}
	return t, err
}

// finish builds the best recipe as qtool quantize would: on all the data, sharing nothing with the trials.
// Other ranges may cost a little, so that model must meet the goal too, with more lifts if need be.
func (t *tuner) finish(ctx context.Context) error {
	for {
		best := t.best
		final, err := t.try(ctx, t.Job, best.base, best.lifts)
		if err != nil {
			return err
		}
		final.Speedup = best.Speedup
		r := &t.result
		r.Result, r.Outputs, r.Accuracy, r.Lifted = final.Result, best.Outputs, best.Accuracy, best.lifts
		r.Language = best.Language
		if r.Lifted == nil {
			r.Lifted = []choose.Lift{}
		}
		if r.Misses = t.Goal.Misses(r.Outputs, r.Accuracy); r.Misses != nil {
			return nil
		}
		if r.Misses = t.Goal.Misses(final.Outputs, final.Accuracy); r.Misses == nil {
			r.Misses = []string{}
			return nil
		}
		t.log("calibrated on all the samples", final, false)
		r.Outputs, r.Accuracy = final.Outputs, final.Accuracy
		if err := t.within(ctx, 1, t.liftMore); err != nil || t.best == best {
			return err
		}
	}
}
