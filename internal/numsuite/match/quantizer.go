package match

import (
	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/qdq"
	"qtool/internal/quant"
)

// Quantizer is the node that quantizes an activation, with those that dequantize it again.
type Quantizer struct {
	In, Integers *ir.Value
	Outs         []*ir.Value
	// Plain is set when one constant scale and zero point, of an integer type, serve all those nodes.
	// The fields below it hold only then.
	Plain    bool
	Encoding quant.Encoding
	// Intended are the bounds that the model itself puts on the values.
	Intended quant.Extent
}

func (s *Side) readQuantizer(n *ir.Node) *Quantizer {
	q := &Quantizer{In: n.Input(0), Integers: n.Output(0), Intended: qdq.Unbounded}
	codes := s.read(n)
	elem := codes.Format.Type
	q.Plain = codes.Fixed() && codes.Params[0].Scale > 0 && elem.IsInteger() && elem.Bits() <= 16 && !q.Integers.IsOutput()
	for _, use := range q.Integers.Uses() {
		if !qdq.IsDequantize(use.Node) || use.Node.Output(0) == nil {
			q.Plain = false
			continue
		}
		q.Plain = q.Plain && s.read(use.Node).SameAs(codes) && use.Node.Graph() == n.Graph()
		q.Outs = append(q.Outs, use.Node.Output(0))
	}
	q.Plain = q.Plain && q.Outs != nil
	q.Encoding = codes.Encoding
	if len(q.Outs) == 1 {
		q.Intended, _ = s.clampOf(q.Outs[0].SoleReader())
	}
	return q
}

// Params returns the scale and zero point, or zeros for a quantizer that is not plain.
func (q *Quantizer) Params() quant.Params {
	if !q.Plain {
		return quant.Params{}
	}
	return q.Encoding.Params[0]
}

// Grid returns the encoding of a plain quantizer as the kernels take it.
func (q *Quantizer) Grid() kernels.Grid {
	lo, hi := q.Encoding.Format.Range(q.Params())
	return kernels.Grid{Step: q.Params().Scale, Lo: lo, Hi: hi, Floor: q.Intended.Lo, Ceiling: q.Intended.Hi}
}

// enforces reports whether the quantizer's range lies within bounds, give or take half a step.
func (q *Quantizer) enforces(bounds quant.Extent) bool {
	if q == nil || !q.Plain {
		return false
	}
	g := q.Grid()
	return g.Lo >= bounds.Lo-g.Step/2 && g.Hi <= bounds.Hi+g.Step/2
}

// soleQuantizer returns the plain quantizer that alone reads v, or nil.
func (s *Side) soleQuantizer(v *ir.Value) *Quantizer {
	if n := v.SoleReader(); qdq.MakesCodes(n) {
		if q := s.Quantizers[n.Output(0)]; q != nil && q.Plain {
			return q
		}
	}
	return nil
}

// QuantizerBefore returns the quantizer that v comes out of, or nil.
func (s *Side) QuantizerBefore(v *ir.Value) *Quantizer {
	if n := v.Producer(); qdq.IsDequantize(n) {
		return s.Quantizers[n.Input(0)]
	}
	return nil
}

// head returns the value that v is a quantized copy of, or v itself.
func (s *Side) head(v *ir.Value) *ir.Value {
	for q := s.QuantizerBefore(v); q != nil; q = s.QuantizerBefore(v) {
		v = q.In
	}
	return v
}

// copies returns v and then its quantized and dequantized copies.
func (s *Side) copies(v *ir.Value) []*ir.Value {
	values := []*ir.Value{v}
	for _, use := range v.Uses() {
		if q := s.Quantizers[use.Node.Output(0)]; q != nil && q.In == v {
			values = append(values, q.Integers)
			for _, out := range q.Outs {
				values = append(values, s.copies(out)...)
			}
		}
	}
	return values
}
