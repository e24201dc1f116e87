package balance

import (
	"math"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/observe"
	"qtool/internal/quant"
)

// Scheme says how a node with weights will be quantized, which decides what rescaling helps it.
type Scheme struct {
	Activation quant.Format
	Weight     quant.Scheme
}

// Schemes holds the scheme of each node. One that it lacks counts as having 8-bit activations and per-channel weights.
type Schemes map[*ir.Node]Scheme

// PerTensorWeights reports whether all of n's weights share one coarse scale, so that enlarging one channel costs
// all the others precision.
func (s Schemes) PerTensorWeights(n *ir.Node) bool {
	weight := s[n].Weight
	return weight.Granularity == quant.PerTensor && weight.Format.Type.Bits() <= 8
}

// WantsEvenInput reports whether n's input has so few bits, and its weights so many scales, that evening out the
// input's channels is worth some cost to the weights.
func (s Schemes) WantsEvenInput(n *ir.Node) bool {
	return !s.PerTensorWeights(n) && s[n].Activation.Type.Bits() <= 8
}

// Extremes returns the least and greatest value of each of v's channels, if all were observed and are finite.
func Extremes(stats *observe.Stats, v *ir.Value, channels int) (lo, hi []float32, ok bool) {
	seen := stats.Tensor(v.Name)
	if seen == nil {
		return nil, nil, false
	}
	lo, hi = seen.ChannelExtremes()
	unusable := func(x float32) bool { return !(max(x, -x) <= math.MaxFloat32) }
	return lo, hi, len(lo) == channels && len(hi) == channels && !slices.ContainsFunc(slices.Concat(lo, hi), unusable)
}
