package match

import (
	"cmp"
	"math"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/qdq"
)

// gains are the factors by which a layer scales what goes into its weighted node and what comes out. Each has
// one element or one for each channel. Two weights can be compared once each is multiplied by its own gains.
type gains struct {
	in, out [][]float32
	// source is the value at which the walk towards the layer's input ended.
	source *ir.Value
	// bent is set when the walk towards its output ended early, at an activation that no factor passes through.
	// origin then says how the activation's input is rescaled.
	bent   bool
	origin *ir.Origin
}

// gainsAround follows the chains of nodes into and out of root, within its layer.
func (s *Side) gainsAround(root *ir.Node, nodes []*ir.Node) *gains {
	g := &gains{out: [][]float32{{root.Float("alpha", 1)}}}
	end := root.Output(0)
	for n := end.SoleReader(); slices.Contains(nodes, n) && !bends(n); n = end.SoleReader() {
		g.origin = cmp.Or(end.Origin, g.origin)
		g.out, end = append(g.out, s.gainOf(n)), n.Output(0)
	}
	g.origin = cmp.Or(end.Origin, g.origin)
	g.bent = slices.ContainsFunc(end.Uses(), func(use ir.Use) bool { return slices.Contains(nodes, use.Node) })
	if !IsProduct(root) {
		return g
	}
	g.source = root.Input(0)
	for n := g.source.Producer(); slices.Contains(nodes, n) && (qdq.IsDequantize(n) || len(s.activations(n)) == 1); n = g.source.Producer() {
		g.in, g.source = append(g.in, s.gainOf(n)), s.activations(n)[0]
	}
	g.source = s.head(g.source)
	return g
}

func bends(n *ir.Node) bool { return n.Is("HardSwish", "Swish", "Gelu", "Sigmoid", "Tanh") }

// gainOf returns the factors that n applies to its one activation.
func (s *Side) gainOf(n *ir.Node) []float32 {
	switch {
	case n.Is("HardSigmoid"):
		return []float32{n.Float("alpha", 0.2)}
	case !s.isAffine(n) || n.Is("Add"):
	case n.Is("Sub") && s.isStatic(n.Input(0)):
		return []float32{-1}
	case n.Is("Mul") && s.isStatic(n.Input(0)):
		return s.floats(n.Input(0))
	case n.Is("Mul"):
		return s.floats(n.Input(1))
	case n.Is("Div"):
		return inverses(s.floats(n.Input(1)))
	case n.Is("BatchNormalization"):
		scale, variance := slices.Clone(s.floats(n.Input(1))), s.floats(n.Input(4))
		for i := range min(len(scale), len(variance)) {
			scale[i] /= float32(math.Sqrt(float64(variance[i] + n.Float("epsilon", 1e-5))))
		}
		return scale
	}
	return []float32{1}
}

func inverses(values []float32) []float32 {
	out := make([]float32, len(values))
	for i, v := range values {
		out[i] = 1 / v
	}
	return out
}

// undo adds the factors that turn the candidate's rescaled input and output back into the reference's.
func (g *gains) undo(l *Layer) {
	if !g.bent {
		g.origin = l.Out.Origin
	}
	if g.origin != nil && g.origin.Scale != nil {
		g.out = append(g.out, inverses(g.origin.Scale))
	}
	for _, p := range l.Inputs {
		if p.Cand == g.source && p.Origin != nil && p.Origin.Scale != nil {
			g.in = append(g.in, p.Origin.Scale)
		}
	}
}

// fit multiplies the factors out for w's channels, and reports whether they all run along those.
func (g *gains) fit(w *weight) bool {
	in, inFits := product(g.in, w.groups*w.inputs)
	out, outFits := product(g.out, w.channels)
	g.in, g.out = [][]float32{in}, [][]float32{out}
	return inFits && outFits && w.groups > 0 && w.channels%w.groups == 0
}

// product multiplies factors of one or n elements. It is nil when they are all 1.
func product(factors [][]float32, n int) (result []float32, ok bool) {
	for _, f := range factors {
		if len(f) != 1 && len(f) != n {
			return nil, false
		}
		if len(f) == 1 && f[0] == 1 {
			continue
		}
		if result == nil {
			result = slices.Repeat([]float32{1}, n)
		}
		for i := range result {
			result[i] *= f[i%len(f)]
		}
	}
	return result, true
}

// apply appends one of w's rows, multiplied by the gains, to dst. It needs fit first.
func (g *gains) apply(dst []float32, w *weight, channel int) []float32 {
	dst = append(dst, w.row(channel)...)
	if out := g.out[0]; out != nil {
		kernels.Affine(dst, dst, out[channel], 0)
	}
	if in := g.in[0]; in != nil {
		group, taps := channel/(w.channels/w.groups), len(dst)/w.inputs
		for i, factor := range in[group*w.inputs:][:w.inputs] {
			for k := range taps {
				dst[i*taps+k] *= factor
			}
		}
	}
	return dst
}
