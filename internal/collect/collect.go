// Package collect is the one loop over data. Each algorithm states a Need, and one pass of a model feeds them all.
// No result depends on the number of workers.
package collect

import (
	"cmp"
	"context"

	"qtool/internal/dataset"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/runner"
	"qtool/internal/tensor"
	"qtool/internal/text"
)

// Options say how to run. Only Runner can change the result.
type Options struct {
	// Jobs is the number of cores to use; 0 means all.
	Jobs int
	// Progress may be nil. Label names the task in it.
	Progress text.Progress
	Label    string
	// Warn, if set, is told of data that looks wrong.
	Warn func(string)
	// Runner is nil for the engine, which a Walk always uses.
	Runner runner.Runner
}

// Need is what one algorithm wants from a pass.
type Need struct {
	// Values are the ones to tap.
	Values []*ir.Value
	// NewCollector is called once for each worker, and never while a sample runs.
	NewCollector func() Collector
}

// Collector takes one worker's share of the samples, in rising order.
type Collector interface {
	// Begin announces a sample, which stays valid until the collector has finished with it.
	Begin(*Sample)
	// Observe takes the Need's value of that index, which is valid only during the call. A value in a subgraph
	// comes as often as the subgraph runs.
	Observe(value int, t *tensor.Tensor) error
	// End follows the sample's last value.
	End() error
}

// Committer is a Collector whose result depends on the order of the samples, as a sum of floats does.
type Committer interface {
	// Commit follows End. It is called for one sample at a time, in the order of the data.
	Commit()
}

// Sample is the one that a worker is running.
type Sample struct {
	Index int
	// Feed holds the model's inputs, and Padding knows which of their positions are padded.
	Feed    []*tensor.Tensor
	Padding *dataset.Padding
	// Outputs holds the results of the run, once End is called.
	Outputs []*tensor.Tensor
}

// Run takes the data through m once, and feeds every need. It stops short of a foreign operator.
func Run(ctx context.Context, m *ir.Model, data *dataset.Set, opts Options, needs ...Need) error {
	p := pass{model: m, data: data, needs: needs}
	return p.run(ctx, opts)
}

// pass is one run of the data through a model, or through the part of it between inputs and outputs.
type pass struct {
	model *ir.Model
	data  *dataset.Set
	needs []Need

	inputs, outputs []*ir.Value
	// carried holds each sample's tensors for inputs. Without it, they are its feed.
	carried [][]*tensor.Tensor
}

// tap says which value of which need a tap of the engine is.
type tap struct{ need, value int }

func (p *pass) run(ctx context.Context, opts Options) error {
	var taps []tap
	compile := engine.Options{Inputs: p.inputs, Outputs: p.outputs, Threads: p.data.Threads(opts.Jobs), Partial: true}
	for i, need := range p.needs {
		compile.Taps = append(compile.Taps, need.Values...)
		for j := range need.Values {
			taps = append(taps, tap{i, j})
		}
	}
	program, err := runner.Compile(ctx, opts.Runner, p.model, compile)
	if err != nil {
		return err
	}
	defer program.Close()
	step, done := opts.Progress.Start(opts.Label, p.data.Len())
	defer done()
	return p.data.EachInOrder(ctx, opts.Jobs, step, func() dataset.Worker {
		w := &worker{pass: p, taps: taps, engine: program.NewWorker(), sample: Sample{Padding: p.data.NewPadding()}}
		for _, need := range p.needs {
			w.add(need.NewCollector())
		}
		work := dataset.Worker{Run: func(i int, feed []*tensor.Tensor) error { return w.run(ctx, i, feed) }}
		if len(w.committers) > 0 {
			work.Commit = w.commit
		}
		return work
	})
}

// worker owns everything that one goroutine writes to.
type worker struct {
	pass       *pass
	taps       []tap
	engine     runner.Worker
	sample     Sample
	collectors []Collector
	committers []Committer
}

func (w *worker) add(c Collector) {
	w.collectors = append(w.collectors, c)
	if committer, ok := c.(Committer); ok {
		w.committers = append(w.committers, committer)
	}
}

func (w *worker) run(ctx context.Context, i int, feed []*tensor.Tensor) error {
	w.sample = Sample{Index: i, Feed: feed, Padding: w.sample.Padding}
	w.sample.Padding.Find(feed)
	for _, c := range w.collectors {
		c.Begin(&w.sample)
	}
	inputs := feed
	if w.pass.carried != nil {
		inputs = w.pass.carried[i]
		defer Release(inputs)
	}
	var tapErr error
	outputs, err := w.engine.RunContext(ctx, inputs, func(index int, t *tensor.Tensor) {
		at := w.taps[index]
		tapErr = cmp.Or(tapErr, w.collectors[at.need].Observe(at.value, t))
	})
	if err := cmp.Or(err, tapErr); err != nil {
		return err
	}
	w.sample.Outputs = outputs
	for _, c := range w.collectors {
		if err := c.End(); err != nil {
			return err
		}
	}
	return nil
}

func (w *worker) commit() {
	for _, c := range w.committers {
		c.Commit()
	}
}
