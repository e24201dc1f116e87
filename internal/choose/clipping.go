package choose

import (
	"math"

	"qtool/internal/convert/emit"
	"qtool/internal/kernels"
	"qtool/internal/observe"
	"qtool/internal/sensitivity"
	"qtool/internal/tensor"
)

// The mse observer counts a clipped value's error as it does a rounded one's. But the outputs may hang on a tensor's
// largest values, or a Relu further on may throw a whole tail away. So each tail of each quantizer is measured too.

const (
	// tailStart is the share of each end of the range beyond which values count as its tail.
	tailStart = 0.5
	// unseenTails weighs all clipping up, since other samples reach further than those that set the range.
	unseenTails = 4
	// priorSamples draws a ratio toward 1, the more so the fewer samples it rests on.
	priorSamples = 5
	// leastRatio and mostRatio bound a ratio: a gradient says little of errors that are large enough to flip a Relu.
	leastRatio, mostRatio = 0.03, 100
)

// tails are the sources that cut off the lower and the upper tail of one quantizer.
type tails struct {
	*emit.Quantizer
	ends    [2]float32
	sources [2]*source
}

func (s *Space) watchTails(q *emit.Quantizer) {
	if s.Stats.Tensor(q.Name) == nil {
		return
	}
	lo, hi := q.Format.Range(q.Params)
	t := &tails{Quantizer: q, ends: [2]float32{tailStart * lo, tailStart * hi}}
	for side, bounds := range [2][2]float32{{t.ends[0], math.MaxFloat32}, {-math.MaxFloat32, t.ends[1]}} {
		if t.ends[side] == 0 {
			continue
		}
		t.sources[side] = s.newSource(sensitivity.Term{Value: q.Value, Error: func(dst []float32, x *tensor.Tensor) {
			kernels.Clamp(dst, x.Floats(), bounds[0], bounds[1])
			kernels.Sub(dst, dst, x.Floats())
		}})
	}
	s.tails = append(s.tails, t)
}

// ClippingWeights returns, by value, how much more a unit of clipping error costs the outputs than one of rounding error.
func (s *Space) ClippingWeights() map[string]observe.ClippingWeights {
	trust := float64(s.samples) / float64(s.samples+priorSamples)
	all := map[string]observe.ClippingWeights{}
	for _, t := range s.tails {
		seen := s.Stats.Tensor(t.Name)
		rounding, clipping, _ := seen.Error(t.Format, t.Params)
		usual := s.sourceOf[t.Quantizer].noise / (rounding + clipping)
		var weights observe.ClippingWeights
		for side, power := range t.powers(seen) {
			ratio := 1.0
			if t.sources[side] != nil && power > 0 && usual > 0 {
				ratio = min(max(t.sources[side].noise/power/usual, leastRatio), mostRatio)
			}
			// Powers of two are fine enough, and the last bits of a measurement then seldom show in a model.
			weights[side] = math.Exp2(math.Round(math.Log2(unseenTails * math.Pow(ratio, trust))))
		}
		all[t.Name] = weights
	}
	return all
}

// powers returns the mean square of what cutting off each tail takes away.
func (t *tails) powers(seen *observe.Tensor) (powers [2]float64) {
	for bin := range seen.Bins() {
		middle, share := (bin.Lo+bin.Hi)/2, float64(bin.Count)/float64(seen.Count)
		below, above := min(middle-float64(t.ends[0]), 0), max(middle-float64(t.ends[1]), 0)
		powers[0] += share * below * below
		powers[1] += share * above * above
	}
	return powers
}
