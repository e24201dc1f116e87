// Package numsuite finds where a quantized model lost its accuracy.
package numsuite

import (
	"context"
	"fmt"

	"qtool/internal/dataset"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// Options choose what Compare measures.
type Options struct {
	Jobs int
}

// Report is everything that Compare found.
type Report struct {
	Outputs []Output `json:"outputs"`
	Notes   []string `json:"notes"`
}

// Compare measures cand against ref on data, which feeds ref. It changes neither model.
func Compare(ctx context.Context, ref, cand *ir.Model, data *dataset.Set, opts Options) (*Report, error) {
	p, err := matchPorts(ref.Graph, cand.Graph)
	if err != nil {
		return nil, err
	}
	refPlan, err := engine.Compile(ref, engine.Options{})
	if err != nil {
		return nil, fmt.Errorf("the reference: %w", err)
	}
	candPlan, err := engine.Compile(cand, engine.Options{})
	if err != nil {
		return nil, fmt.Errorf("the candidate: %w", err)
	}
	totals := make([]outputTally, len(p.outputs))
	err = inOrder(ctx, data, opts.Jobs, nil, func() measurer {
		a, b := refPlan.NewWorker(), candPlan.NewWorker()
		return func(sample int, feed []*tensor.Tensor) (func(), error) {
			want, err := a.Run(feed, nil)
			if err != nil {
				return nil, fmt.Errorf("the reference: %w", err)
			}
			got, err := b.Run(p.feed(feed, p.cand.Feeds()), nil)
			if err != nil {
				return nil, fmt.Errorf("the candidate: %w", err)
			}
			return p.measureOutputs(sample, want, got, totals), nil
		}
	})
	if err != nil {
		return nil, err
	}
	r := &Report{}
	r.Outputs, r.Notes, err = p.results(totals, data)
	return r, err
}
