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
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"qtool/internal/algo/tie"
	"qtool/internal/collect"
	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/memory"
	"qtool/internal/onnxio"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/rewrite"
	"qtool/internal/rounding"
	"qtool/internal/tensor"
	"qtool/internal/text"
)

var (
	// channelDamping is that of the GPTQ paper.
	channelDamping = Damping{Mean: 0.01}
	// Blocks are for language models, where a few channels are hundreds of times the size of the rest. A share of the
	// mean would drown all the others.
	blockDamping = Damping{Own: 0.04, Median: 0.02}
	// A table of embeddings wants every element right, whatever the inputs of the product that shares it. By their
	// gradients, its errors cost a fifth to a third of what the product's do in a typical channel.
	tableDamping = Damping{Own: 0.01, Median: 0.3}
)

const (
	// hessianBudget bounds the bytes of the Hessians collected in one run, unless one alone is larger. It holds all
	// those of a block of a transformer that is 1,500 wide, so that smaller models run each segment once.
	hessianBudget = 256 << 20
	// mostSamples is twice what the GPTQ paper takes. More gain next to nothing, so the Hessians need no sharding.
	mostSamples = 256
)

// Options say how to run, and which other algorithms work from the same Hessians.
type Options struct {
	Jobs int
	// Spill, which may be nil, takes the codes.
	Spill    *onnxio.Spill
	Progress text.Progress
	Memo     Memo
	Journal  Journal
	// Rescaler may be nil.
	Rescaler Rescaler
}

// Rescaler may multiply the input channels of the weights that read one value, before they are rounded.
type Rescaler interface {
	// Factors is given Feedback.Cost, and may return nil.
	Factors(weights []*tie.Weight, cost []float32) []float32
	Scale(weights []*tie.Weight, factors []float32) (scaled bool, err error)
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
	for _, w := range left {
		r.asked = append(r.asked, describe(w))
	}
	r.diary = diary{Journal: opts.Journal, written: time.Now()}
	r.diary.folder = sync.OnceValue(func() string { return filepath.Join(opts.Journal.Folder, r.fingerprint()) })
	return r.run(ctx, data.Spread(mostSamples))
}

type rounder struct {
	Options
	// float is the model as it was before any channel was rescaled.
	float   *ir.Model
	data    *dataset.Set
	groups  []*group
	threads int
	// asked describes each weight.
	asked []string
	diary diary
}

func (r *rounder) run(ctx context.Context, data *dataset.Set) (err error) {
	var stops [][]*ir.Node
	for _, g := range r.groups {
		stops = append(stops, g.nodes)
		// The sums, and their factor.
		if err := memory.Require(fmt.Sprintf("rounding %s with data", g.nodes[0]), 2*g.bytes()); err != nil {
			return err
		}
	}
	samples := r.Spill.Another()
	defer func() { err = errors.Join(err, samples.Close()) }()
	if r.data, err = data.Keep(ctx, samples); err != nil {
		return err
	}
	from, err := r.resume(samples)
	if err != nil {
		return err
	}
	walk := collect.Options{Jobs: r.Jobs, Progress: r.Progress, Label: "rounding with data"}
	return collect.Walk(ctx, r.float, r.data, stops, from, r.Spill, walk, func(s *collect.Segment) error { return r.roundSegment(ctx, s) })
}

func (r *rounder) roundSegment(ctx context.Context, s *collect.Segment) error {
	var all []*group
	for _, stop := range s.Stops {
		all = append(all, r.groups[stop])
	}
	for done := 0; done < len(all); {
		end, run := done+fitting(all[done:], memory.Share(hessianBudget)), s.Run
		if end == len(all) {
			run = s.Finish
		}
		if err := run(ctx, hessians(all, all[done:end], s.Samples(), r.threads)); err != nil {
			return err
		}
		for ; done < end; done++ {
			factors, err := r.roundGroup(ctx, all[done])
			if err != nil {
				return err
			}
			r.diary.note(s.Stops[done], factors, all[done].weights)
		}
	}
	return r.diary.record(s)
}

// fitting returns how many of the first groups have Hessians that fit a budget of bytes together, and at least 1.
func fitting(groups []*group, budget int64) int {
	for i, g := range groups {
		if budget -= g.bytes(); budget < 0 {
			return max(i, 1)
		}
	}
	return len(groups)
}

func (g *group) damping() Damping {
	switch {
	case slices.ContainsFunc(g.weights, func(w *tie.Weight) bool { return slices.ContainsFunc(w.Tied, (*tie.Weight).IsLookup) }):
		return tableDamping
	case g.weights[0].InBlocks():
		return blockDamping
	}
	return channelDamping
}

// roundGroup returns the factors by which the inputs were rescaled, if they were.
func (r *rounder) roundGroup(ctx context.Context, g *group) (factors []float32, err error) {
	feedback := g.hessian.Factor(g.damping())
	g.hessian = nil
	if r.Rescaler != nil {
		factors = r.Rescaler.Factors(g.weights, feedback[0].Cost())
	}
	if factors != nil {
		switch scaled, err := r.Rescaler.Scale(g.weights, factors); {
		case err != nil:
			return nil, err
		case scaled:
			feedback[0].Rescale(factors)
		default:
			factors = nil
		}
	}
	for _, w := range g.weights {
		if err := cmp.Or(ctx.Err(), r.roundWeight(w, feedback)); err != nil {
			return nil, err
		}
	}
	return factors, nil
}

func (r *rounder) roundWeight(w *tie.Weight, feedback []*Feedback) error {
	codes, err := r.compensate(w, feedback)
	if err != nil {
		return fmt.Errorf("the weight %q of %s %w", w.Use.Value().Name, w.Use.Node, err)
	}
	if w.Codes, err = codes.Kept(r.Spill); err != nil {
		return err
	}
	for _, other := range w.Others {
		// The weight was finite for its own grid.
		codes, _ = Compensate(w.Matrix(), other.Grid, feedback[0], r.threads)
		if other.Codes, err = codes.Kept(r.Spill); err != nil {
			return err
		}
	}
	onnxio.Release(w.Use.Value().Const)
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
