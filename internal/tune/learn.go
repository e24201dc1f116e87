package tune

import (
	"context"
	"time"

	"qtool/internal/algo/learn"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/text"
)

const (
	// mostEpochs is where the gain on held-out samples levels off, with about a hundred to train on.
	mostEpochs = 6
	// runsPerEpoch is how many runs of a model take as long as training on one sample.
	runsPerEpoch = 12
)

// tryLearning comes last, since no later trial could afford to repeat it. It trains for as many epochs as leave time
// to do so again on all the samples.
func (t *tuner) tryLearning(ctx context.Context) error {
	if t.done() || t.best.base.Learning.Epochs > 0 || t.fit.Len() < learn.FewestSamples || t.best.base.UsesFloats() {
		return nil
	}
	// What is left in such models is the noise of rounding, which no training takes out.
	if !t.has(isStatic) || t.best.sqnr() >= metrics.GoodSQNR && !t.hasGoal() {
		return nil
	}
	epoch := runsPerEpoch * t.best.runTime.Seconds() * float64(t.fit.Len())
	available := time.Until(t.clock.end).Seconds() / (1 + t.clock.closing)
	// One epoch's time goes to calibration and to scoring the start.
	epochs := int(min(available/epoch-1, mostEpochs))
	if epochs < mostEpochs {
		t.result.TimedOut = true
	}
	if epochs < 1 {
		return nil
	}
	base := *t.best.base
	base.Learning.Epochs = epochs
	_, err := t.consider(ctx, "learning for "+text.Count(epochs, "epoch"), &base, t.best.lifts)
	return err
}
