package learn

import (
	"context"

	"qtool/internal/convert"
	"qtool/internal/convert/emit"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/observe"
	"qtool/internal/plan"
	"qtool/internal/tensor"
)

// student is the quantized model with its weights and biases as the floats that their codes stand for, so that
// gradients reach them. A dynamic layer computes in float there.
type student struct {
	model      *ir.Model
	names      *ir.Names
	layers     []*emit.Layer
	parameters []parameter
}

// parameter is a part of the student that is trained.
type parameter interface {
	// constants are the student's values whose tensors update writes to.
	constants() []*ir.Value
	// points are where the gradient is read.
	points() []engine.Point
	// size is the length of the parameter's gradient, and gather adds to that what one of its points contributes.
	size() int
	gather(gradient []float32, point int, x, g *tensor.Tensor)
	// update takes one step, and may overwrite the gradient.
	update(gradient []float32, at pace)
	// save copies the present state.
	save() saved
}

func newStudent(ctx context.Context, m *ir.Model, p *plan.Plan, stats *observe.Stats, jobs int) (*student, error) {
	s, simple := &student{model: m.Clone()}, *p
	simple.Forms, simple.Workarounds = []plan.Form{plan.QDQ}, nil
	encoded, _, err := convert.Encode(ctx, s.model, &simple, stats, convert.Options{Jobs: jobs})
	if err != nil {
		return nil, err
	}
	// The inputs and outputs stay float, though their quantizers were placed.
	simple.Boundary = nil
	s.names, s.layers = ir.NewNames(s.model), encoded.Layers
	ranges := rangesOf(encoded.Quantizers)
	var layers []*layer
	for i, l := range s.layers {
		if s.canTrain(l) {
			layers = append(layers, newLayer(l, i, ranges))
		}
	}
	for _, l := range s.layers {
		s.expandConstants(l)
	}
	if _, err := emit.Write(ctx, s.model, encoded, emit.Options{}); err != nil {
		return nil, err
	}
	s.names = ir.NewNames(s.model)
	for _, q := range encoded.Quantizers {
		if r := ranges[q.Leader]; r != nil {
			r.attach(s, q)
		}
	}
	// Ranges come first, since a layer's scales must hold its bias in the steps of its input.
	for _, q := range encoded.Quantizers {
		if r := ranges[q]; r != nil && len(r.taps) > 0 && !r.inSubgraph {
			s.parameters = append(s.parameters, r)
		}
	}
	for _, l := range layers {
		l.attach()
		s.parameters = append(s.parameters, l)
	}
	return s, nil
}

// expandConstants gives a layer its own float copy of each weight and of its bias, and leaves emit nothing to write.
func (s *student) expandConstants(l *emit.Layer) {
	for _, o := range l.Weights {
		if o.Codes != nil {
			values := tensor.New(tensor.Float32, o.Codes.Shape...)
			o.Encoding.Dequantize(values.Floats(), o.Codes)
			s.replace(o.Use, tensor.Cast(values, o.Use.Value().Const.Type))
			o.Codes = nil
		}
	}
	if o := l.Bias; o != nil && o.Floats != nil {
		s.replace(o.Use, o.Floats)
		o.Floats = nil
	}
}

func (s *student) replace(use ir.Use, t *tensor.Tensor) {
	use.Node.SetInput(use.Index, use.Node.Graph().AddInitializer(s.names.Value(use.Node.Name+"_trained"), t))
}

// untrained names the layers whose quantized weights are not among the given parameters.
func (s *student) untrained(trained []parameter) (names []string) {
	isTrained := map[*emit.Layer]bool{}
	for _, p := range trained {
		if l, ok := p.(*layer); ok {
			isTrained[l.Layer] = true
		}
	}
	for _, l := range s.layers {
		if len(l.Weights) > 0 && !isTrained[l] {
			names = append(names, l.Name)
		}
	}
	return names
}
