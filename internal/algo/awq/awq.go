// Package awq is activation-aware scaling: it enlarges the input channels of weights in blocks whose errors cost most.
//
// It needs the cost of an error at each input, which GPTQ's pass over the data finds. It changes those weights and
// the constants of the node before them, which takes the inverse, and keeps the float result.
package awq

import (
	"slices"

	"qtool/internal/algo/tie"
	"qtool/internal/ir"
	"qtool/internal/onnxio"
	"qtool/internal/rewrite"
	"qtool/internal/rounding"
)

// Scaler rescales channels in one model. That renames values, so none of them may be observed.
type Scaler struct {
	Context *rewrite.Context
	// Weights are all those of the model that own their codes.
	Weights []*tie.Weight
	// Spill, which may be nil, takes the changed weights.
	Spill *onnxio.Spill
}

// Rescale scales the input channels of the weights that read one value, where that helps and costs no node.
// It returns the factors, or nil.
func (s Scaler) Rescale(readers []*tie.Weight, cost []float32) ([]float32, error) {
	if slices.ContainsFunc(readers, isFixed) {
		return nil, nil
	}
	var nodes []*ir.Node
	var matrices []rounding.Weight
	for _, w := range readers {
		nodes = append(nodes, w.Use.Node)
		matrices = append(matrices, w.Matrix())
	}
	in := s.Context.LinearInputAt(nodes[0].Input(0), rewrite.Eligible{Reader: func(n *ir.Node) bool { return slices.Contains(nodes, n) }})
	if in == nil || in.Source() == nil {
		return nil, nil
	}
	source := s.weightOf(in.Source())
	if source != nil && isFixed(source) {
		return nil, nil
	}
	// The source's scales take the inverses, and coarse ones stay exact only under powers of two.
	factors := Factors(matrices, readers[0].Scheme.Block, cost, source != nil && source.Codes != nil && source.Scheme.Format.HasCoarseScales())
	inverses := make([]float32, len(factors))
	for i, f := range factors {
		inverses[i] = 1 / f
	}
	if factors == nil || !in.Scale(inverses) {
		return nil, nil
	}
	if source != nil && source.Codes != nil {
		source.Codes.ScaleOutputs(inverses)
		if source.Wider != nil {
			source.Wider.Codes.ScaleOutputs(inverses)
		}
	}
	return factors, s.setAside(append(nodes, in.Source()))
}

// isFixed reports whether w must keep its values: it is not in blocks, or other nodes read its codes too.
func isFixed(w *tie.Weight) bool { return !w.InBlocks() || w.Tied != nil }

// weightOf returns the weight whose codes n reads, or nil.
func (s Scaler) weightOf(n *ir.Node) *tie.Weight {
	for _, owner := range s.Weights {
		if slices.ContainsFunc(owner.WithTied(), func(w *tie.Weight) bool { return w.Use.Node == n }) {
			return owner
		}
	}
	return nil
}

func (s Scaler) setAside(nodes []*ir.Node) error {
	for _, n := range nodes {
		v := n.Input(1)
		if !v.IsConst() {
			continue
		}
		kept, err := s.Spill.Keep(v.Const)
		if err != nil {
			return err
		}
		v.Const = kept
	}
	return nil
}
