package search

import (
	"slices"
	"testing"
)

func TestSpendTakesTheBestValueThatFits(t *testing.T) {
	steps := []Step{{Gain: 1, Cost: 1}, {Gain: 50, Cost: 10}, {Gain: 18, Cost: 3}, {Gain: 1, Cost: 2}}
	if got := Spend(steps, 5); !slices.Equal(got, []int{2, 0}) {
		t.Errorf("took %v, want [2 0]", got)
	}
}
