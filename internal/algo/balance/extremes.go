package balance

import (
	"math"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/observe"
)

// Parts are the statistics of all the samples, or of each of two halves of them. It is empty when there are none.
type Parts []*observe.Stats

// Extremes are the least and greatest value of each channel.
type Extremes struct{ Lo, Hi []float32 }

// Extremes returns v's in each part that reached it. It returns none unless all are finite.
func (p Parts) Extremes(v *ir.Value, channels int) (all []Extremes) {
	unusable := func(x float32) bool { return !(max(x, -x) <= math.MaxFloat32) }
	for _, stats := range p {
		seen := stats.Tensor(v.Name)
		if seen == nil {
			continue
		}
		lo, hi := seen.ChannelExtremes()
		if len(lo) != channels || len(hi) != channels || slices.ContainsFunc(slices.Concat(lo, hi), unusable) {
			return nil
		}
		all = append(all, Extremes{lo, hi})
	}
	return all
}
