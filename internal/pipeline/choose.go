package pipeline

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"qtool/internal/choose"
	"qtool/internal/dataset"
	"qtool/internal/plan"
	"qtool/internal/prepare"
	"qtool/internal/search"
	"qtool/internal/sensitivity"
	"qtool/internal/tensor"
)

const (
	// rangeSamples set the ranges that the choice is made with. With fewer, those clip much more than the final ones will.
	rangeSamples = 48
	// measuredSamples show each error's effect, and heldSamples check the choice. Sixteen put the noise of one source
	// within about 1.5 dB, and that of a whole model within about 1 dB.
	measuredSamples, heldSamples = 16, 16
	// A choice that is settled after screenedSamples is measured no further, and checked on as many others. An easy
	// model then pays little, and a ruin that the prediction missed still shows. Fewer would each need two passes.
	screenedSamples = 8
	// margin is how many decibels a prediction from so few samples may be off.
	margin = 3.0
	// pooledSamples bounds those that the choice picks its own from. As a multiple of those that prepare traces, it
	// includes them.
	pooledSamples = 64 * prepare.TracedSamples
	// mostChecks bounds the models that are built and run to correct the prediction.
	mostChecks = 3
)

// Options are the ways in which the layers of a job's model may run, as measured on a few of its samples.
type Options struct {
	*choose.Space
	// Points are the best trades of cost for accuracy, from the cheapest.
	Points []search.Point
}

// Options measures the job's model with nothing lifted, on up to so many samples. Half of those have no part in
// the ranges, so that clipping shows.
func (j Job) Options(ctx context.Context, samples int) (*Options, error) {
	r, err := j.rewritten(ctx)
	if err != nil {
		return nil, err
	}
	measured := j.Data.Spread(samples)
	c := newChooser(j, r, j.Data.Without(measured.Spread(max(measured.Len()/2, 1))))
	if _, err := c.findSpace(ctx, c.Data); err != nil {
		return nil, err
	}
	if err := c.space.Measure(ctx, measured); err != nil {
		return nil, err
	}
	c.space.EndMeasuring()
	return &Options{c.space, c.space.Frontier()}, nil
}

// Lifts returns what Prepare would choose, for a caller that will build several models with one choice.
func (j Job) Lifts(ctx context.Context) ([]choose.Lift, error) {
	r, err := j.rewritten(ctx)
	if err != nil {
		return nil, err
	}
	chosen, err := j.choose(ctx, r)
	return chosen.lifts, err
}

// chooser picks the lifts of one rewritten model.
type chooser struct {
	Job
	rewriting *rewriting
	space     *choose.Space
	// fixed is set when no layer may be lifted.
	fixed bool
}

// newChooser builds its models quickly and in silence, with ranges from some of the job's samples.
func newChooser(j Job, r *rewriting, ranges *dataset.Set) *chooser {
	j.Recipe = choose.Apply(prepare.WithoutFitting(j.Recipe), nil)
	j.Recipe.Remainder = tensor.Float32
	j.Data, j.Form, j.Observer, j.Warn = ranges, "", "", nil
	return &chooser{Job: j, rewriting: &rewriting{model: r.model, observed: &calibration{}}}
}

// choice is the lifts that a job's aim calls for. Its account is nil unless the recipe chooses at all.
type choice struct {
	lifts     []choose.Lift
	account   *plan.Choice
	headStart *headStart
}

// choose leaves the weights of clipping in r.
func (j Job) choose(ctx context.Context, r *rewriting) (chosen choice, err error) {
	spill := j.Spill.Another()
	defer func() { err = errors.Join(err, spill.Close()) }()
	ranges, measured, held := splitForChoosing(j.Data)
	c := newChooser(j, r, ranges)
	c.fixed = !j.Recipe.Chooses()
	c.Spill = spill
	c.rewriting.observed = cmp.Or(r.ranged, c.rewriting.observed)
	if chosen.headStart, err = c.findSpace(ctx, j.Data); err != nil {
		return chosen, err
	}
	r.ranged = c.rewriting.observed
	aim := choose.AimOf(j.Recipe, j.Task, len(j.Data.States()) > 0)
	points, settled, err := c.measure(ctx, measured, aim)
	if err != nil {
		return chosen, err
	}
	c.space.EndMeasuring()
	r.clipping = c.space.ClippingWeights()
	if c.fixed {
		return chosen, nil
	}
	c.rewriting.clipping = r.clipping
	if settled {
		held = held.Spread(screenedSamples)
	}
	chosen.account = &plan.Choice{Aim: aim.SQNR}
	best, sqnr, err := c.check(ctx, aim, points, held)
	switch {
	case errors.Is(err, errUncheckable):
		best = c.space.Best(aim, points, 0)
	case err != nil:
		return chosen, err
	default:
		chosen.account.SQNR, chosen.account.Samples = sqnr, held.Len()
	}
	chosen.lifts = c.space.Lifts(points[best].Choice)
	for _, l := range chosen.lifts {
		chosen.account.Lifts = append(chosen.account.Lifts, l.Lift)
	}
	return chosen, nil
}

// splitForChoosing holds out up to a third of the samples, and none that prepare has traced if it can. Where there
// are enough, errors are measured on others than set the ranges, so that clipping shows.
func splitForChoosing(data *dataset.Set) (ranges, measured, held *dataset.Set) {
	data = data.Spread(pooledSamples)
	count := min(heldSamples, data.Len()/3)
	held = data.Without(data)
	if count > 0 {
		held = data.Without(data.Spread(min(prepare.TracedSamples, data.Len()-count))).Spread(count)
	}
	ranges = data.Without(held)
	measured = ranges.Spread(measuredSamples)
	if ranges.Len() >= rangeSamples+measuredSamples {
		ranges = ranges.Without(measured)
	}
	return ranges.Spread(rangeSamples), measured, held
}

// findSpace also returns the head start, if there is one, that its ranges give to a calibration on all the data.
func (c *chooser) findSpace(ctx context.Context, all *dataset.Set) (*headStart, error) {
	prepared, err := c.plan(ctx, c.rewriting)
	if err != nil {
		return nil, err
	}
	begun, err := c.startCalibrating(ctx, prepared, all)
	if err != nil {
		return nil, err
	}
	stats, err := c.calibrateIfObserved(ctx, prepared)
	if err != nil {
		return nil, err
	}
	c.space, err = choose.NewSpace(ctx, choose.Subject{
		Float: c.rewriting.model, Model: prepared.Model, Plan: prepared.Plan, Stats: stats,
		Backend: c.Backend, Recipe: c.Recipe, Task: c.Task, Fixed: c.fixed, Data: c.Data, Jobs: c.Jobs, Progress: c.Progress,
	})
	return begun, err
}

// measure stops after a few samples if they settle the choice.
func (c *chooser) measure(ctx context.Context, data *dataset.Set, aim choose.Aim) (points []search.Point, settled bool, err error) {
	first := data.Spread(screenedSamples)
	if err := c.space.Measure(ctx, first); err != nil {
		return nil, false, err
	}
	points = c.space.Frontier()
	settled = !c.fixed && c.space.IsSettled(aim, points, margin)
	if rest := data.Without(first); rest.Len() > 0 && !settled {
		if err := c.space.Measure(ctx, rest); err != nil {
			return nil, false, err
		}
		points = c.space.Frontier()
	}
	return points, settled, nil
}

// errUncheckable says that no sample is held out, or that an output's size depends on its values.
var errUncheckable = errors.New("the choice cannot be checked")

// check builds the best point and runs it on samples that nothing was fitted to. A prediction to first order is blind
// to clipping and to errors that compound, so a shortfall moves the choice. It returns the best of those that it ran.
func (c *chooser) check(ctx context.Context, aim choose.Aim, points []search.Point, held *dataset.Set) (best int, sqnr float64, err error) {
	if held.Len() == 0 {
		return 0, 0, errUncheckable
	}
	yardstick, err := c.Cache.yardstick(ctx, c.Job, held)
	if err != nil {
		return 0, 0, err
	}
	var tried []int
	most, offset := math.Inf(-1), 0.0
	for range mostChecks {
		next := c.space.Best(aim, points, offset)
		if slices.Contains(tried, next) {
			break
		}
		tried = append(tried, next)
		measured, err := c.run(ctx, points[next], yardstick)
		if err != nil {
			return 0, 0, err
		}
		if worth := c.space.Worth(aim, points, next, measured); worth > most {
			best, sqnr, most = next, measured, worth
		}
		offset = measured - choose.Decibels(points[next].Noise)
		if measured >= aim.SQNR && offset < margin {
			break
		}
	}
	return best, sqnr, nil
}

// run returns the SQNR of the model that a point stands for.
func (c *chooser) run(ctx context.Context, p search.Point, yardstick *sensitivity.Yardstick) (float64, error) {
	job := c.Job
	job.Recipe = choose.Apply(c.Recipe, c.space.Lifts(p.Choice))
	prepared, err := job.plan(ctx, c.rewriting)
	if err != nil {
		return 0, err
	}
	result, err := job.finish(ctx, prepared)
	if err != nil {
		return 0, err
	}
	if err := plan.FloatPorts(result.Model); err != nil {
		return 0, err
	}
	noise, err := yardstick.Noise(ctx, result.Model)
	if noise.Resized {
		return 0, errUncheckable
	}
	return choose.Decibels(noise.Total), err
}
