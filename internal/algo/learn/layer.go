package learn

import (
	"slices"

	"qtool/internal/convert/emit"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

const (
	// codeRate is in steps. It changes only the codes whose gradient keeps its sign for an epoch or so.
	codeRate = 0.02
	// scaleRate is a share of the scale, at an amplitude of 1. It was fitted along with biasRate.
	scaleRate = 0.005
)

// layer is a weight's codes and scales, with the bias that goes with it.
type layer struct {
	*emit.Layer
	// index is the layer's place in the plan.
	index  int
	layout opinfo.Layout

	// weight is the student's constant, which holds what codes and params stand for.
	weight            *ir.Value
	codes             *codes
	params            []quant.Params
	ofCodes, ofScales adam
	// bias is nil unless the plan writes one.
	bias *bias
}

// canTrain reports whether l multiplies by one weight of its own, in the main graph, whose codes fit a byte.
// A weight that is shared would have to be stored once for each reader.
func (s *student) canTrain(l *emit.Layer) bool {
	if len(l.Weights) != 1 || l.RootNode.Graph() != s.model.Graph || !opinfo.Is(l.RootNode, opinfo.Convolution, opinfo.MatrixProduct) {
		return false
	}
	o := l.Weights[0]
	isTiedToIt := func(other *emit.Layer) bool { return len(other.Weights) > 0 && other.Weights[0].Tie == l.Root }
	return o.Codes != nil && o.Codes.Len() > 0 && o.Codes.Type.Bits() <= 8 && plan.LayoutOf(o.Use).Axis >= 0 &&
		o.Use.Value().Const.Type == tensor.Float32 && len(o.Use.Value().Uses()) == 1 &&
		o.Tie == "" && !slices.ContainsFunc(s.layers, isTiedToIt)
}

func newLayer(encoded *emit.Layer, index int, ranges map[*emit.Quantizer]*activationRange) *layer {
	o := encoded.Weights[0]
	l := &layer{Layer: encoded, index: index, layout: plan.LayoutOf(o.Use), codes: newCodes(o), params: slices.Clone(o.Encoding.Params)}
	if l.Bias == nil || l.Bias.Floats == nil || l.Bias.Floats.Len() != l.layout.Outputs {
		return l
	}
	l.bias = &bias{}
	if l.Bias.Codes != nil {
		q := l.Inputs[0].Quantizer
		l.bias.input = &q.Params
		if r := ranges[q.Leader]; r != nil {
			l.bias.input = &r.Params
		}
	}
	return l
}

// attach finds the layer's constants in the written student.
func (l *layer) attach() {
	l.weight = l.Weights[0].Use.Value()
	if l.bias != nil {
		l.bias.value = l.Bias.Use.Value()
	}
}

// channel returns the parameters of an output channel, which may be those of them all.
func (l *layer) channel(row int) *quant.Params { return &l.params[row%len(l.params)] }

func (l *layer) constants() []*ir.Value {
	if l.bias == nil {
		return []*ir.Value{l.weight}
	}
	return []*ir.Value{l.weight, l.bias.value}
}

func (l *layer) points() (points []engine.Point) {
	for _, v := range l.constants() {
		points = append(points, engine.Point{Value: v})
	}
	return points
}

func (l *layer) size() (n int) {
	for _, v := range l.constants() {
		n += v.Const.Len()
	}
	return n
}

func (l *layer) gather(gradient []float32, point int, _, g *tensor.Tensor) {
	copy(gradient[point*l.weight.Const.Len():], g.Floats())
}

func (l *layer) update(gradient []float32, at pace) {
	weight := l.weight.Const.Floats()
	ofWeight, ofBias := gradient[:len(weight)], gradient[len(weight):]
	if l.bias != nil {
		l.bias.centre(l, ofWeight, ofBias)
	}
	l.updateScales(ofWeight, at)
	// The taps of a window were rounded so that their errors cancel, which a change to one alone undoes.
	if l.layout.Taps == 1 {
		l.ofCodes.descend(ofWeight, at.rate*codeRate)
		l.codes.move(ofWeight)
	}
	l.codes.dequantize(weight, l.params)
	if l.bias != nil {
		l.bias.update(l, ofBias, at)
		if l.bias.hold(l) {
			l.codes.dequantize(weight, l.params)
		}
	}
}

// updateScales trains the scales by their logarithms.
func (l *layer) updateScales(ofWeight []float32, at pace) {
	changes := l.codes.dots(ofWeight, l.weight.Const.Floats())
	if len(l.params) == 1 {
		changes = []float32{kernels.Sum(changes)}
	}
	l.ofScales.descend(changes, at.rate*at.amplitude*scaleRate)
	for i, change := range changes {
		l.params[i].Scale = max(l.params[i].Scale*exp(change), l.codes.format.MinScale)
	}
}

func (l *layer) save() saved {
	blocks := l.codes.blocks(l.params)
	var values *tensor.Tensor
	if l.bias != nil {
		values = l.bias.value.Const.Clone()
	}
	return func(s *store) { s.addLayer(&s.plan.Layers[l.index], blocks, values) }
}
