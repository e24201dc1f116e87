// Package numsuite finds where a quantized model lost its accuracy. It pairs the values of a reference and a
// candidate, calls what lies between paired values a layer, and measures each layer in three views: its
// weights, its accumulated error when both models run whole, and its own error on the reference's inputs.
// Layers are ranked by how much of their own error reaches the outputs.
//
// Samples are streamed, and no figure depends on the number of jobs.
package numsuite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"

	"golang.org/x/sync/errgroup"

	"qtool/internal/backend"
	"qtool/internal/collect"
	"qtool/internal/dataset"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/memory"
	"qtool/internal/numsuite/advice"
	"qtool/internal/numsuite/match"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/numsuite/pass"
	"qtool/internal/qdq"
	"qtool/internal/runner"
	"qtool/internal/tensor"
	"qtool/internal/text"
)

// Options choose what Compare measures besides the outputs.
type Options struct {
	// Weights, Propagation and Shadows turn on the views. The last two need data.
	Weights, Propagation, Shadows bool
	// Inputs adds loggers on the layers' inputs, and Histograms the distributions of what is quantized.
	Inputs, Histograms bool
	// Costs, unless it is nil, gives each layer its share of the run time. It needs data.
	Costs *backend.CostTable
	// Saturation counts the sums that would saturate on x86 without VNNI. It needs data.
	Saturation bool
	// Layers limits the views to some layers.
	Layers []match.Selector
	match.Rules
	metrics.Scoring
	// Advice, unless it is nil, asks for remedies to be tried. It needs Shadows.
	Advice *advice.Options
	Sink   Sink
	// Runner, if set, runs the outputs and the loggers. Shadows, saturation and advice always run on the engine.
	Runner runner.Runner

	Jobs     int
	Progress func()
}

func (o Options) byLayer() bool { return o.Weights || o.Propagation || o.Shadows || o.Saturation }

// Sink receives the loggers' tensors.
type Sink interface {
	// Start names the tensors, and discards what was added before.
	Start(names []string) error
	// Add is called from many goroutines, and must copy what it keeps.
	Add(sample, index int, ref, cand *tensor.Tensor) error
}

// Compare measures cand against ref on data, which feeds ref and may be nil. It changes neither model.
func Compare(ctx context.Context, ref, cand *ir.Model, data *dataset.Set, opts Options) (*Report, error) {
	c, err := measure(ctx, ref, cand, data, opts)
	if err != nil {
		return nil, err
	}
	return c.report, c.advise(ctx, ref, cand)
}

func measure(ctx context.Context, ref, cand *ir.Model, data *dataset.Set, opts Options) (*comparison, error) {
	if opts.byLayer() {
		var deciding *dataset.Set
		if opts.Runner != nil {
			opts.MainGraphOnly, deciding = true, data
		}
		var err error
		if ref, err = match.Unfold(ctx, ref, ref, deciding, opts.Jobs); err != nil {
			return nil, fmt.Errorf("the reference: %w", err)
		}
		if cand, err = match.Unfold(ctx, cand, ref, deciding, opts.Jobs); err != nil {
			return nil, fmt.Errorf("the candidate: %w", err)
		}
	}
	// Two values that look alike in the graphs may still differ in shape, which only a run can show.
	misfits := map[string]bool{}
	for {
		c, err := compare(ctx, ref, cand, data, opts, misfits)
		misfit, ok := errors.AsType[*misfitError](err)
		if !ok {
			return c, err
		}
		for _, name := range misfit.names {
			misfits[name] = true
		}
	}
}

func compare(ctx context.Context, ref, cand *ir.Model, data *dataset.Set, opts Options, misfits map[string]bool) (*comparison, error) {
	reference := pass.NewReference(ref)
	// Five plans would each have their own copy of the weights.
	reference.Runner, reference.Stream = opts.Runner, engine.WeightBytes(ref) > memory.LargeModel
	st, err := newStudy(reference, cand, opts.byLayer())
	if err != nil {
		return nil, err
	}
	c := &comparison{study: st, opts: opts, data: data}
	c.report = &Report{Format: Format, Result: metrics.Result{Outputs: []metrics.Output{}, Notes: []string{}}, Layers: []Layer{}}
	if opts.byLayer() {
		st.Cut(opts.Rules, misfits)
		if c.chosen, err = st.Chosen(opts.Layers); err != nil {
			return nil, err
		}
		c.report.Unmatched = st.Unmatched()
	}
	for _, l := range c.chosen {
		c.report.Layers = append(c.report.Layers, describe(l))
	}
	if data != nil {
		if err := c.run(ctx); err != nil {
			return nil, err
		}
	}
	if opts.Weights {
		if err := c.weights(ctx); err != nil {
			return nil, err
		}
	}
	if opts.Saturation && data != nil {
		if err := c.countSaturation(ctx); err != nil {
			return nil, err
		}
	}
	if err := c.noteCosts(ctx); err != nil {
		return nil, err
	}
	c.report.Modules = c.report.rollUp()
	return c, nil
}

// study is one candidate set beside the running reference.
type study struct {
	*match.Matcher
	reference *pass.Reference
}

func newStudy(ref *pass.Reference, cand *ir.Model, lower bool) (*study, error) {
	m, err := match.NewMatcher(ref, cand, lower)
	return &study{m, ref}, err
}

// comparison is one call of Compare. The report has an entry for each chosen layer.
type comparison struct {
	*study
	opts   Options
	data   *dataset.Set
	chosen []*match.Layer
	report *Report
	own    *shadows
}

func (c *comparison) weights(ctx context.Context) error {
	step, done := text.StartLoop(text.Doing(ctx, "comparing weights"), len(c.chosen))
	defer done()
	var group errgroup.Group
	group.SetLimit(cmp.Or(c.opts.Jobs, runtime.GOMAXPROCS(0)))
	for i, l := range c.chosen {
		group.Go(func() (err error) {
			defer step()
			debug.SetPanicOnFault(true) // a mapped model may be cut short
			if ctx.Err() != nil {
				return ctx.Err()
			}
			entry := &c.report.Layers[i]
			defer collect.ReleaseWeights([]*ir.Node{l.Root})
			defer func() {
				if r := recover(); r != nil {
					err = fmt.Errorf("internal error at the weights of %q: %v", entry.Name, r)
				}
			}()
			if entry.Weight = compareWeights(c.WeightsOf(l)); entry.Weight != nil {
				entry.WeightSQNR, entry.Flags = &entry.Weight.SQNR, append(entry.Flags, entry.Weight.flags()...)
			}
			return nil
		})
	}
	return group.Wait()
}

// run makes the one pass over all the data, and then a backward pass over some of it.
func (c *comparison) run(ctx context.Context) error {
	p, err := c.newPropagation()
	if err != nil {
		return err
	}
	if p.outputs, err = metrics.NewMeter(c.reference, c.Ports, c.opts.Scoring); err != nil {
		return err
	}
	views := make([]pass.View, 1)
	if views[0], err = p.view(ctx); err != nil {
		return err
	}
	if c.opts.Shadows && len(c.chosen) > 0 {
		c.own = c.newShadows(c.chosen, c.opts.Histograms)
		v, err := c.own.view(max(4, c.data.Len()/16))
		if err != nil {
			return err
		}
		views = append(views, v)
	}
	if err := c.reference.Run(ctx, c.data, c.opts.Jobs, c.opts.Progress, views...); err != nil {
		return err
	}
	result, err := p.outputs.Result(c.data)
	if err != nil {
		return err
	}
	c.report.Result = *result
	c.noteAccumulated(p)
	c.noteNeverRan(p)
	if c.own == nil {
		return nil
	}
	if err := c.noteOwn(c.own); err != nil {
		return err
	}
	return c.noteShares(ctx)
}

// newPropagation places the loggers. Shadows need them too, to show that paired values have one shape.
func (c *comparison) newPropagation() (*propagation, error) {
	p := &propagation{study: c.study, byValue: map[[2]any]*logger{}, sink: c.opts.Sink}
	for _, l := range c.chosen {
		if !c.opts.Propagation && !c.opts.Shadows {
			break
		}
		p.logger(l.Out, l.Out.Own)
		for _, in := range l.Inputs {
			if c.opts.Inputs {
				p.inputLogger(l, in)
			}
		}
	}
	if p.sink == nil {
		return p, nil
	}
	names := make([]string, len(p.loggers))
	for i, l := range p.loggers {
		if names[i] = l.pair.Ref.Name; l.through != l.pair.Own {
			names[i] += ":quantized"
		}
	}
	return p, p.sink.Start(names)
}

func (c *comparison) noteAccumulated(p *propagation) {
	for i, l := range c.chosen {
		if !c.opts.Propagation {
			return
		}
		entry := &c.report.Layers[i]
		if entry.Accumulated = p.logger(l.Out, l.Out.Own).Metrics(c.data); entry.Accumulated != nil {
			entry.SQNR = &entry.Accumulated.SQNR
		}
		if !c.opts.Shadows {
			entry.Flags = append(entry.Flags, metrics.NonFiniteFlags(entry.Accumulated)...)
		}
		for _, in := range l.Inputs {
			if !c.opts.Inputs {
				break
			}
			if m := p.inputLogger(l, in).Metrics(c.data); m != nil {
				entry.Inputs = append(entry.Inputs, Input{in.Ref.Name, *m})
			}
		}
	}
}

func (c *comparison) noteOwn(v *shadows) error {
	observed, err := v.observed()
	if err != nil {
		return err
	}
	for i, sh := range v.layers {
		entry := &c.report.Layers[i]
		if entry.Local = sh.tally.Metrics(c.data); entry.Local == nil {
			continue
		}
		entry.LocalSQNR, entry.Flags = &entry.Local.SQNR, append(entry.Flags, metrics.NonFiniteFlags(entry.Local)...)
		if entry.Causes = v.causes(sh); entry.Causes != nil {
			cause, _ := entry.Causes.Chief()
			entry.Cause = &cause
		}
		if entry.Ranges = v.ranges(sh, observed); entry.Ranges == nil {
			entry.Histogram = newHistogram(observed[sh.Out.Cand], qdq.Unbounded)
		}
		if !sh.quantizes() {
			entry.Channels = newChannels(observed[sh.Out.Cand], sh.axis, qdq.Unbounded)
		}
	}
	return nil
}
