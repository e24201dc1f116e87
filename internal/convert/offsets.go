package convert

import (
	"math"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// mostCoarsening bounds what a step may grow by. Steps that differ more than this round a sum to both sides alike.
const mostCoarsening = 2

// alignOffsets gives both sides of each Add or Sub of one number a step that divides it, which makes the sum exact.
// Their ranges are about as wide, so otherwise nearly every element is rounded the same way, and a convolution sums that up.
// free holds, by their leader, the sets of quantizers whose steps may change.
func (e *encoder) alignOffsets(free map[*quantizer][]*quantizer) {
	for _, sum := range e.quantizers.all {
		shifted, offset := offsetOf(sum.Value.Producer())
		term := e.quantizers.byKey[quantizerKey{shifted, sum.Format.Type}]
		if term == nil || free[term.leader()] == nil || free[sum.leader()] == nil {
			continue
		}
		step := offset / math.Floor(offset/float64(max(term.Params.Scale, sum.Params.Scale)))
		if !(step <= mostCoarsening*float64(min(term.Params.Scale, sum.Params.Scale))) {
			continue
		}
		for _, q := range slices.Concat(free[term.leader()], free[sum.leader()]) {
			q.Params.Scale = float32(step)
			delete(free, q)
		}
	}
}

// offsetOf returns the value that n shifts by one number, and that number's size. The value is nil for any other node.
func offsetOf(n *ir.Node) (shifted *ir.Value, offset float64) {
	if !n.Is("Add", "Sub") {
		return nil, 0
	}
	for i, v := range n.Inputs() {
		if c := v.Const; c != nil && c.Len() == 1 && c.Type == tensor.Float32 {
			return n.Input(1 - i), math.Abs(float64(c.Floats()[0]))
		}
	}
	return nil, 0
}
