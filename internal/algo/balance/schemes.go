package balance

import (
	"qtool/internal/ir"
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
