package prepare

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/onnxio"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/quant"
	"qtool/internal/recipe"
	"qtool/internal/rewrite"
	"qtool/internal/rounding"
	"qtool/internal/tensor"
)

// damping is the share of its mean diagonal that is added to a Hessian. A weight that is also a table of
// embeddings gets more, since a lookup wants every element right, whatever the other reader's inputs are.
const damping, lookupDamping float32 = 0.01, 0.3

// weightLayer is a layer of the plan whose weight is to be quantized.
type weightLayer struct {
	*plan.Layer
	Weight *plan.Operand
	root   *ir.Node
	// tied are the other layers that will read this one's integers.
	tied   []*weightLayer
	blocks *rounding.Blocks
	// damage is the noise that rounding this weight adds to the model's output.
	damage float64
}

func (l *weightLayer) weight() *ir.Value { return l.root.Input(l.Weight.Index) }

func (l *weightLayer) view() rounding.Weight {
	return plan.MatrixOf(ir.Use{Node: l.root, Index: l.Weight.Index})
}

func (l *weightLayer) layout() opinfo.Layout {
	return plan.LayoutOf(ir.Use{Node: l.root, Index: l.Weight.Index})
}

func (l *weightLayer) isLookup() bool { return l.root.Is("Gather") }

// rounder chooses the integers of a model's weights from samples.
type rounder struct {
	*rewrite.Context
	Options
	ctx     context.Context
	plan    *plan.Plan
	threads int
	// layers holds one layer for each weight, in graph order.
	layers []*weightLayer
}

// Round ties the layers of p that can share their integers. Given data, it then rounds the weights that p wants
// rounded by GPTQ, adds the results to m as initializers, and names them in p for convert. It may rescale
// channels, but m keeps its float result.
func Round(ctx context.Context, m *ir.Model, p *plan.Plan, opts Options) error {
	r := &rounder{Context: rewrite.NewContext(m), Options: opts, ctx: ctx, plan: p, threads: cmp.Or(opts.Jobs, runtime.GOMAXPROCS(0))}
	r.Keep = opts.Recipe.Selector().Kept
	r.layers = tie(weightLayers(m, p))
	chosen := slices.DeleteFunc(slices.Clone(r.layers), func(l *weightLayer) bool { return !r.compensates(l) })
	switch budgeted := opts.Recipe.BitsPerWeight > 0; {
	case opts.Data == nil && budgeted:
		return errors.New("a budget of bits per weight needs --data, to find the layers that gain most")
	case opts.Data == nil && len(chosen) > 0:
		return errors.New("gptq rounding needs --data")
	case budgeted && !slices.ContainsFunc(chosen, func(l *weightLayer) bool { return l.Weight.Scheme.Block > 0 }):
		return errors.New("a budget of bits per weight needs weights in blocks with gptq rounding, as in the recipe int4-weights")
	case len(chosen) == 0:
		return nil
	}
	if err := r.walk(slices.DeleteFunc(slices.Clone(chosen), opts.Memo.recall)); err != nil {
		return err
	}
	if err := r.spendBudget(); err != nil {
		return err
	}
	m.Graph.Prune()
	for _, l := range chosen {
		r.record(l)
		opts.Memo.remember(l)
	}
	return nil
}

// Memo spares Round the weights that it has rounded before, in clones of one rewritten model and from the same data.
// It leaves out weights in blocks, whose rounding also changes the model. A nil Memo holds nothing.
type Memo map[plan.Operand]*rounding.Blocks

func (l *weightLayer) memoKey() plan.Operand {
	key := *l.Weight
	key.Rounded = nil
	return key
}

func (m Memo) recall(l *weightLayer) bool {
	l.blocks = m[l.memoKey()]
	return l.blocks != nil
}

func (m Memo) remember(l *weightLayer) {
	if m != nil && l.Weight.Scheme.Block == 0 {
		m[l.memoKey()] = l.blocks
	}
}

// weightLayers lists the layers whose weights are in blocks or want GPTQ, and are floats with a channel axis.
func weightLayers(m *ir.Model, p *plan.Plan) []*weightLayer {
	var layers []*weightLayer
	nodes := m.NodesByName()
	for i := range p.Layers {
		l := &weightLayer{Layer: &p.Layers[i], Weight: p.Layers[i].Weight(), root: nodes[p.Layers[i].Root]}
		if w := l.Weight; w != nil && (w.Scheme.Block > 0 || w.Rounding == plan.GPTQ) && w.Node == l.Root && l.weight().IsConst() && l.layout().Axis >= 0 {
			layers = append(layers, l)
		}
	}
	return layers
}

// tie returns one layer for each weight, with the others tied to it. Exporters often store a table of embeddings
// a second time, transposed, for the last MatMul, so tables are compared by their contents.
func tie(layers []*weightLayer) (owners []*weightLayer) {
	readers := map[*ir.Value][]*weightLayer{}
	add := func(l *weightLayer, candidates []*weightLayer) {
		i := slices.IndexFunc(candidates, l.canShare)
		if i < 0 {
			owners, readers[l.weight()] = append(owners, l), append(readers[l.weight()], l)
			return
		}
		l.Weight.Tie, candidates[i].tied = candidates[i].Root, append(candidates[i].tied, l)
	}
	for _, l := range layers {
		if !l.isLookup() {
			add(l, readers[l.weight()])
		}
	}
	for _, l := range layers {
		if l.isLookup() && l.Weight.Scheme.Block > 0 {
			add(l, owners)
		}
	}
	return owners
}

func (l *weightLayer) canShare(owner *weightLayer) bool {
	a, b := *l.Weight, *owner.Weight
	a.Input, a.Scheme.Axis, a.AccuracyLevel = b.Input, b.Scheme.Axis, b.AccuracyLevel
	return a == b && l.layout().Groups == owner.layout().Groups && rounding.Same(l.view(), owner.view())
}

// compensates reports whether l is rounded here. Unless the recipe says otherwise, blocks are whenever there is data.
func (r *rounder) compensates(l *weightLayer) bool {
	wanted := l.Weight.Rounding == plan.GPTQ || l.Weight.Rounding == "" && r.Data != nil
	return wanted && l.root.Is("Conv", "Gemm", "MatMul") && l.root.Int("transA", 0) == 0 &&
		l.Weight.Scheme.Format.Type.Bits() <= 8 && !l.root.Input(0).IsConst()
}

// roundSite rounds the layers that read one input. It returns the factors by which it scaled their input channels, or nil.
func (r *rounder) roundSite(s *site) (factors []float32, err error) {
	share := damping
	if slices.ContainsFunc(s.layers, func(l *weightLayer) bool { return slices.ContainsFunc(l.tied, (*weightLayer).isLookup) }) {
		share = lookupDamping
	}
	feedback := s.hessian.Factor(share)
	s.hessian = nil
	if factors, err = r.balance(s, feedback[0]); err != nil {
		return nil, err
	}
	for _, l := range s.layers {
		if err := r.ctx.Err(); err != nil {
			return nil, err
		}
		blocks, err := r.compensate(l, feedback)
		if err != nil {
			return nil, fmt.Errorf("the weight %q of %s %w", l.weight().Name, l.root, err)
		}
		if l.blocks, err = blocks.Kept(r.Spill); err != nil {
			return nil, err
		}
		onnxio.Release(l.weight().Const)
	}
	return factors, nil
}

func (r *rounder) compensate(l *weightLayer, feedback []*rounding.Feedback) (*rounding.Blocks, error) {
	w, view, layout := l.Weight, l.view(), l.layout()
	if w.Scheme.Block > 0 {
		return rounding.Compensate(view, w.Grid(), feedback[0], r.threads)
	}
	params := w.Fit(layout, quant.NewMatrix(view.Shape, layout.Axis, layout.Taps), view.Floats())
	if params == nil {
		return nil, rounding.ErrNotFinite
	}
	channels := rounding.Channels{Format: w.Scheme.Format, Params: params, PairSum: w.PairSum, AnyStart: layout.PairsStartAnywhere()}
	return rounding.CompensateChannels(view, channels, feedback, r.threads)
}

// balance scales the input channels of a site's weights, where that helps and the node before can take the inverse.
func (r *rounder) balance(s *site, feedback *rounding.Feedback) ([]float32, error) {
	scaling, source := r.scalingOf(s)
	if scaling == nil {
		return nil, nil
	}
	var views []rounding.Weight
	for _, l := range s.layers {
		views = append(views, l.view())
	}
	factors := rounding.Balance(views, s.layers[0].Weight.Scheme.Block, feedback)
	inverses := make([]float32, len(factors))
	for i, f := range factors {
		inverses[i] = 1 / f
	}
	if factors == nil || !scaling.Scale(inverses) {
		return nil, nil
	}
	feedback.Rescale(factors)
	if source != nil && source.blocks != nil {
		source.blocks.ScaleOutputs(inverses)
	}
	return factors, r.spillWeights(append(s.roots(), scaling.Source()))
}

// scalingOf returns the way to scale a site's input, if there is one, and the layer that would take the inverse, if it is one.
func (r *rounder) scalingOf(s *site) (scaling *rewrite.LinearInput, source *weightLayer) {
	fixed := func(l *weightLayer) bool { return l.Weight.Scheme.Block == 0 || l.tied != nil }
	// Scaling renames values, and observers go by name.
	if !recipe.On(r.Recipe.Steps.AWQ) || len(r.plan.Observed) > 0 || slices.ContainsFunc(s.layers, fixed) {
		return nil, nil
	}
	scaling = r.LinearInputAt(s.layers[0].root.Input(0), rewrite.Eligible{Reader: func(n *ir.Node) bool { return slices.Contains(s.roots(), n) }})
	if scaling == nil || scaling.Source() == nil {
		return nil, nil
	}
	is := func(l *weightLayer) bool { return l.root == scaling.Source() }
	for _, l := range r.layers {
		if is(l) && fixed(l) || slices.ContainsFunc(l.tied, is) {
			return nil, nil
		} else if is(l) {
			source = l
		}
	}
	return scaling, source
}

func (r *rounder) spillWeights(nodes []*ir.Node) (err error) {
	for _, n := range nodes {
		if v := n.Input(1); v.IsConst() && err == nil {
			v.Const, err = r.Spill.Keep(v.Const)
		}
	}
	return err
}

// record stores l's integers in the model.
func (r *rounder) record(l *weightLayer) {
	if l.blocks == nil {
		return
	}
	add := func(role string, t *tensor.Tensor) string {
		return r.Model.Graph.AddInitializer(r.Names.Value(l.Root+"_rounded_"+role), t).Name
	}
	rounded := &plan.Rounded{Codes: add("codes", l.blocks.Codes), Scales: add("scales", l.blocks.Scales), Zeros: add("zero_points", l.blocks.Zeros)}
	for _, reader := range append([]*weightLayer{l}, l.tied...) {
		reader.Weight.Rounded, reader.Weight.Rounding = rounded, plan.GPTQ
	}
}
