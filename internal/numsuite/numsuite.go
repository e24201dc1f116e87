// Package numsuite finds where a quantized model lost its accuracy. It pairs the values of a reference and a
// candidate, calls what lies between paired values a layer, and measures each layer in three views: its
// weights, its accumulated error when both models run whole, and its own error on the reference's inputs.
//
// Samples are streamed, and no figure depends on the number of jobs.
package numsuite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/qdq"
	"qtool/internal/tensor"
)

// Options choose what Compare measures besides the outputs.
type Options struct {
	// Weights, Propagation and Shadows turn on the views. The last two need data.
	Weights, Propagation, Shadows bool
	// Inputs adds loggers on the layers' inputs, and Histograms the distributions of what is quantized.
	Inputs, Histograms bool
	// Saturation counts the sums that would saturate on x86 without VNNI. It needs data.
	Saturation bool
	// Layers limits the views to some layers.
	Layers []Selector
	Matching
	// Accuracy scores the first output as classes, against Labels if there are any.
	Accuracy bool
	Labels   [][]int64
	// AdviseBelow is the output SQNR under which remedies are tried. It needs Shadows.
	AdviseBelow float64
	Sink        Sink

	// Stream runs both models as engine.Options.Stream says.
	Stream   bool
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
	if opts.byLayer() {
		var err error
		if ref, err = unfold(ctx, ref, ref, data, opts.Jobs); err != nil {
			return nil, fmt.Errorf("the reference: %w", err)
		}
		if cand, err = unfold(ctx, cand, ref, data, opts.Jobs); err != nil {
			return nil, fmt.Errorf("the candidate: %w", err)
		}
	}
	// Two values that look alike in the graphs may still differ in shape, which only a run can show.
	misfits := map[string]bool{}
	for {
		r, err := compare(ctx, ref, cand, data, opts, misfits)
		misfit, ok := errors.AsType[*misfitError](err)
		if !ok {
			return r, err
		}
		for _, name := range misfit.names {
			misfits[name] = true
		}
	}
}

func compare(ctx context.Context, ref, cand *ir.Model, data *dataset.Set, opts Options, misfits map[string]bool) (*Report, error) {
	st, err := newStudy(newReference(ref), cand, opts.byLayer())
	if err != nil {
		return nil, err
	}
	st.reference.stream = opts.Stream
	c := &comparison{study: st, opts: opts, data: data}
	c.report = &Report{Format: Format, Outputs: []Output{}, Layers: []Layer{}, Notes: []string{}}
	if opts.byLayer() {
		st.match(opts.Matching, misfits)
		if c.chosen, err = st.chosen(opts.Layers); err != nil {
			return nil, err
		}
		c.report.Unmatched.Reference = st.ref.unmatched(st.layers, func(l *layer) *ir.Node { return l.root })
		c.report.Unmatched.Candidate = st.cand.unmatched(st.layers, func(l *layer) *ir.Node { return l.candRoot })
	}
	for _, l := range c.chosen {
		c.report.Layers = append(c.report.Layers, l.describe())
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
	if c.wantsAdvice() {
		if err := c.advise(ctx); err != nil {
			return nil, err
		}
	}
	c.report.Modules = rollUp(c.report.Layers)
	return c.report, nil
}

// comparison is one call of Compare. The report has an entry for each chosen layer.
type comparison struct {
	*study
	opts   Options
	data   *dataset.Set
	chosen []*layer
	report *Report
	own    *shadows
}

func (c *comparison) weights(ctx context.Context) error {
	var group errgroup.Group
	group.SetLimit(cmp.Or(c.opts.Jobs, runtime.GOMAXPROCS(0)))
	for i, l := range c.chosen {
		group.Go(func() (err error) {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			entry := &c.report.Layers[i]
			defer func() {
				if r := recover(); r != nil {
					err = fmt.Errorf("internal error at the weights of %q: %v", entry.Name, r)
				}
			}()
			if entry.Weight = c.compareWeights(l); entry.Weight != nil {
				entry.WeightSQNR, entry.Flags = &entry.Weight.SQNR, append(entry.Flags, entry.Weight.flags()...)
			}
			return nil
		})
	}
	return group.Wait()
}

// run makes the one pass over the data.
func (c *comparison) run(ctx context.Context) error {
	p, err := c.newPropagation()
	if err != nil {
		return err
	}
	var scores *scorer
	if c.opts.Accuracy {
		if scores, err = newScorer(c.ports, c.opts.Labels); err != nil {
			return err
		}
		p.onOutputs = append(p.onOutputs, scores.measure)
	}
	language := newLanguageScorer(c.ports)
	p.onOutputs = append(p.onOutputs, language.measure)
	views := make([]view, 1)
	if views[0], err = p.view(); err != nil {
		return err
	}
	if c.opts.Shadows && len(c.chosen) > 0 {
		c.own = c.newShadows(c.chosen, c.opts.Histograms)
		v, err := c.own.view(max(4, c.data.Len()/16))
		if err != nil {
			return err
		}
		if views = append(views, v); c.opts.AdviseBelow > 0 {
			c.reference.memory = newMemory(c.checkedSamples())
		}
	}
	if err := c.reference.run(ctx, c.data, c.opts.Jobs, c.opts.Progress, views...); err != nil {
		return err
	}
	r := c.report
	outputs, notes, err := c.ports.results(p.outputs, c.data)
	if err != nil {
		return err
	}
	r.Samples, r.Outputs, r.Notes, r.Accuracy = p.samples, outputs, append(r.Notes, notes...), scores.result()
	if r.Language = language.result(); r.Language != nil {
		// Its outputs differ in scale from position to position by nature.
		for i := range outputs {
			outputs[i].Flags = slices.DeleteFunc(outputs[i].Flags, func(f Flag) bool { return f.Kind == SmallScale })
		}
	}
	c.noteAccumulated(p)
	if c.own == nil {
		return nil
	}
	return c.noteOwn(c.own)
}

// newPropagation places the loggers. Shadows need them too, to show that paired values have one shape.
func (c *comparison) newPropagation() (*propagation, error) {
	p := &propagation{study: c.study, byValue: map[[2]any]*logger{}, sink: c.opts.Sink}
	for _, l := range c.chosen {
		if !c.opts.Propagation && !c.opts.Shadows {
			break
		}
		p.logger(l.out, l.out.own)
		for _, in := range l.inputs {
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
		if names[i] = l.pair.ref.Name; l.through != l.pair.own {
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
		if entry.Accumulated = p.logger(l.out, l.out.own).metrics(c.data); entry.Accumulated != nil {
			entry.SQNR = &entry.Accumulated.SQNR
		}
		if !c.opts.Shadows {
			entry.Flags = append(entry.Flags, nonFiniteFlags(entry.Accumulated)...)
		}
		for _, in := range l.inputs {
			if !c.opts.Inputs {
				break
			}
			if m := p.inputLogger(l, in).metrics(c.data); m != nil {
				entry.Inputs = append(entry.Inputs, Input{in.ref.Name, *m})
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
		if entry.Local = sh.tally.metrics(c.data); entry.Local == nil {
			continue
		}
		entry.LocalSQNR, entry.Flags = &entry.Local.SQNR, append(entry.Flags, nonFiniteFlags(entry.Local)...)
		if entry.Causes = v.causes(sh); entry.Causes != nil {
			cause, _ := entry.Causes.Chief()
			entry.Cause = &cause
		}
		if entry.Ranges = v.ranges(sh, observed); entry.Ranges == nil {
			entry.Histogram = newHistogram(observed[sh.out.cand], qdq.Unbounded)
		}
	}
	return nil
}
