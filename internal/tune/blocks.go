package tune

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"qtool/internal/backend"
	"qtool/internal/plan"
)

func isRoundedInBlocks(l plan.Layer) bool {
	w := l.Weight()
	return w != nil && w.InBlocks() && w.Rounding == plan.GPTQ
}

func isWideBlocks(t backend.Types) bool {
	return t.Mode == plan.WeightOnly && t.Weight.Type.IsInteger() && t.Weight.Type.Bits() == 8
}

// tryBudget spends the bits that the weights in blocks already take where they do most good.
func (t *tuner) tryBudget(ctx context.Context) error {
	base, summary := *t.best.base, t.best.Summary
	if t.done() || base.BitsPerWeight > 0 || base.Default.Mode != plan.WeightOnly || !t.has(isRoundedInBlocks) {
		return nil
	}
	// A backend with one kind of block leaves nothing to choose, and floats have one block size.
	if base.UsesFloats() || !slices.ContainsFunc(t.Backend.Types, isWideBlocks) {
		return nil
	}
	base.BitsPerWeight = math.Floor(100*summary.BlockBits/float64(summary.BlockWeights)) / 100
	start := time.Now()
	c, err := t.consider(ctx, fmt.Sprintf("bits_per_weight: %g", base.BitsPerWeight), &base, t.best.lifts)
	if c == t.best {
		t.clock.reserve(time.Since(start))
	}
	return err
}
