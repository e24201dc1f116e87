package emit

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/plan"
	"qtool/internal/qdq"
	"qtool/internal/tensor"
)

// writeActivations puts a Q/DQ pair on every quantizer, and makes the layers read through them.
func (w *writer) writeActivations() {
	static := w.LayersIn(plan.Static)
	for _, l := range static {
		if l.AbsorbClamp {
			w.absorbClamp(l)
		}
	}
	// A value that its layer writes as integers is replaced for all readers; others only for the layers that ask.
	replaced := map[*ir.Value]*ir.Value{}
	for _, q := range w.Quantizers {
		if q.Produced && !q.Given && replaced[q.Value] == nil {
			replaced[q.Value] = w.replace(q)
		}
	}
	for _, q := range w.Quantizers {
		if q.integers == nil && replaced[q.Value] != nil {
			q.Value = replaced[q.Value]
		}
	}
	for _, l := range static {
		for _, o := range l.Inputs {
			if q, n := o.Quantizer, o.Use.Node; q != nil && !q.Given {
				n.SetInput(o.Use.Index, w.dequantized(q, n.Graph()))
			}
		}
	}
}

// absorbClamp drops a layer's final Relu or Clip if saturation does the same. Otherwise the value before it
// is quantized too, with the same parameters, so that the rest of the layer can still run on integers.
func (w *writer) absorbClamp(l *Layer) {
	clamp, out := l.LastNode, l.Result
	if out == nil {
		return
	}
	before := clamp.Input(0)
	if bounds, known := qdq.Clamp(clamp); !known || !out.Format.Enforces(out.Params, bounds) {
		if l.Output.Required() {
			w.Quantizers = append(w.Quantizers, &Quantizer{
				Value: before, Name: before.Name, Format: out.Format, Params: out.Params, Produced: true, Leader: out.Leader,
			})
		}
		return
	}
	l.LastNode, out.Produced = before.Producer(), true
	l.LastNode.Absorb(clamp)
	clamp.Graph().Remove(clamp)
	l.LastNode.SetOutput(slices.Index(l.LastNode.Outputs(), before), out.Value)
}

// replace sends every reader of a quantizer's value through its Q/DQ pair, and returns the pair's result.
func (w *writer) replace(q *Quantizer) *ir.Value {
	v, readers := q.Value, q.Value.Uses()
	if producer := v.Producer(); v.IsOutput() && producer != nil {
		// An output keeps its name, so the DQ takes the value over.
		q.Value = w.names.Value(v.Name + "_float")
		producer.SetOutput(slices.Index(producer.Outputs(), v), q.Value)
		w.dequantized(q, v.Graph()).Producer().SetOutput(0, v)
		q.dequantized[v.Graph()] = v
		return v
	}
	result := w.dequantized(q, v.Graph())
	for _, use := range readers {
		use.Node.SetInput(use.Index, result)
	}
	return result
}

// dequantized returns the quantizer's value after Q and DQ. A target fuses only within one graph, so each has its own DQ.
func (w *writer) dequantized(q *Quantizer, g *ir.Graph) *ir.Value {
	if v := q.dequantized[g]; v != nil {
		return v
	}
	if q.integers == nil {
		q.dequantized = map[*ir.Graph]*ir.Value{}
		home := q.Value.Graph()
		scale := w.constant(home, q.Name+"_scale", tensor.Scalar(q.Params.Scale))
		zero := w.constant(home, q.Name+"_zero_point", q.Format.Tensor([]int32{q.Params.Zero}))
		q.integers = insertEarly(home, w.newNode("QuantizeLinear", q.Name, "quantized", q.Value, scale, zero))
	}
	node := q.integers.Producer()
	q.dequantized[g] = insertEarly(g, w.newNode("DequantizeLinear", q.Name, "dequantized", q.integers, node.Input(1), node.Input(2)))
	return q.dequantized[g]
}
