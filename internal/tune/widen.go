package tune

import (
	"context"
	"fmt"
	"math"

	"qtool/internal/plan"
)

// widerBy is the step, in decibels, by which widen raises the aim: half a bit.
const widerBy = 3

// widen keeps more of a model in 16 bits in float32, until that meets the goal.
func (t *tuner) widen(ctx context.Context) error {
	r := t.best.Summary.Remainder
	if r == nil || t.Recipe.Default.Mode != plan.Float || !t.hasGoal() || t.MaxLifted == 0 {
		return nil
	}
	for aim := math.Ceil(r.SQNR) + widerBy; !t.done() && aim <= 100; aim += widerBy {
		base := *t.best.base
		base.AimSQNR = new(aim)
		c, err := t.try(ctx, t.trials, &base, nil)
		if err != nil {
			return err
		}
		allowed := c.Summary.Remainder.WideShare <= t.MaxLifted
		kept := allowed && c.sqnr() >= t.best.sqnr()+leastGain
		if t.log(fmt.Sprintf("aim_sqnr: %g", aim), c, kept); kept {
			t.best = c
		}
		if !allowed {
			break
		}
	}
	return nil
}
