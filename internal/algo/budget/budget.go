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

// Ladder holds what each weight would be with more bits: a rung for each width, in rising order.
type Ladder []map[plan.Input]*plan.Operand

// NewLadder takes the plans that the model would have with wider weights.
func NewLadder(plans ...*plan.Plan) (ladder Ladder) {
	for _, p := range plans {
		rung := map[plan.Input]*plan.Operand{}
		for _, l := range p.Layers {
			for _, w := range l.Weights() {
				rung[w.Input] = w
			}
		}
		ladder = append(ladder, rung)
	}
	return ladder
}

// AskWider has GPTQ round each weight of 2 bits to the first rung too, since 4 bits still gain much from it.
func (l Ladder) AskWider(weights []*tie.Weight) {
	for _, w := range weights {
		if w.InBlocks() && w.Scheme.Format.Type.Bits() == 2 && canLift(w, w.Operand, l[0]) {
			w.Wider = &tie.Alternative{Grid: l[0][w.Input].Grid()}
		}
	}
}

// twoBitsDamage is how many times the damage at 4 bits a weight does at 2: the square of the ratio of their steps.
const twoBitsDamage = 25

// Spend lifts weights of p up the ladder, by damage undone for each bit, as long as the budget lasts.
func Spend(p *plan.Plan, ladder Ladder, weights []*tie.Weight, damage map[*tie.Weight]float64, bitsPerWeight float64) {
	var spent, elements float64
	// A weight's first step gains more and costs less than its second, so it is always taken before it.
	var steps []search.Step
	var lifts []func()
	for _, w := range weights {
		if w.InBlocks() {
			spent += bits(w, w.Operand)
			elements += float64(w.Matrix().Len())
		}
		from := w.Operand
		for _, rung := range ladder {
			if damage[w] <= 0 || !canLift(w, from, rung) {
				continue
			}
			gain := damage[w]
			if from == w.Operand && w.Wider != nil {
				gain *= twoBitsDamage - 1
			}
			steps = append(steps, search.Step{Gain: gain, Cost: bits(w, rung[w.Input]) - bits(w, from)})
			lifts, from = append(lifts, func() { lift(w, rung) }), rung[w.Input]
		}
	}
	left := bitsPerWeight*elements - spent
	if left < 0 {
		p.Warnings = append(p.Warnings, fmt.Sprintf("the weights take %.2f bits each with their scales, which is over the budget of %g; larger blocks take less",
			spent/elements, bitsPerWeight))
	}
	for _, i := range search.Spend(steps, left) {
		lifts[i]()
	}
}

// bits returns the room that w takes when it is quantized as o says.
func bits(w *tie.Weight, o *plan.Operand) float64 {
	t := w.Use.Value().Const
	return o.Scheme.BitsPerElement(t.Type) * float64(t.Len())
}

func canLift(w *tie.Weight, from *plan.Operand, lifted map[plan.Input]*plan.Operand) bool {
	wide := lifted[w.Input]
	if wide == nil || !wide.InBlocks() || wide.Scheme.Format.Type.Bits() <= from.Scheme.Format.Type.Bits() {
		return false
	}
	return !slices.ContainsFunc(w.Tied, func(t *tie.Weight) bool { return lifted[t.Input] == nil || lifted[t.Input].Grid() != wide.Grid() })
}

// lift leaves the rounding to convert's search at 8 bits, where what GPTQ would add is lost among the 4-bit weights' errors.
func lift(w *tie.Weight, lifted map[plan.Input]*plan.Operand) {
	w.Codes = nil
	if w.Wider != nil && w.Wider.Grid == lifted[w.Input].Grid() {
		w.Codes = w.Wider.Codes
	}
	for _, reader := range w.WithTied() {
		wide := *lifted[reader.Input]
		wide.Tie, wide.Rounding = reader.Tie, plan.Search
		*reader.Operand = wide
		reader.Layer.Reason = "among the most sensitive that the budget of bits allows"
	}
}
