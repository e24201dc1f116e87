// Package tie finds the weights of a plan that can share their codes, so that each is rounded and stored once.
//
// It needs no data, and changes only the plan. Its list of weights is what the algorithms that round work on.
package tie

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/rewrite"
	"qtool/internal/rounding"
)

// Weight is a float constant that a layer takes quantized.
type Weight struct {
	*plan.Operand
	Layer *plan.Layer
	Use   ir.Use
	// Tied are the other weights that will read this one's codes.
	Tied []*Weight
	// Codes is nil until an algorithm has rounded the weight.
	Codes *rounding.Blocks
	// Others are more grids that GPTQ rounds the weight to, for a budget of bits to choose from.
	Others []*Alternative
}

// Alternative is a weight on another grid than its own.
type Alternative struct {
	Grid  rounding.Grid
	Codes *rounding.Blocks
}

// AllCodes returns where the weight's codes are held: its own, and then those of each alternative.
func (w *Weight) AllCodes() []**rounding.Blocks {
	all := []**rounding.Blocks{&w.Codes}
	for _, other := range w.Others {
		all = append(all, &other.Codes)
	}
	return all
}

// CodesOn returns the weight's codes on a grid, or nil if it has none.
func (w *Weight) CodesOn(g rounding.Grid) *rounding.Blocks {
	if g == w.Grid() {
		return w.Codes
	}
	for _, other := range w.Others {
		if other.Grid == g {
			return other.Codes
		}
	}
	return nil
}

// Matrix returns the weight's present values.
func (w *Weight) Matrix() rounding.Weight { return plan.MatrixOf(w.Use) }

// Layout says how the weight is read.
func (w *Weight) Layout() opinfo.Layout { return plan.LayoutOf(w.Use) }

// IsLookup reports whether the weight is a table of embeddings.
func (w *Weight) IsLookup() bool { return opinfo.Is(w.Use.Node, opinfo.Lookup) }

// WithTied returns w and the weights that are tied to it.
func (w *Weight) WithTied() []*Weight { return append([]*Weight{w}, w.Tied...) }

// Weights ties what it can among the weights that are in blocks or want GPTQ, and returns those that own their codes.
// Exporters often store a table of embeddings a second time, transposed, for the last MatMul, so tables are compared
// by their contents.
func Weights(m *ir.Model, p *plan.Plan) []*Weight {
	var owners []*Weight
	all, byValue := candidates(m, p), map[*ir.Value][]*Weight{}
	twins := rewrite.FindTwins(m)
	for _, w := range all {
		if v := twins.First(w.Use.Value()); !w.IsLookup() && !w.tieTo(byValue[v]) {
			owners = append(owners, w)
			byValue[v] = append(byValue[v], w)
		}
	}
	for _, w := range all {
		if w.IsLookup() && !w.tieTo(owners) && w.InBlocks() {
			owners = append(owners, w)
		}
	}
	return owners
}

func candidates(m *ir.Model, p *plan.Plan) []*Weight {
	var found []*Weight
	nodes := m.NodesByName()
	for i := range p.Layers {
		for _, o := range p.Layers[i].Weights() {
			w := &Weight{Operand: o, Layer: &p.Layers[i], Use: o.Use(nodes)}
			if (o.InBlocks() || o.Rounding == plan.GPTQ) && w.Use.Value().IsConst() && w.Layout().Axis >= 0 {
				found = append(found, w)
			}
		}
	}
	return found
}

// tieTo ties w to the first owner that suits it, and reports whether there was one.
func (w *Weight) tieTo(owners []*Weight) bool {
	i := slices.IndexFunc(owners, w.canShare)
	if i < 0 {
		return false
	}
	w.Tie = owners[i].Layer.Root
	owners[i].Tied = append(owners[i].Tied, w)
	return true
}

func (w *Weight) canShare(owner *Weight) bool {
	// A tie names a layer, which tells no two weights of one apart.
	if len(w.Layer.Weights()) > 1 || len(owner.Layer.Weights()) > 1 {
		return false
	}
	mine := *w.Operand
	mine.Input = owner.Input
	mine.Scheme.Axis = owner.Scheme.Axis
	mine.AccuracyLevel, mine.BlockInput = owner.AccuracyLevel, owner.BlockInput
	return mine == *owner.Operand && w.Layout().Groups == owner.Layout().Groups && rounding.Same(w.Matrix(), owner.Matrix())
}
