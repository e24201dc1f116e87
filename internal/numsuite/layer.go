package numsuite

import (
	"regexp"
	"slices"
	"strings"

	"qtool/internal/ir"
	"qtool/internal/qdq"
	"qtool/internal/quant"
)

// layer is what each graph does between paired values.
type layer struct {
	// out is the pair that the layer computes, and inputs those that it reads.
	out    *pair
	inputs []*pair
	// refNodes and candNodes are in graph order. Each root is the node that the layer is known by.
	refNodes, candNodes []*ir.Node
	root, candRoot      *ir.Node
	// inner are the quantizers that the candidate applies on the way, its inputs' among them.
	inner []*quantizer
	// inherits is set when the layer only moves integers about, so that its own quantizer changes nothing.
	inherits bool
}

// region returns the nodes that compute v from paired values, and the pairs that they read.
func (s *side) region(v *ir.Value, pairAt func(*ir.Value) *pair) (nodes []*ir.Node, inputs []*pair) {
	seen := map[*ir.Node]bool{}
	var visit func(n *ir.Node)
	visit = func(n *ir.Node) {
		if n == nil || seen[n] || n.Is("Shape", "Size") {
			return
		}
		seen[n], nodes = true, append(nodes, n)
		for _, in := range s.activations(n) {
			if p := pairAt(in); p == nil {
				visit(in.Producer())
			} else if !slices.Contains(inputs, p) {
				inputs = append(inputs, p)
			}
		}
	}
	visit(v.Producer())
	slices.SortFunc(nodes, func(a, b *ir.Node) int { return s.order[a] - s.order[b] })
	return nodes, inputs
}

// candPairAt returns the pair that a layer reads when it reads the candidate's value, or nil.
func (m *matcher) candPairAt(v *ir.Value) *pair {
	if q := m.cand.quantizerBefore(v); q != nil {
		if p := m.ofCand[q.in]; p != nil && p.own == q {
			return p
		}
	}
	return m.ofCand[v]
}

// cutLayers returns a layer for every pair that is computed, in the reference's order.
func (m *matcher) cutLayers() []*layer {
	pairs := slices.DeleteFunc(m.pairs(), func(p *pair) bool { return p.ref.Producer() == nil })
	for _, p := range pairs {
		p.own = m.ownQuantizer(p)
	}
	var layers []*layer
	for _, p := range pairs {
		l := &layer{out: p}
		l.refNodes, _ = m.ref.region(p.ref, func(v *ir.Value) *pair { return m.ofRef[v] })
		l.candNodes, l.inputs = m.cand.region(p.cand, m.candPairAt)
		if l.refNodes == nil || l.candNodes == nil {
			continue
		}
		l.root, l.candRoot = m.ref.rootOf(l.refNodes), m.cand.rootOf(l.candNodes)
		// A fused node knows which of the nodes that it replaced was the chief one.
		if i := slices.IndexFunc(l.refNodes, func(n *ir.Node) bool { return n.Root() == l.candRoot.Root() }); i >= 0 && !isProduct(l.root) {
			l.root = l.refNodes[i]
		}
		for _, n := range l.candNodes {
			if q := m.cand.quantizers[n.Output(0)]; q != nil {
				l.inner = append(l.inner, q)
				m.noteHiddenClamp(q)
			}
		}
		l.inherits = l.onlyMovesIntegers()
		layers = append(layers, l)
	}
	slices.SortStableFunc(layers, func(a, b *layer) int { return m.ref.order[a.root] - m.ref.order[b.root] })
	return layers
}

// ownQuantizer decides who answers for the quantizer after a value: the value's producer, when that computes
// on integers or nothing else follows, and otherwise each layer that reads it.
func (m *matcher) ownQuantizer(p *pair) *quantizer {
	q := m.cand.soleQuantizer(p.cand)
	if q == nil {
		return nil
	}
	nodes, _ := m.cand.region(p.cand, func(v *ir.Value) *pair { return m.ofCand[v] })
	if nodes == nil {
		return nil
	}
	dequantized := func(v *ir.Value) bool { return qdq.IsDequantize(v.Producer()) }
	root := m.cand.rootOf(nodes)
	onIntegers := slices.ContainsFunc(root.Inputs(), dequantized)
	if isProduct(root) {
		onIntegers = dequantized(root.Input(0)) && dequantized(root.Input(1))
	}
	if !onIntegers && !slices.ContainsFunc(q.outs, (*ir.Value).IsOutput) {
		return nil
	}
	bounds, _ := m.ref.clampOf(p.ref.Producer())
	if p.ref.Producer().Is("HardSigmoid") {
		bounds = quant.Extent{Lo: 0, Hi: 1}
	}
	if p.origin != nil {
		q.intended = rescaledBounds(bounds, p.origin)
	} else if q.enforces(bounds) {
		q.intended = bounds
	}
	if !q.enforces(q.intended) {
		q.intended = qdq.Unbounded
	}
	return q
}

// noteHiddenClamp takes all of a quantizer's clipping as intended when it stands for the clamp inside a
// HardSwish that was rewritten.
func (m *matcher) noteHiddenClamp(q *quantizer) {
	clamps := func(s ir.Source) bool { return slices.Contains([]string{"Clip", "HardSigmoid", "HardSwish"}, s.Op) }
	if n := q.in.Producer(); q.plain && n != nil && m.ofCand[q.in] == nil && slices.ContainsFunc(n.Sources, clamps) {
		q.intended = quant.Extent{Lo: q.grid().Lo, Hi: q.grid().Hi}
	}
}

// rescaledBounds returns what is left of a clamp after a rescaling: a floor of zero survives positive scales.
func rescaledBounds(bounds quant.Extent, o *ir.Origin) quant.Extent {
	if bounds.Lo == 0 && o.Shift == nil && !slices.ContainsFunc(o.Scale, func(s float32) bool { return s <= 0 }) {
		return quant.Extent{Lo: 0, Hi: qdq.Unbounded.Hi}
	}
	return qdq.Unbounded
}

// rootOf picks the last node with a weight, or else the last that is more than a trimming of its input.
func (s *side) rootOf(nodes []*ir.Node) *ir.Node {
	trimming := func(n *ir.Node) bool {
		return qdq.IsConversion(n) || qdq.IsClamp(n) || n.Is("Identity", "Cast", "Dropout")
	}
	for _, fits := range []func(*ir.Node) bool{s.isWeighted, isProduct, func(n *ir.Node) bool { return !trimming(n) }} {
		for _, n := range slices.Backward(nodes) {
			if fits(n) {
				return n
			}
		}
	}
	return nodes[len(nodes)-1]
}

func (l *layer) onlyMovesIntegers() bool {
	own := l.out.own
	if own == nil || l.inputs == nil || l.inner != nil || slices.ContainsFunc(l.inputs, func(p *pair) bool {
		return p.own == nil || !p.own.encoding.Equal(own.encoding)
	}) {
		return false
	}
	last := l.out.cand.Producer()
	return (qdq.Moves(last) || last.Is("Concat")) && l.candRoot == last
}

// unmatched names the weighted nodes that are the root of no layer.
func (s *side) unmatched(layers []*layer, rootOf func(*layer) *ir.Node) []Node {
	roots := map[*ir.Node]bool{}
	for _, l := range layers {
		roots[rootOf(l)] = true
	}
	nodes := []Node{}
	for n := range s.Nodes() {
		inSubgraph := n.Graph() != s.Graph
		if !roots[n] && (s.isWeighted(n) || inSubgraph && isProduct(n)) {
			nodes = append(nodes, Node{n.Root().Name, n.Op})
		}
	}
	return nodes
}

var quoted = regexp.MustCompile(`'([^']+)'`)

// scopesOf lists the source modules that hold a node, outermost first.
func scopesOf(n *ir.Node) []string {
	var scopes []string
	for _, e := range n.Metadata {
		// PyTorch writes a Python list of module paths that ends with the node's own name.
		if e.Key == "pkg.torch.onnx.name_scopes" {
			for _, match := range quoted.FindAllStringSubmatch(strings.ReplaceAll(e.Value, "'', ", ""), -1) {
				scopes = append(scopes, match[1])
			}
			return scopes[:max(len(scopes)-1, 0)]
		}
	}
	name := strings.TrimLeft(n.Root().Name, "/")
	for i, c := range name {
		if c == '/' {
			scopes = append(scopes, name[:i])
		}
	}
	return scopes
}
