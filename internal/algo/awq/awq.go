// Package awq is activation-aware scaling: it enlarges the input channels of weights in blocks whose errors cost most.
//
// It needs the cost of an error at each input, which GPTQ's pass over the data finds. It changes those weights and
// the constants of the node before them, which takes the inverse, and keeps the float result.
package awq

import (
	"errors"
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

// Factors returns a factor for each input channel of the weights that read one value, or nil where scaling does not
// help, or has no node before them to take the inverse.
func (s Scaler) Factors(readers []*tie.Weight, cost []float32) []float32 {
	in, source := s.inputOf(readers)
	if in == nil {
		return nil
	}
	var matrices []rounding.Weight
	for _, w := range readers {
		matrices = append(matrices, w.Matrix())
	}
	// The source's scales take the inverses, and coarse ones stay exact only under powers of two.
	return Factors(matrices, readers[0].Scheme.Block, cost, source != nil && source.Codes != nil && source.Scheme.Format.HasCoarseScales())
}

// inputOf returns the readers' input if it can be scaled, and the weight that computes it, if one does.
func (s Scaler) inputOf(readers []*tie.Weight) (*rewrite.LinearInput, *tie.Weight) {
	if slices.ContainsFunc(readers, isFixed) {
		return nil, nil
	}
	isReader := func(n *ir.Node) bool {
		return slices.ContainsFunc(readers, func(w *tie.Weight) bool { return w.Use.Node == n })
	}
	in := s.Context.LinearInputAt(readers[0].Use.Node.Input(0), rewrite.Eligible{Reader: isReader})
	if in == nil || in.Source() == nil {
		return nil, nil
	}
	source := s.weightOf(in.Source())
	if source != nil && (isFixed(source) || source.Tied != nil) {
		return nil, nil
	}
	return in, source
}

// Scale applies what Factors returned, unless the weights' type cannot hold the result. A table of embeddings that
// shares a reader's codes is scaled with it.
func (s Scaler) Scale(readers []*tie.Weight, factors []float32) (scaled bool, err error) {
	inverses := make([]float32, len(factors))
	for i, f := range factors {
		inverses[i] = 1 / f
	}
	in, source := s.inputOf(readers)
	if in == nil || !in.Scale(inverses) {
		return false, nil
	}
	if source != nil && source.Codes != nil {
		for _, codes := range source.AllCodes() {
			(*codes).ScaleOutputs(inverses)
			if *codes, err = (*codes).Kept(s.Spill); err != nil {
				return true, err
			}
		}
	}
	err = s.setAside(in.Source().Input(1))
	for _, w := range readers {
		err = errors.Join(err, s.setAside(w.Use.Value()))
		for _, table := range w.Tied {
			s.Context.ScaleTable(table.Use.Node, factors)
			err = errors.Join(err, s.setAside(table.Use.Value()))
		}
	}
	return true, err
}

// isFixed reports whether w must keep its values: it is not in blocks, or other products read its codes too.
func isFixed(w *tie.Weight) bool {
	return !w.InBlocks() || slices.ContainsFunc(w.Tied, func(t *tie.Weight) bool { return !t.IsLookup() })
}

// weightOf returns the weight whose codes n reads, or nil.
func (s Scaler) weightOf(n *ir.Node) *tie.Weight {
	for _, owner := range s.Weights {
		if slices.ContainsFunc(owner.WithTied(), func(w *tie.Weight) bool { return w.Use.Node == n }) {
			return owner
		}
	}
	return nil
}

func (s Scaler) setAside(v *ir.Value) error {
	if !v.IsConst() {
		return nil
	}
	kept, err := s.Spill.Keep(v.Const)
	if err == nil {
		v.Const = kept
	}
	return err
}
