package inspect

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/qdq"
	"qtool/internal/tensor"
)

// encoded is a quantized tensor as the target sees it.
type encoded struct {
	qdq.Quantized
	// runs is the type once the target has rewritten it.
	runs tensor.DType
	// constant holds the codes, or the floats that a QuantizeLinear makes them from.
	constant *tensor.Tensor
}

func newEncoded(q qdq.Quantized) *encoded {
	e := &encoded{Quantized: q, runs: q.Format.Type, constant: qdq.Initializer(q.Codes)}
	if n := q.Codes.Producer(); qdq.IsQuantize(n) {
		e.constant = qdq.Initializer(n.Input(0))
	}
	return e
}

func (e *encoded) perTensor() bool { return len(e.Params) <= 1 }

// enforces reports whether the target finds that the encoding's range makes a Relu or Clip redundant.
func (e *encoded) enforces(clamp *ir.Node) bool {
	bounds, known := qdq.Clamp(clamp)
	if !known || !e.Fixed() || !isNarrowInteger(e.Format.Type) {
		return false
	}
	// The slack is float32's epsilon, by which a scale of 6/255 may overshoot.
	const slack = 0x1p-23
	lo, hi := e.Format.Range(e.Params[0])
	return bounds.Lo-lo <= slack && hi-bounds.Hi <= slack
}

// readers counts the node inputs that read v, and one more if it is an output.
func readers(v *ir.Value) int {
	if v.IsOutput() {
		return v.NumUses() + 1
	}
	return v.NumUses()
}

// asRun rewrites an int8 activation as the target does, given whether it has a single reader.
func (j *judge) asRun(g encoded, single bool) *encoded {
	if g.runs = g.Format.Type; j.Runtime.ConvertsInt8 && g.Format.Type == tensor.Int8 && g.Fixed() && single {
		g.runs = tensor.Uint8
	}
	return &g
}

// isLonePair reports whether a QuantizeLinear's result reaches exactly one reader, through a DequantizeLinear.
func isLonePair(q *ir.Node) bool {
	if !qdq.IsQuantize(q) || q.Input(0).IsConst() || q.Output(0) == nil {
		return false
	}
	dq := q.Output(0).SoleReader()
	return qdq.IsDequantize(dq) && dq.Output(0) != nil && readers(dq.Output(0)) == 1
}

func (j *judge) movesAcross(n *ir.Node) bool { return n != nil && j.Runtime.Moves(n.FullOp(), j.opset) }

// arriving returns the encoding on which v reaches its readers, or nil for a float.
func (j *judge) arriving(v *ir.Value) *encoded {
	n := v.Producer()
	switch {
	case qdq.IsDequantize(n):
		return j.asRun(*newEncoded(qdq.Read(n)), isLonePair(n.Input(0).Producer()))
	case j.movesAcross(n) && v == n.Output(0):
		if g := j.arriving(n.Input(0)); g != nil && g.Fixed() {
			g.constant = nil
			return j.asRun(*g, readers(v) == 1)
		}
	}
	return nil
}

// exit is what becomes of a node's output.
type exit struct {
	// encoding is nil when the output stays float, and why then says so.
	encoding *encoded
	why      string
	// shared marks an output that a QuantizeLinear reads beside other readers.
	shared bool
	// clamp is a Relu or Clip that the encoding makes redundant.
	clamp *ir.Node
}

func (j *judge) leaving(v *ir.Value) exit {
	n := v.SoleReader()
	switch {
	case qdq.IsQuantize(n):
		return exit{encoding: j.asRun(*newEncoded(qdq.Read(n)), isLonePair(n))}
	case qdq.IsClamp(n) && n.Output(0) != nil && (qdq.IsQuantize(n.Output(0).SoleReader()) || j.movesAcross(n.Output(0).SoleReader())):
		e := j.leaving(n.Output(0))
		if e.encoding == nil {
			return e
		}
		if e.clamp = n; !e.encoding.enforces(n) {
			return exit{why: "the output's quantized range does not enforce the bounds of the " + n.Op + " that follows"}
		}
		return e
	case j.movesAcross(n) && n.Input(0) == v && n.Output(0) != nil:
		if e := j.leaving(n.Output(0)); e.encoding != nil && e.encoding.Fixed() && e.clamp == nil {
			return exit{encoding: j.asRun(*e.encoding, true)}
		}
	case slices.ContainsFunc(v.Uses(), func(u ir.Use) bool { return qdq.IsQuantize(u.Node) }):
		return exit{why: "its output has another reader beside the QuantizeLinear", shared: true}
	}
	return exit{why: "its output is not quantized"}
}
