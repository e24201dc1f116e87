// Package gptq rounds a weight one input at a time, and lets the later inputs make up for the errors of the earlier.
//
// It needs the second moments of each weight's input (its Hessian), which it collects segment by segment. It changes
// no value of the model: the codes go into initializers that no node reads, and the plan names them.
package gptq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"qtool/internal/algo/tie"
	"qtool/internal/collect"
	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/onnxio"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/rewrite"
	"qtool/internal/rounding"
	"qtool/internal/tensor"
	"qtool/internal/text"
)

// damping is the share of its mean diagonal that is added to a Hessian, as in the GPTQ paper. A weight that is also a
// table of embeddings gets far more, since a lookup wants every element right, whatever the other reader's inputs are:
// 0.3 stands for a lookup whose errors cost about a third of what the product's do.
const damping, lookupDamping float32 = 0.01, 0.3

// hessianBudget bounds the bytes of the Hessians collected in one run, unless one alone is larger. It holds all those
// of a block of a transformer that is 1,500 wide, so that smaller models run each segment once.
const hessianBudget = 256 << 20

// Options say how to run, and which other algorithms work from the same Hessians.
type Options struct {
	Jobs int
	// Spill, which may be nil, takes the codes.
	Spill    *onnxio.Spill
	Progress text.Progress
	Memo     Memo
	// Rescale, if set, is called before the weights that read one input are rounded, with Feedback.Cost. It may
	// multiply their input channels by factors, which it returns.
	Rescale func(weights []*tie.Weight, cost []float32) (factors []float32, err error)
	// Watcher may be nil.
	Watcher Watcher
}

// Watcher follows the rounding of each segment of the model as it was before any channel was rescaled.
type Watcher interface {
	Begin(float *ir.Model, s *collect.Segment)
	// Rounded gives a weight that has its codes, its value in the float model, and Rescale's factors or nil.
	Rounded(w *tie.Weight, float *ir.Value, factors []float32)
	End(context.Context) error
}

// Memo spares Round the weights that it has rounded before, in clones of one rewritten model and from the same data.
// It leaves out weights in blocks, whose rounding may also change the model. A nil Memo holds nothing.
type Memo map[memoKey]*rounding.Blocks

// memoKey has the name of the layer's output, which changes when a rewrite rescales the weight.
type memoKey struct {
	operand plan.Operand
	output  string
}

func keyOf(w *tie.Weight) memoKey { return memoKey{*w.Operand, w.Use.Node.Output(0).Name} }

// Choose returns the weights to round. Unless the recipe says otherwise, those in blocks are whenever there is data.
// It warns of a layer with several weights that asks for GPTQ and will not get it for all.
func Choose(p *plan.Plan, weights []*tie.Weight, hasData bool) []*tie.Weight {
	var chosen []*tie.Weight
	rounded := map[*plan.Operand]bool{}
	for _, w := range weights {
		if (w.Rounding == plan.GPTQ || w.Rounding == "" && hasData) && canRound(w) {
			chosen = append(chosen, w)
			rounded[w.Operand] = true
		}
	}
	for _, l := range p.Layers {
		for _, w := range l.Weights() {
			if len(l.Weights()) > 1 && w.Rounding == plan.GPTQ && !rounded[w] {
				p.Warnings = append(p.Warnings, fmt.Sprintf("gptq cannot round input %d of %s, which is rounded without data", w.Index, l.Name))
			}
		}
	}
	return chosen
}

// canRound reports whether w multiplies rows or patches of a computed value, and has codes that fit a byte.
func canRound(w *tie.Weight) bool {
	n := w.Use.Node
	return opinfo.Is(n, opinfo.Convolution, opinfo.MatrixProduct) && n.Int("transA", 0) == 0 && !n.Input(0).IsConst() &&
		w.Scheme.Format.Type.Bits() <= 8
}

// Round gives each of the chosen weights of m its Codes.
func Round(ctx context.Context, m *ir.Model, chosen []*tie.Weight, data *dataset.Set, opts Options) error {
	var left []*tie.Weight
	for _, w := range chosen {
		w.Codes = opts.Memo[keyOf(w)]
		if w.Codes == nil {
			left = append(left, w)
		}
	}
	if len(left) == 0 {
		return nil
	}
	if data == nil {
		return errors.New("gptq rounding needs --data")
	}
	r := &rounder{Options: opts, float: m.Clone(), threads: cmp.Or(opts.Jobs, runtime.GOMAXPROCS(0))}
	r.groups = groupsOf(r.float, left)
	var stops [][]*ir.Node
	for _, g := range r.groups {
		stops = append(stops, g.nodes)
	}
	walk := collect.Options{Jobs: opts.Jobs, Progress: opts.Progress, Label: "rounding with data"}
	return collect.Walk(ctx, r.float, data, stops, opts.Spill, walk, func(s *collect.Segment) error { return r.roundSegment(ctx, s) })
}

type rounder struct {
	Options
	// float is the model as it was before any channel was rescaled.
	float   *ir.Model
	groups  []*group
	threads int
}

func (r *rounder) roundSegment(ctx context.Context, s *collect.Segment) error {
	if r.Watcher != nil {
		r.Watcher.Begin(r.float, s)
	}
	var left []*group
	for _, stop := range s.Stops {
		left = append(left, r.groups[stop])
	}
	for len(left) > 0 {
		batch := left[:fitting(left, hessianBudget)]
		left = left[len(batch):]
		run := s.Run
		if len(left) == 0 {
			run = s.Finish
		}
		if err := run(ctx, hessians(batch, s.Samples(), r.threads)); err != nil {
			return err
		}
		for _, g := range batch {
			if err := r.roundGroup(ctx, g); err != nil {
				return err
			}
		}
	}
	if r.Watcher != nil {
		return r.Watcher.End(ctx)
	}
	return nil
}

// fitting returns how many of the first groups have Hessians that fit a budget of bytes together, and at least 1.
func fitting(groups []*group, budget int) int {
	for i, g := range groups {
		budget -= 4 * g.convGroups * g.inputs * g.inputs
		if budget < 0 {
			return max(i, 1)
		}
	}
	return len(groups)
}

func (r *rounder) roundGroup(ctx context.Context, g *group) (err error) {
	share := damping
	if slices.ContainsFunc(g.weights, func(w *tie.Weight) bool { return slices.ContainsFunc(w.Tied, (*tie.Weight).IsLookup) }) {
		share = lookupDamping
	}
	feedback := g.hessian.Factor(share)
	g.hessian = nil
	var factors []float32
	if r.Rescale != nil {
		if factors, err = r.Rescale(g.weights, feedback[0].Cost()); err != nil {
			return err
		}
	}
	if factors != nil {
		feedback[0].Rescale(factors)
	}
	for i, w := range g.weights {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := r.roundWeight(w, feedback); err != nil {
			return err
		}
		if r.Watcher != nil {
			r.Watcher.Rounded(w, g.nodes[i].Input(w.Index), factors)
		}
	}
	return nil
}

func (r *rounder) roundWeight(w *tie.Weight, feedback []*Feedback) error {
	codes, err := r.compensate(w, feedback)
	if err != nil {
		return fmt.Errorf("the weight %q of %s %w", w.Use.Value().Name, w.Use.Node, err)
	}
	if w.Wider != nil {
		// The weight was finite for its own grid.
		wider, _ := Compensate(w.Matrix(), w.Wider.Grid, feedback[0], r.threads)
		if w.Wider.Codes, err = wider.Kept(r.Spill); err != nil {
			return err
		}
	}
	onnxio.Release(w.Use.Value().Const)
	if w.Codes, err = codes.Kept(r.Spill); err != nil {
		return err
	}
	if r.Memo != nil && !w.InBlocks() {
		r.Memo[keyOf(w)] = w.Codes
	}
	return nil
}

func (r *rounder) compensate(w *tie.Weight, feedback []*Feedback) (*rounding.Blocks, error) {
	matrix, layout := w.Matrix(), w.Layout()
	if w.InBlocks() {
		return Compensate(matrix, w.Grid(), feedback[0], r.threads)
	}
	params := w.Fit(layout, layout.Matrix(matrix.Shape), matrix.Floats())
	if params == nil {
		return nil, rounding.ErrNotFinite
	}
	channels := Channels{Format: w.Scheme.Format, Params: params, PairSum: w.PairSum, AnyStart: layout.PairsStartAnywhere()}
	return CompensateChannels(matrix, channels, feedback, r.threads)
}

// Store adds the codes of the weights that have them to the model, and names them in the plan. Graph.Prune would
// remove them again.
func Store(c *rewrite.Context, weights []*tie.Weight) {
	for _, w := range weights {
		if w.Codes == nil {
			continue
		}
		add := func(role string, t *tensor.Tensor) string {
			return c.Model.Graph.AddInitializer(c.Names.Value(w.Node+"_rounded_"+role), t).Name
		}
		names := &plan.Rounded{Codes: add("codes", w.Codes.Codes), Scales: add("scales", w.Codes.Scales), Zeros: add("zero_points", w.Codes.Zeros)}
		for _, reader := range w.WithTied() {
			reader.Rounded, reader.Rounding = names, plan.GPTQ
		}
	}
}
