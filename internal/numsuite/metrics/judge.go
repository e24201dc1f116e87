package metrics

import (
	"context"
	"fmt"

	"qtool/internal/dataset"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/numsuite/pass"
	"qtool/internal/runner"
	"qtool/internal/text"
)

// Judge compares the outputs of one candidate after another with those of one reference, which it runs only once.
type Judge struct {
	reference *pass.Reference
	data      *dataset.Set
	scoring   Scoring
	jobs      int
}

// NewJudge runs nothing yet.
func NewJudge(ref *ir.Model, data *dataset.Set, scoring Scoring, jobs int) *Judge {
	r := pass.NewReference(ref)
	r.Remember(data)
	return &Judge{r, data, scoring, jobs}
}

// Score runs a candidate on all of the judge's data.
func (j *Judge) Score(ctx context.Context, cand *ir.Model) (*Result, error) {
	ctx = text.Doing(ctx, "scoring")
	meter, outputs, err := outputView(ctx, j.reference, cand, j.scoring)
	if err != nil {
		return nil, err
	}
	if err := j.reference.Run(ctx, j.data, j.jobs, nil, outputs); err != nil {
		return nil, err
	}
	return meter.Result(j.data)
}

// outputView returns the view that runs a candidate whole, and the meter that it feeds.
func outputView(ctx context.Context, r *pass.Reference, cand *ir.Model, scoring Scoring) (*Meter, pass.View, error) {
	cand, p, err := r.Candidate(cand, false)
	if err != nil {
		return nil, nil, err
	}
	totals, err := NewMeter(r, p, scoring)
	if err != nil {
		return nil, nil, err
	}
	program, err := runner.Compile(ctx, r.Runner, cand, engine.Options{Stream: r.Stream})
	if err != nil {
		return nil, nil, fmt.Errorf("the candidate: %w", err)
	}
	return totals, totals.View(program), nil
}

// View returns the view that runs the candidate's program, and feeds the meter.
func (meter *Meter) View(program runner.Program) pass.View {
	return func() pass.Meter {
		worker := program.NewWorker()
		return func(s *pass.Sample) (func(), error) {
			feed, err := meter.ports.OwnFeed(s)
			if err != nil {
				return nil, fmt.Errorf("the candidate: %w", err)
			}
			got, err := worker.RunContext(s.Ctx, feed, nil)
			if err != nil {
				return nil, fmt.Errorf("the candidate: %w", err)
			}
			return meter.Measure(s, got)
		}
	}
}
