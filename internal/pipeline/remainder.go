package pipeline

import (
	"context"

	"qtool/internal/algo/remainder"
	"qtool/internal/ir"
	"qtool/internal/plan"
)

// chooseRemainder comes after every step that rescales values.
func (j Job) chooseRemainder(ctx context.Context, p *Prepared) error {
	if p.Plan.Remainder == nil {
		return nil
	}
	selector := j.Recipe.Selector()
	opts := remainder.Options{Options: j.collectOptions(), Data: j.Data, Asked: func(n *ir.Node) *bool {
		if selector.Kept(n) {
			return new(true)
		}
		return selector.Choose(n).Float32
	}}
	if j.Recipe.Default.Mode == plan.Float {
		opts.Aim = j.Recipe.AimSQNR
	}
	return remainder.Choose(ctx, p.Model, p.Plan, opts)
}
