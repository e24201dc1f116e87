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

// Position is a point of a walk: so many segments are done, and these are each sample's inputs of the next. The zero
// Position is the start.
type Position struct {
	Segments int
	Carried  [][]*tensor.Tensor
}

// Walk takes all samples through m one segment at a time, so that neither the model's weights nor what is
// collected for them need be in memory together. Each stop is a group of nodes that must share a segment. The data must
// come from Set.Keep. The values between two segments wait in files beside spill's, or in memory if it is nil.
func Walk(ctx context.Context, m *ir.Model, data *dataset.Set, stops [][]*ir.Node, from Position, spill *onnxio.Spill, opts Options, visit func(*Segment) error) (err error) {
	w := &walk{model: m, data: data, jobs: opts.Jobs, spill: spill, carried: from.Carried}
	defer func() { err = errors.Join(err, w.carrier.Close()) }()
	for i := len(w.carried); i < data.Len(); i++ {
		feed, err := data.Read(i)
		if err != nil {
			return err
		}
		w.carried = append(w.carried, feed)
	}
	segments := segmentsOf(m, stops)
	segments = segments[min(from.Segments, len(segments)):]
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

// Carried returns each sample's tensors where the walk stands: at the segment's start, or after Finish at its end.
func (s *Segment) Carried() [][]*tensor.Tensor { return s.walk.carried }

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

// Release drops the pages of those of the tensors that are mapped.
func Release(tensors []*tensor.Tensor) {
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
