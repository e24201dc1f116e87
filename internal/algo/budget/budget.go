// Package budget gives each weight in blocks the width and the block size that do least damage within a mean of bits
// per weight.
//
// It needs GPTQ's codes on each grid, and a backward pass on a few samples. It changes only the plan.
package budget

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"qtool/internal/algo/tie"
	"qtool/internal/plan"
	"qtool/internal/quant"
	"qtool/internal/search"
)

// Ladder holds the operands that each weight in blocks may have. The first is the recipe's own.
type Ladder map[*tie.Weight][]rung

// rung is a weight on one grid, with an operand for each of its readers.
type rung []*plan.Operand

// NewLadder takes the plans that the model would have on other grids.
func NewLadder(weights []*tie.Weight, plans ...*plan.Plan) Ladder {
	ladder := Ladder{}
	for _, w := range weights {
		if w.InBlocks() {
			ladder[w] = []rung{rungOf(w, func(reader *tie.Weight) *plan.Operand { return reader.Operand })}
		}
	}
	for _, p := range plans {
		operands := map[plan.Input]*plan.Operand{}
		for _, l := range p.Layers {
			for _, o := range l.Weights() {
				operands[o.Input] = o
			}
		}
		for w, rungs := range ladder {
			r := rungOf(w, func(reader *tie.Weight) *plan.Operand { return operands[reader.Input] })
			if r != nil && !slices.ContainsFunc(rungs, func(known rung) bool { return known.isNoWorseThan(r, w) }) {
				ladder[w] = append(rungs, r)
			}
		}
	}
	return ladder
}

// rungOf returns nil unless all the readers of w can share one grid.
func rungOf(w *tie.Weight, operandOf func(*tie.Weight) *plan.Operand) (r rung) {
	for _, reader := range w.WithTied() {
		o := operandOf(reader)
		if o == nil || !o.InBlocks() || r != nil && o.Grid() != r[0].Grid() {
			return nil
		}
		r = append(r, o)
	}
	return r
}

// isNoWorseThan holds for the same grid, and for smaller blocks that take no more room than the padding of larger ones.
func (r rung) isNoWorseThan(other rung, w *tie.Weight) bool {
	return r[0].Scheme.Format == other[0].Scheme.Format && r[0].Scheme.Block <= other[0].Scheme.Block && r.bits(w) <= other.bits(w)
}

// bits returns the room that w takes, with the padding of each row's last block and of its packed zero points.
func (r rung) bits(w *tie.Weight) float64 {
	matrix, scheme := w.Matrix(), r[0].Scheme
	blocks := (matrix.Inputs() + scheme.Block - 1) / scheme.Block
	row := scheme.BitsPerElement(matrix.Type) * float64(blocks*scheme.Block)
	if r[0].Packed {
		row = 8 * math.Ceil(row/8)
	}
	return row * float64(matrix.Outputs())
}

// isWide reports whether the rung's error is lost among that of the weights with fewer bits, and with it what GPTQ would gain.
func isWide(f quant.Format) bool { return f.Type.Bits() >= 8 }

// AskGPTQ has the chosen weights rounded to each of their narrow grids.
func (l Ladder) AskGPTQ(chosen []*tie.Weight) {
	for _, w := range chosen {
		for i, r := range l[w] {
			if i > 0 && !isWide(r[0].Scheme.Format) {
				w.Others = append(w.Others, &tie.Alternative{Grid: r[0].Grid()})
			}
		}
	}
}

// Damage holds a figure for each rung of a weight. One that no sample reached has none, and keeps the recipe's grid.
type Damage map[*tie.Weight][]float64

// Spend starts each weight on its smallest rung, and lifts by damage undone for each bit as long as the budget lasts.
func Spend(p *plan.Plan, ladder Ladder, weights []*tie.Weight, damage Damage, bitsPerWeight float64) {
	type move struct {
		weight   *tie.Weight
		from, to int
	}
	var spent, elements float64
	var steps []search.Step
	var moves []move
	at := map[*tie.Weight]int{}
	for _, w := range weights {
		rungs := ladder[w]
		if rungs == nil {
			continue
		}
		path := worthwhile(w, rungs, damage[w])
		at[w] = path[0]
		spent, elements = spent+rungs[path[0]].bits(w), elements+float64(w.Matrix().Len())
		for i, to := range path[1:] {
			from := path[i]
			steps = append(steps, search.Step{Gain: damage[w][from] - damage[w][to], Cost: rungs[to].bits(w) - rungs[from].bits(w)})
			moves = append(moves, move{w, from, to})
		}
	}
	left := bitsPerWeight*elements - spent
	if left < 0 {
		p.Warnings = append(p.Warnings, fmt.Sprintf("the weights take %.2f bits each with their scales, which is over the budget of %g; fewer bits or larger blocks take less",
			spent/elements, bitsPerWeight))
	}
	// A step that could not be paid for bars the later ones of its weight, which Spend does not know of.
	for _, i := range search.Spend(steps, left) {
		if m := moves[i]; at[m.weight] == m.from {
			at[m.weight] = m.to
		}
	}
	for _, w := range weights {
		if at[w] > 0 {
			ladder[w][at[w]].apply(w)
		}
		w.Others = nil
	}
}

// worthwhile returns the rungs on the lower convex hull of damage over room, along which each step gains less for
// each bit than the one before.
func worthwhile(w *tie.Weight, rungs []rung, damage []float64) (path []int) {
	if damage == nil {
		return []int{0}
	}
	order := make([]int, len(rungs))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int {
		return cmp.Or(cmp.Compare(rungs[a].bits(w), rungs[b].bits(w)), cmp.Compare(damage[a], damage[b]))
	})
	gain := func(from, to int) float64 {
		return (damage[from] - damage[to]) / (rungs[to].bits(w) - rungs[from].bits(w))
	}
	for _, next := range order {
		if len(path) > 0 && damage[next] >= damage[path[len(path)-1]] {
			continue
		}
		for n := len(path); n >= 2 && gain(path[n-2], path[n-1]) <= gain(path[n-1], next); n-- {
			path = path[:n-1]
		}
		path = append(path, next)
	}
	return path
}

// apply leaves the rounding to convert's search where GPTQ has no codes for the rung.
func (r rung) apply(w *tie.Weight) {
	reason := "its block size is the one that the budget of bits allows"
	if r[0].Scheme.Format.Type.Bits() > w.Scheme.Format.Type.Bits() {
		reason = "among the most sensitive that the budget of bits allows"
	}
	w.Codes = w.CodesOn(r[0].Grid())
	for i, reader := range w.WithTied() {
		o := *r[i]
		o.Tie, o.Rounding = reader.Tie, plan.Search
		*reader.Operand, reader.Layer.Reason = o, reason
	}
}
