package emit

import (
	"bytes"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// writeConstants replaces the constant operands of every quantized layer, other than weights in blocks.
func (w *writer) writeConstants() {
	for _, l := range w.Layers {
		for _, o := range l.Inputs {
			if o.Role == plan.ConstantRole {
				w.dequantize(o.Use, w.store(o.Use.Value(), o.Codes, o.Encoding))
			}
		}
		for _, o := range l.Weights {
			w.writeWeight(l, o)
		}
		if l.Bias != nil {
			w.writeBias(l)
		}
	}
}

func (w *writer) writeWeight(l *Layer, o *Operand) {
	switch {
	case o.Codes == nil:
	case l.Mode == plan.Dynamic && l.RootNode.Is("LSTM"):
		w.writeDynamicLSTM(l, o)
	case l.Mode == plan.Dynamic:
		w.writeDynamic(l, o)
	case l.Lower == plan.IntegerGather && opinfo.Is(l.RootNode, opinfo.Lookup) && w.Form != plan.FakeQuant:
		w.writeLookup(l.RootNode, w.storeWeight(o))
	case l.Mode == plan.Storage && w.Form != plan.FakeQuant:
		w.expand(o.Use, w.storeWeight(o))
	default:
		w.dequantize(o.Use, w.storeWeight(o))
	}
}

// storedConstant is a constant as codes, with the initializers of its encoding.
type storedConstant struct {
	quant.Encoding
	source             *ir.Value
	codes, scale, zero *ir.Value
}

func (w *writer) storeWeight(o *Operand) *storedConstant {
	v := o.Use.Value()
	s := w.store(v, o.Codes, o.Encoding)
	if o.AtLoad {
		q := w.newNode("QuantizeLinear", v.Name, "rounded", v, s.scale, s.zero)
		if s.Granularity == quant.PerChannel {
			q.SetAttr(ir.Int("axis", s.Axis))
		}
		derived := *s
		derived.codes = o.Use.Node.Graph().InsertBefore(o.Use.Node, q).Output(0)
		return &derived
	}
	if o.Floats != nil && s.source == v {
		s.source = w.constant(v.Graph(), v.Name+"_adjusted", o.Floats)
	}
	return s
}

// store adds the initializers of a quantized constant, unless another reader has added the same.
func (w *writer) store(source *ir.Value, codes *tensor.Tensor, e quant.Encoding) *storedConstant {
	for _, s := range w.stored[source] {
		t := s.codes.Const
		if s.Axis == e.Axis && t.Type == codes.Type && slices.Equal(s.Params, e.Params) && bytes.Equal(t.Bytes, codes.Bytes) {
			return s
		}
	}
	g := source.Graph()
	scale, zero := e.Tensors()
	s := &storedConstant{
		Encoding: e, source: source,
		codes: w.constant(g, source.Name+"_quantized", codes),
		scale: w.constant(g, source.Name+"_scale", scale),
		zero:  w.constant(g, source.Name+"_zero_point", zero),
	}
	w.stored[source] = append(w.stored[source], s)
	return s
}

// dequantize makes an input read a stored constant through a DQ of its own.
func (w *writer) dequantize(use ir.Use, s *storedConstant) {
	add := func(op, result string, v *ir.Value) *ir.Value {
		n := w.newNode(op, s.source.Name, result, v, s.scale, s.zero)
		if s.Format.Type == tensor.Int32 {
			// ONNX gives int32 no zero point.
			n.SetInputs(v, s.scale)
		}
		if s.Granularity == quant.PerChannel {
			n.SetAttr(ir.Int("axis", s.Axis))
		}
		return use.Node.Graph().InsertBefore(use.Node, n).Output(0)
	}
	codes := s.codes
	if w.Form == plan.FakeQuant {
		codes = add("QuantizeLinear", "rounded", s.source)
	}
	use.Node.SetInput(use.Index, add("DequantizeLinear", "dequantized", codes))
}

// expand makes an input read a stored weight through Cast and Mul, which a target folds as it loads the model.
// A DQ it would keep, and run every time.
func (w *writer) expand(use ir.Use, s *storedConstant) {
	alongAxis := func(v *ir.Value) *ir.Value {
		if s.Granularity == quant.PerTensor {
			return v
		}
		shape := slices.Repeat([]int{1}, s.codes.Const.Rank()-s.Axis)
		shape[0] = len(s.Params)
		return w.constant(v.Graph(), v.Name+"s", v.Const.Reshaped(shape...))
	}
	weight := w.castToFloat(use.Node, s.codes)
	if s.hasZeroPoints() {
		weight = w.before(use.Node, "Sub", weight, w.castToFloat(use.Node, alongAxis(s.zero))).Output(0)
	}
	weight = w.before(use.Node, "Mul", weight, alongAxis(s.scale)).Output(0)
	if elem := s.source.Const.Type; elem != tensor.Float32 {
		weight = w.cast(use.Node, weight, elem)
	}
	use.Node.SetInput(use.Index, weight)
}

// writeBias gives the layer a bias of its own, since its scale and correction depend on the layer's input.
func (w *writer) writeBias(l *Layer) {
	o := l.Bias
	if o.Floats == nil {
		return
	}
	name := l.Root + "_bias"
	if v := o.Use.Value(); v.IsConst() {
		name = v.Name
	}
	corrected := w.constant(o.Use.Node.Graph(), name+"_corrected", o.Floats)
	if o.Codes == nil {
		o.Use.Node.SetInput(o.Use.Index, corrected)
		return
	}
	w.dequantize(o.Use, w.store(corrected, o.Codes, o.Encoding))
}

// writeLookup makes a Gather read the integer table and scale only the rows that it fetched.
// Behind a DQ the whole table would be turned to floats on every run.
func (w *writer) writeLookup(gather *ir.Node, table *storedConstant) {
	indices := gather.Input(1)
	ofRows := func(v *ir.Value) *ir.Value {
		if table.Granularity == quant.PerTensor {
			return v
		}
		column := w.constant(v.Graph(), v.Name+"s", v.Const.Reshaped(len(table.Params), 1))
		return w.before(gather, "Gather", column, indices).Output(0)
	}
	rows := w.castToFloat(gather, w.before(gather, "Gather", table.codes, indices).Output(0))
	if table.hasZeroPoints() {
		rows = w.before(gather, "Sub", rows, w.castToFloat(gather, ofRows(table.zero))).Output(0)
	}
	w.become(gather, "", "Mul", []*ir.Value{rows, ofRows(table.scale)})
	if elem := table.source.Const.Type; elem != tensor.Float32 {
		w.castResult(gather, elem)
	}
}

func (s *storedConstant) hasZeroPoints() bool {
	return slices.ContainsFunc(s.Params, func(p quant.Params) bool { return p.Zero != 0 })
}
