package collect

import (
	"context"
	"errors"
	"slices"

	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/onnxio"
	"qtool/internal/tensor"
)

// Walk takes all samples through m one segment at a time, so that neither the model's weights nor what is
// collected for them need be in memory together. Each stop is a group of nodes that must share a segment. The
// samples and the values between two segments wait in files beside spill's, or in memory if it is nil.
func Walk(ctx context.Context, m *ir.Model, data *dataset.Set, stops [][]*ir.Node, spill *onnxio.Spill, opts Options, visit func(*Segment) error) (err error) {
	w := &walk{model: m, jobs: opts.Jobs, spill: spill}
	feeds := spill.Another()
	defer func() { err = errors.Join(err, feeds.Close(), w.carrier.Close()) }()
	w.data, err = data.Keep(ctx, feeds)
	if err != nil {
		return err
	}
	w.carried = make([][]*tensor.Tensor, w.data.Len())
	for i := range w.carried {
		w.carried[i], err = w.data.Read(i)
		if err != nil {
			return err
		}
	}
	segments := segmentsOf(m, stops)
	step, done := opts.Progress.Start(opts.Label, len(segments))
	defer done()
	for _, s := range segments {
		s.walk = w
		if err := visit(s); err != nil {
			return err
		}
		if !s.finished {
			if err := s.Finish(ctx); err != nil {
				return err
			}
		}
		ReleaseWeights(s.nodes)
		step()
	}
	return nil
}

type walk struct {
	model *ir.Model
	data  *dataset.Set
	jobs  int
	spill *onnxio.Spill
	// carried holds each sample's inputs of the next segment, and carrier their storage.
	carried [][]*tensor.Tensor
	carrier *onnxio.Spill
}

// Samples returns the number of samples, without those that could not be read.
func (s *Segment) Samples() int { return s.walk.data.Len() }

// InputsOf returns a copy of one sample's tensors for the segment's Inputs. Call it before Finish.
func (s *Segment) InputsOf(sample int) []*tensor.Tensor {
	var copies []*tensor.Tensor
	for _, t := range s.walk.carried[sample] {
		copies = append(copies, t.Clone())
	}
	return copies
}

// Run takes every sample through the segment, and leaves it at the segment's start.
func (s *Segment) Run(ctx context.Context, needs ...Need) error {
	if s.finished {
		return errors.New("internal error: the samples have left this segment")
	}
	w := s.walk
	p := pass{model: w.model, data: w.data, needs: needs, inputs: s.Inputs, outputs: append(s.holders, s.Outputs...), carried: w.carried}
	return p.run(ctx, Options{Jobs: w.jobs})
}

// Finish is the segment's last Run, which also moves the samples on to the next.
func (s *Segment) Finish(ctx context.Context, needs ...Need) error {
	w := s.walk
	next, carrier := make([][]*tensor.Tensor, len(w.carried)), w.spill.Another()
	carry := Need{NewCollector: func() Collector { return &carrying{to: next, spill: carrier, count: len(s.Outputs)} }}
	if err := s.Run(ctx, append(slices.Clip(needs), carry)...); err != nil {
		return errors.Join(err, carrier.Close())
	}
	old := w.carrier
	w.carried, w.carrier = next, carrier
	s.finished = true
	return old.Close()
}

// carrying is the Collector that keeps the last count outputs of each sample.
type carrying struct {
	to     [][]*tensor.Tensor
	spill  *onnxio.Spill
	count  int
	sample *Sample
}

func (c *carrying) Begin(s *Sample) { c.sample = s }

func (c *carrying) Observe(int, *tensor.Tensor) error { return nil }

func (c *carrying) End() (err error) {
	outputs := c.sample.Outputs
	c.to[c.sample.Index], err = c.spill.KeepCopies(outputs[len(outputs)-c.count:])
	return err
}

func release(tensors []*tensor.Tensor) {
	for _, t := range tensors {
		onnxio.Release(t)
	}
}

// ReleaseWeights drops the pages of the mapped constants that the nodes read.
func ReleaseWeights(nodes []*ir.Node) {
	for _, n := range nodes {
		for _, v := range slices.Concat(n.Inputs(), n.Captures()) {
			if v.IsConst() {
				onnxio.Release(v.Const)
			}
		}
	}
}
