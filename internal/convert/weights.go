package convert

import (
	"bytes"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/plan"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// writeWeights replaces the constant operands of every quantized layer.
func (c *converter) writeWeights() error {
	for _, l := range c.layers {
		for i, s := range l.inputs {
			if s == nil {
				c.writeConstantOperand(l, l.Inputs[i])
			}
		}
		switch {
		case l.Weight == nil || l.inBlocks():
		case l.rounded.integers == nil:
			c.writeBias(l)
		case l.Mode == plan.Dynamic:
			c.writeDynamic(l)
		case l.Lower == plan.IntegerGather && l.root.Is("Gather") && c.Format != plan.FakeQuant:
			c.writeLookup(l)
		default:
			c.dequantize(l.Weight.Operand, c.storeWeight(l))
			c.writeBias(l)
		}
	}
	return nil
}

// storedConstant is a constant as integers, with its parameters.
type storedConstant struct {
	source                *ir.Value
	integers, scale, zero *ir.Value
	params                []quant.Params
	axis                  int
}

func (c *converter) storeWeight(l *layer) *storedConstant {
	v := c.read(l.Weight.Operand)
	s := c.store(v, l.rounded.integers, l.rounded.params, l.rounded.layout.Axis)
	if l.rounded.floats != nil && s.source == v {
		s.source = c.constant(v.Graph(), v.Name+"_adjusted", l.rounded.floats)
	}
	return s
}

// store adds the initializers of a quantized constant, unless another reader has added the same.
func (c *converter) store(source *ir.Value, integers *tensor.Tensor, params []quant.Params, axis int) *storedConstant {
	for _, s := range c.stored[source] {
		if t := s.integers.Const; s.axis == axis && t.Type == integers.Type && slices.Equal(s.params, params) && bytes.Equal(t.Bytes, integers.Bytes) {
			return s
		}
	}
	scales, zeros := make([]float32, len(params)), make([]int32, len(params))
	for i, p := range params {
		scales[i], zeros[i] = p.Scale, p.Zero
	}
	var shape []int
	if len(params) > 1 {
		shape = []int{len(params)}
	}
	g := source.Graph()
	s := &storedConstant{
		source: source, params: params, axis: axis,
		integers: c.constant(g, source.Name+"_quantized", integers),
		scale:    c.constant(g, source.Name+"_scale", tensor.Of(scales, shape...)),
		zero:     c.constant(g, source.Name+"_zero_point", tensor.Cast(tensor.Of(zeros, shape...), integers.Type)),
	}
	c.stored[source] = append(c.stored[source], s)
	return s
}

// dequantize makes an operand read a stored constant through a DQ of its own.
func (c *converter) dequantize(o plan.Operand, s *storedConstant) {
	reader := c.nodes[o.Node]
	add := func(op, result string, v *ir.Value) *ir.Value {
		n := c.newNode(op, s.source.Name, result, v, s.scale, s.zero)
		if s.integers.Const.Type == tensor.Int32 {
			// ONNX gives int32 no zero point.
			n.SetInputs(v, s.scale)
		}
		if len(s.params) > 1 {
			n.SetAttr(ir.Int("axis", s.axis))
		}
		return reader.Graph().InsertBefore(reader, n).Output(0)
	}
	integers := s.integers
	if c.Format == plan.FakeQuant {
		integers = add("QuantizeLinear", "rounded", s.source)
	}
	reader.SetInput(o.Index, add("DequantizeLinear", "dequantized", integers))
}

// writeConstantOperand quantizes a constant that stands in an activation's place.
func (c *converter) writeConstantOperand(l *layer, o plan.Operand) {
	v := c.read(o)
	values := v.Const.Floats()
	extent := quant.ExtentOf(values)
	params := l.Constants.Fit(extent.Lo, extent.Hi)
	if l.Output == plan.Shared && len(l.outputs) > 0 && l.outputs[0].Format.Type == l.Constants.Type {
		params = l.outputs[0].params
	}
	integers := make([]int32, len(values))
	for i, value := range values {
		integers[i] = l.Constants.Quantize(value, params)
	}
	c.dequantize(o, c.store(v, l.Constants.Tensor(integers, v.Const.Shape...), []quant.Params{params}, 0))
}

// writeBias gives the layer a bias of its own, since its scale and correction depend on the layer's input.
func (c *converter) writeBias(l *layer) {
	if l.Bias == nil || l.inputs[0] == nil {
		return
	}
	bias, name := c.correctedBias(l)
	reader, w := c.nodes[l.Bias.Node], l.rounded
	switch {
	case bias == nil:
	case l.Bias.Integer && c.Format != plan.FakeQuant && len(bias)%len(w.params) == 0:
		params, integers := make([]quant.Params, len(bias)), make([]int32, len(bias))
		for i := range bias {
			params[i].Scale = l.inputs[0].params.Scale * w.channel(i).Scale
			integers[i] = quant.QuantizeBias(bias[i], params[i].Scale)
		}
		if len(w.params) == 1 {
			params = params[:1]
		}
		source := c.constant(reader.Graph(), name+"_corrected", tensor.Vector(bias...))
		shape := []int{len(integers)}
		if l.Bias.Row && c.Format == plan.QDQ {
			shape = []int{1, len(integers)}
		}
		c.dequantize(l.Bias.Operand, c.store(source, tensor.Of(integers, shape...), params, len(shape)-1))
	case w.drift != nil:
		reader.SetInput(l.Bias.Index, c.constant(reader.Graph(), name+"_corrected", tensor.Cast(tensor.Vector(bias...), tensor.Float32)))
	}
}

// correctedBias returns the bias less the drift of rounding, or nil when the layer has neither.
func (c *converter) correctedBias(l *layer) (bias []float64, name string) {
	name, drift := l.Root+"_bias", l.rounded.drift
	if v := c.read(l.Bias.Operand); v.IsConst() {
		name, bias = v.Name, slices.Clone(tensor.Data[float64](tensor.Cast(v.Const, tensor.Float64)))
	} else if drift != nil {
		bias = make([]float64, len(drift))
	}
	for i, d := range drift {
		bias[i] -= d
	}
	return bias, name
}

// writeLookup makes a Gather read the integer table and scale only the rows that it fetched.
// Behind a DQ the whole table would be turned to floats on every run.
func (c *converter) writeLookup(l *layer) {
	table, indices := c.storeWeight(l), l.root.Input(1)
	ofRows := func(v *ir.Value) *ir.Value {
		if len(table.params) == 1 {
			return v
		}
		column := c.constant(v.Graph(), v.Name+"s", v.Const.Reshaped(len(table.params), 1))
		return c.before(l.root, "Gather", column, indices).Output(0)
	}
	rows := c.castToFloat(l.root, c.before(l.root, "Gather", table.integers, indices).Output(0))
	if slices.ContainsFunc(table.params, func(p quant.Params) bool { return p.Zero != 0 }) {
		rows = c.before(l.root, "Sub", rows, c.castToFloat(l.root, ofRows(table.zero))).Output(0)
	}
	c.become(l.root, "", "Mul", []*ir.Value{rows, ofRows(table.scale)})
}
