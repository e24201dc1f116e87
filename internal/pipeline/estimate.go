package pipeline

import (
	"context"

	"qtool/internal/cost"
)

// estimateSpeedup returns how many times as fast as float the target should run a plan. It is nil unless the job
// asks for it, and the target's costs were measured.
func (j Job) estimateSpeedup(ctx context.Context, p *Prepared) (*float64, error) {
	if !j.Estimate || j.Backend.CostTable().Nominal {
		return nil, nil
	}
	float, err := j.rewritten(ctx)
	if err != nil {
		return nil, err
	}
	floatShapes, shapes, err := cost.TraceBoth(ctx, float.model, p.Model, j.Data, j.Jobs)
	if err != nil {
		return nil, err
	}
	table := j.Backend.CostTable()
	return new(cost.New(float.model, floatShapes, table).Unplanned() / max(cost.New(p.Model, shapes, table).Total(p.Plan.Layers), 1)), nil
}
