package tune

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"qtool/internal/backend"
	"qtool/internal/plan"
	"qtool/internal/text"
)

// Lift takes one layer out of 8 bits.
type Lift struct {
	Name string `json:"name"`
	Op   string `json:"op"`
	// To is "16 bits" or "float".
	To string `json:"to"`
	// SQNR is that of the model's worst output when this layer alone is quantized.
	SQNR float64 `json:"sqnr_db"`
	// Cost is the layer's share of the model: the mean of its shares of the arithmetic and of the weights.
	Cost float64 `json:"cost"`

	// narrow is set when the layer has static activations of under 16 bits.
	weighted, narrow bool
}

const (
	toWide  = "16 bits"
	toFloat = "float"
)

func (l Lift) rule() backend.Rule {
	if l.To == toFloat {
		return backend.Rule{Name: l.Name, Settings: backend.Settings{Float: new(true)}}
	}
	return backend.Rule{Name: l.Name, Settings: backend.Settings{Activations: backend.IntegerChoice{Bits: 16}}}
}

// computesWide reports whether a target has integer kernels for 16-bit activations. Where it only emulates
// them, float is as fast and more accurate.
func computesWide(b *backend.Backend) bool {
	for _, p := range b.Patterns {
		if slices.ContainsFunc(p.Combinations, func(t *backend.Types) bool { return t.Activation.Type.Bits() == 16 && !t.Emulated }) {
			return true
		}
	}
	return false
}

// ladder lists the lifts in the order in which to take them, within the allowed cost. One layer with weights
// always stays quantized.
func (t *tuner) ladder(ranked []Lift) []Lift {
	var wide, float []Lift
	cost, weighted := 0.0, 0
	for _, l := range ranked {
		if l.weighted {
			weighted++
		}
	}
	for _, l := range ranked {
		if cost+l.Cost > t.MaxLifted || l.weighted && weighted == 1 {
			continue
		}
		if cost += l.Cost; l.weighted {
			weighted--
		}
		if l.To = toWide; l.narrow && computesWide(t.Backend) {
			wide = append(wide, l)
		}
		l.To = toFloat
		float = append(float, l)
	}
	return append(wide, float...)
}

// lift finds the shortest start of the ladder that meets the goal, and then drops the lifts that it can do without.
func (t *tuner) lift(ctx context.Context) error {
	if t.meets(t.best) || t.MaxLifted == 0 {
		return nil
	}
	ranked, err := t.rank(ctx)
	if err != nil {
		return err
	}
	ladder := t.ladder(ranked)
	t.base, t.spare = t.best.Recipe, ladder
	// The first enough lifts meet the goal, and the first tooFew do not.
	tooFew, enough := 0, len(ladder)+1
	for enough-tooFew > 1 {
		n := (tooFew + enough) / 2
		if enough > len(ladder) {
			n = min(max(2*tooFew, 1), len(ladder))
		}
		met, err := t.considerLifts(ctx, ladder[:n], "lift "+describe(ladder[:n]))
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

// mostPruned bounds the tries at doing without a lift.
const mostPruned = 8

// prune tries to do without each of the dearest lifts but the last, which is known to be needed.
func (t *tuner) prune(ctx context.Context) error {
	dearest := slices.Clone(t.best.lifted[:len(t.best.lifted)-1])
	slices.SortStableFunc(dearest, func(a, b Lift) int { return cmp.Compare(b.Cost, a.Cost) })
	for _, l := range dearest[:min(len(dearest), mostPruned)] {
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
	rules := make([]backend.Rule, len(lifts))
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
	if t.base == nil {
		ranked, err := t.rank(ctx)
		if err != nil {
			return err
		}
		t.base, t.spare = t.best.Recipe, t.ladder(ranked)
	}
	lifts := t.best.lifted
	for {
		t.spare = slices.DeleteFunc(t.spare, func(l Lift) bool { return slices.Contains(lifts, l) })
		if len(t.spare) == 0 {
			return nil
		}
		n := min(len(lifts)/4+1, len(t.spare))
		lifts, t.spare = slices.Concat(lifts, t.spare[:n]), t.spare[n:]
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

// liftable reports whether a layer makes errors of its own. One that only moves integers follows its neighbours.
func liftable(l plan.Layer) bool { return l.Mode != plan.Float && l.Output != plan.Shared }
