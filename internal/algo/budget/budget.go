// Package budget lifts the weights in blocks that do most damage to more bits, within a mean of bits per weight.
//
// It needs a few samples at each segment of GPTQ's pass over the data, and changes only the plan.
package budget

import (
	"fmt"
	"slices"

	"qtool/internal/algo/tie"
	"qtool/internal/plan"
	"qtool/internal/search"
)

// Spend lifts weights of p to their schemes in wide, by damage undone for each bit, as long as the budget lasts.
func Spend(p, wide *plan.Plan, weights []*tie.Weight, damage map[*tie.Weight]float64, bitsPerWeight float64) {
	lifted := map[plan.Input]*plan.Operand{}
	for _, l := range wide.Layers {
		for _, w := range l.Weights() {
			lifted[w.Input] = w
		}
	}
	var spent, elements float64
	var candidates []*tie.Weight
	var steps []search.Step
	for _, w := range weights {
		if w.InBlocks() {
			spent += bits(w, w.Operand)
			elements += float64(w.Matrix().Len())
		}
		if damage[w] > 0 && canLift(w, lifted) {
			candidates = append(candidates, w)
			steps = append(steps, search.Step{Gain: damage[w], Cost: bits(w, lifted[w.Input]) - bits(w, w.Operand)})
		}
	}
	left := bitsPerWeight*elements - spent
	if left < 0 {
		p.Warnings = append(p.Warnings, fmt.Sprintf("the weights take %.2f bits each with their scales, which is over the budget of %g; larger blocks take less",
			spent/elements, bitsPerWeight))
	}
	for _, i := range search.Spend(steps, left) {
		lift(candidates[i], lifted)
	}
}

// bits returns the room that w takes when it is quantized as o says.
func bits(w *tie.Weight, o *plan.Operand) float64 {
	t := w.Use.Value().Const
	return o.Scheme.BitsPerElement(t.Type) * float64(t.Len())
}

func canLift(w *tie.Weight, lifted map[plan.Input]*plan.Operand) bool {
	wide := lifted[w.Input]
	if wide == nil || !wide.InBlocks() || wide.Scheme.Format.Type.Bits() <= w.Scheme.Format.Type.Bits() {
		return false
	}
	return !slices.ContainsFunc(w.Tied, func(t *tie.Weight) bool { return lifted[t.Input] == nil || lifted[t.Input].Grid() != wide.Grid() })
}

// lift leaves the rounding to convert's search: at 8 bits, what GPTQ would add is lost among the 4-bit weights' errors.
func lift(w *tie.Weight, lifted map[plan.Input]*plan.Operand) {
	w.Codes = nil
	for _, reader := range w.WithTied() {
		wide := *lifted[reader.Input]
		wide.Tie, wide.Rounding = reader.Tie, plan.Search
		*reader.Operand = wide
		reader.Layer.Reason = "among the most sensitive that the budget of bits allows"
	}
}
