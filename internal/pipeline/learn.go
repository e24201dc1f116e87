package pipeline

import (
	"context"
	"errors"

	"qtool/internal/algo/learn"
	"qtool/internal/observe"
)

// learn trains the encodings of a prepared model, if the recipe asks for that. It starts from the recipe's own
// observer and not from the job's, which the staged commands give only to convert.
func (j Job) learn(ctx context.Context, p *Prepared) (err error) {
	if j.Recipe.Learning.Epochs == 0 {
		return nil
	}
	if j.Data == nil {
		return errors.New("learning needs --data")
	}
	var stats *observe.Stats
	if len(p.Plan.Observed) > 0 {
		// The calibration that follows gives the same warnings.
		j.Warn = nil
		if stats, err = j.Calibrate(ctx, p); err != nil {
			return err
		}
	}
	opts := learn.Options{Epochs: j.Recipe.Learning.Epochs, Jobs: j.Jobs, Spill: j.Spill, Progress: j.Progress}
	return learn.Train(ctx, p.Model, p.Plan, stats, j.Data, opts)
}
