package tune

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"qtool/internal/recipe"
	"qtool/internal/text"
)

// lift finds the shortest start of the ladder that meets the goal, and then drops the lifts that it can do without.
func (t *tuner) lift(ctx context.Context) error {
	if t.meets(t.best) {
		return nil
	}
	if err := t.findRungs(ctx); err != nil {
		return err
	}
	ladder := t.spare
	// The first enough rungs meet the goal, and the first tooFew do not.
	tooFew, enough := 0, len(ladder)+1
	for enough-tooFew > 1 {
		n := (tooFew + enough) / 2
		if enough > len(ladder) {
			n = min(max(2*tooFew, 1), len(ladder))
		}
		lifts := slices.Concat(ladder[:n]...)
		met, err := t.considerLifts(ctx, lifts, "lift "+describe(lifts))
		if err != nil {
			return err
		}
		if met {
			enough = n
		} else {
			tooFew = n
		}
	}
	if !t.meets(t.best) {
		return nil
	}
	return t.prune(ctx)
}

// findRungs makes the ladder, once.
func (t *tuner) findRungs(ctx context.Context) (err error) {
	if t.base == nil && t.MaxLifted > 0 {
		if t.spare, err = t.ladder(ctx); err == nil {
			t.base = t.best.Recipe
		}
	}
	return err
}

// mostPruned bounds the tries at doing without a lift.
const mostPruned = 8

// prune tries to do without each of the dearest lifts.
func (t *tuner) prune(ctx context.Context) error {
	dearest := slices.Clone(t.best.lifted)
	slices.SortStableFunc(dearest, func(a, b Lift) int { return cmp.Compare(b.Cost, a.Cost) })
	for _, l := range dearest[:min(len(dearest)-1, mostPruned)] {
		rest := slices.DeleteFunc(slices.Clone(t.best.lifted), func(other Lift) bool { return other == l })
		if _, err := t.considerLifts(ctx, rest, "put back "+l.Name); err != nil {
			return err
		}
	}
	return nil
}

// considerLifts keeps a set of lifts that meets the goal, or that comes nearer to it while none has.
func (t *tuner) considerLifts(ctx context.Context, lifts []Lift, change string) (met bool, err error) {
	lifts = slices.DeleteFunc(slices.Clone(lifts), func(l Lift) bool {
		return l.To == toWide && slices.ContainsFunc(lifts, func(o Lift) bool { return o.Name == l.Name && o.To == toFloat })
	})
	rules := make([]recipe.Rule, len(lifts))
	for i, l := range lifts {
		rules[i] = l.rule()
	}
	c, err := t.try(ctx, with(t.base, rules...))
	if err != nil {
		return false, err
	}
	met, c.lifted = t.meets(c), lifts
	kept := met || !t.meets(t.best) && c.sqnr() >= t.best.sqnr()+leastGain
	if t.log(change, c, kept); kept {
		t.best = c
	}
	return met, nil
}

// liftMore adds lifts to the best trial, about a quarter as many as it has at a time, until that meets the goal.
func (t *tuner) liftMore(ctx context.Context) error {
	if err := t.findRungs(ctx); err != nil {
		return err
	}
	lifts := t.best.lifted
	for {
		for i, r := range t.spare {
			t.spare[i] = slices.DeleteFunc(r, func(l Lift) bool { return slices.Contains(lifts, l) })
		}
		t.spare = slices.DeleteFunc(t.spare, func(r rung) bool { return len(r) == 0 })
		if len(t.spare) == 0 {
			return nil
		}
		n := min(len(lifts)/4+1, len(t.spare))
		lifts, t.spare = slices.Concat(lifts, slices.Concat(t.spare[:n]...)), t.spare[n:]
		if met, err := t.considerLifts(ctx, lifts, "lift "+describe(lifts)); met || err != nil {
			return err
		}
	}
}

func describe(lifts []Lift) string {
	last := lifts[len(lifts)-1]
	alike := slices.DeleteFunc(slices.Clone(lifts), func(l Lift) bool { return l.To != last.To })
	return fmt.Sprintf("%s to %s", text.Count(len(alike), "layer"), last.To)
}
