// Package search is the one search for mixed precision. It knows choices only by the error that each leaves on the
// outputs and by its cost, which may be time, bytes or both.
package search

import (
	"cmp"
	"slices"
)

// Step is a change that removes some error at some cost.
type Step struct{ Gain, Cost float64 }

// Spend returns the indices of the steps to take within a budget: those that remove the most error per unit of cost
// first, passing over any that what is left cannot pay for. No step may depend on another.
func Spend(steps []Step, budget float64) []int {
	order := make([]int, len(steps))
	for i := range order {
		order[i] = i
	}
	worth := func(i int) float64 { return steps[i].Gain / steps[i].Cost }
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(worth(b), worth(a)) })
	var taken []int
	for _, i := range order {
		if steps[i].Cost <= budget {
			budget -= steps[i].Cost
			taken = append(taken, i)
		}
	}
	return taken
}
