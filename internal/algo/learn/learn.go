// Package learn trains a model's encodings toward its float outputs, end to end: the ranges of activations, the
// biases, and the scales and codes of weights.
//
// It needs the samples themselves, several times over. It changes no value of the model: what it learns goes into the
// plan and into initializers that no node reads.
package learn

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"qtool/internal/dataset"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/memory"
	"qtool/internal/observe"
	"qtool/internal/onnxio"
	"qtool/internal/plan"
	"qtool/internal/sensitivity"
	"qtool/internal/text"
)

const (
	// heldOutEvery sets one sample in so many aside, to judge each epoch.
	heldOutEvery = 5
	// FewestSamples leaves two to judge by.
	FewestSamples = 2 * heldOutEvery
	// mostSamples bounds the time and the room that training takes, since it cannot be shared between machines.
	mostSamples = 1024
	// copiesOfWeights is about how many training holds: the student, its codes, their gradients and their moments.
	copiesOfWeights = 10
	// leastGain, in decibels, is what training must gain on them. Less is as likely to be chance.
	leastGain = 0.1
	// batchSize is small so that a hundred samples make enough steps. It also bounds the cores that can be used.
	batchSize = 4
)

// Options say how long to train, and how to run.
type Options struct {
	Epochs int
	// Jobs is the number of cores to use; 0 means all. It never changes the result.
	Jobs int
	// Spill, which may be nil, takes the decoded samples.
	Spill    *onnxio.Spill
	Progress text.Progress
}

// Train adds what it learns to the prepared model m and its plan p. Where it can learn nothing, it adds a warning to p
// instead. stats give the ranges to start from, and may be nil when the plan observes nothing.
func Train(ctx context.Context, m *ir.Model, p *plan.Plan, stats *observe.Stats, data *dataset.Set, opts Options) error {
	warnf := func(format string, args ...any) { p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...)) }
	data, err := data.Spread(mostSamples).Keep(ctx, opts.Spill)
	if err != nil {
		return err
	}
	if data.Len() < FewestSamples {
		warnf("nothing was learned: learning needs at least %d samples", FewestSamples)
		return nil
	}
	if err := memory.Require("learning", copiesOfWeights*engine.WeightBytes(m)); err != nil {
		return err
	}
	s, err := newStudent(ctx, m, p, stats, opts.Jobs)
	if err != nil {
		return err
	}
	if len(s.parameters) == 0 {
		warnf("nothing was learned: only layers of the main graph can be trained, and no weights in blocks")
		return nil
	}
	yardstick, err := sensitivity.NewYardstick(ctx, m, data, opts.Jobs)
	if err != nil {
		return err
	}
	t, err := newTrainer(ctx, s, yardstick, data, opts.Jobs)
	if err != nil {
		return err
	}
	if len(t.trained) == 0 {
		warnf("nothing was learned: no gradient reaches a quantized layer from the outputs")
		return nil
	}
	best, err := t.train(ctx, opts)
	if err != nil {
		return err
	}
	if best == nil {
		warnf("nothing was learned: training gained nothing on the samples held out from it")
		return nil
	}
	if left := s.untrained(t.trained); len(left) > 0 {
		warnf("learning cannot train the weights of %s (%s)", text.Count(len(left), "layer"), text.Some(left, 3))
	}
	store := newStore(m, p)
	for _, save := range best {
		save(store)
	}
	return nil
}

// train returns the state that did best on the samples held out, or nil if none beat the start.
func (t *trainer) train(ctx context.Context, opts Options) (best []saved, err error) {
	var fitted, held []int
	for i := range t.data.Len() {
		if i%heldOutEvery == heldOutEvery-1 {
			held = append(held, i)
		} else {
			fitted = append(fitted, i)
		}
	}
	start, err := t.loss(ctx, held)
	if err != nil {
		return nil, err
	}
	toBeat := start * math.Pow(10, -leastGain/20)
	steps := opts.Epochs * ((len(fitted) + batchSize - 1) / batchSize)
	progress, done := opts.Progress.Start("learning", steps)
	defer done()
	random, step := rand.New(rand.NewPCG(1, 0)), 0
	for range opts.Epochs {
		random.Shuffle(len(fitted), func(i, j int) { fitted[i], fitted[j] = fitted[j], fitted[i] })
		for batch := range slices.Chunk(fitted, batchSize) {
			step++
			if err := t.step(ctx, batch, pace{rate: rateAt(step, steps), amplitude: float32(min(start, 1))}); err != nil {
				return nil, err
			}
			progress()
		}
		loss, err := t.loss(ctx, held)
		if err != nil {
			return nil, err
		}
		if loss < toBeat {
			toBeat, best = loss, nil
			for _, p := range t.trained {
				best = append(best, p.save())
			}
		}
	}
	return best, nil
}
