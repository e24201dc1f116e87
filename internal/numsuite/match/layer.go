package match

import (
	"regexp"
	"slices"
	"strings"

	"qtool/internal/ir"
	"qtool/internal/qdq"
	"qtool/internal/quant"
)

// Layer is a group of nodes that is quantized or left in float as one: what each graph does between paired values.
type Layer struct {
	// Out is the pair that the layer computes, and Inputs those that it reads.
	Out    *Pair
	Inputs []*Pair
	// refNodes and candNodes are in graph order. Each root is the node that the layer is known by.
	refNodes, candNodes []*ir.Node
	Root, CandRoot      *ir.Node
	// Path leads to the subgraph that holds the result, and is nil in the main graph.
	Path []Subgraph
	// Op is the root's operator, or the function that the layer writes out.
	Op string
	// Inner are the quantizers that the candidate applies on the way, its inputs' among them.
	Inner []*Quantizer
	// Inherits is set when the layer only moves or selects codes, so that its own quantizer changes nothing.
	Inherits bool
}

// region returns the nodes that compute v from paired values, and the pairs that they read.
func (s *Side) region(v *ir.Value, pairAt func(*ir.Value) *Pair) (nodes []*ir.Node, inputs []*Pair) {
	seen := map[*ir.Value]bool{}
	var visit func(v *ir.Value)
	visit = func(v *ir.Value) {
		n := v.Producer()
		if n == nil || seen[v] || n.Is("Shape", "Size") {
			return
		}
		seen[v], nodes = true, append(nodes, n)
		for _, in := range s.operands(v) {
			if p := pairAt(in); p == nil {
				visit(in)
			} else if !slices.Contains(inputs, p) {
				inputs = append(inputs, p)
			}
		}
	}
	visit(v)
	slices.SortFunc(nodes, func(a, b *ir.Node) int { return s.order[a] - s.order[b] })
	return slices.Compact(nodes), inputs
}

// candPairAt returns the pair that a layer reads when it reads the candidate's value, or nil.
func (m *Matcher) candPairAt(v *ir.Value) *Pair {
	if q := m.Cand.QuantizerBefore(v); q != nil {
		if p := m.ofCand[q.In]; p != nil && p.Own == q {
			return p
		}
	}
	return m.ofCand[v]
}

// cutLayers returns a layer for every pair that is computed, in the reference's order.
func (m *Matcher) cutLayers() []*Layer {
	pairs := slices.DeleteFunc(m.Pairs(), func(p *Pair) bool { return p.Ref.Producer() == nil })
	for _, p := range pairs {
		p.Own = m.ownQuantizer(p)
	}
	var layers []*Layer
	for _, p := range pairs {
		l := &Layer{Out: p, Path: m.ref.path(p.Ref.Graph())}
		l.refNodes, _ = m.ref.region(p.Ref, func(v *ir.Value) *Pair { return m.ofRef[v] })
		l.candNodes, l.Inputs = m.Cand.region(p.Cand, m.candPairAt)
		if l.refNodes == nil || l.candNodes == nil {
			continue
		}
		l.Root, l.CandRoot = m.ref.rootOf(l.refNodes), m.Cand.rootOf(l.candNodes)
		// A fused node knows which of the nodes that it replaced was the chief one.
		if i := slices.IndexFunc(l.refNodes, func(n *ir.Node) bool { return n.Root() == l.CandRoot.Root() }); i >= 0 && !IsProduct(l.Root) {
			l.Root = l.refNodes[i]
		}
		l.Op = l.Root.Root().Op
		if last, function := p.Ref.Producer(), m.functions[p.Ref.Name]; !IsProduct(l.Root) && len(l.refNodes) > 1 && function != "" && function != last.Op {
			l.Op = function
		}
		for _, n := range l.candNodes {
			if q := m.Cand.Quantizers[n.Output(0)]; q != nil {
				l.Inner = append(l.Inner, q)
				m.noteHiddenClamp(l, q)
			}
		}
		l.Inherits = l.onlyMovesIntegers()
		layers = append(layers, l)
	}
	slices.SortStableFunc(layers, func(a, b *Layer) int { return m.ref.order[a.Root] - m.ref.order[b.Root] })
	return layers
}

// ownQuantizer decides who answers for the quantizer after a value: the value's producer, when that computes
// on integers or nothing else follows, and otherwise each layer that reads it.
func (m *Matcher) ownQuantizer(p *Pair) *Quantizer {
	q := m.Cand.soleQuantizer(p.Cand)
	if q == nil {
		return nil
	}
	nodes, _ := m.Cand.region(p.Cand, func(v *ir.Value) *Pair { return m.ofCand[v] })
	if nodes == nil {
		return nil
	}
	dequantized := func(v *ir.Value) bool { return qdq.IsDequantize(v.Producer()) }
	root := m.Cand.rootOf(nodes)
	onIntegers := slices.ContainsFunc(root.Inputs(), dequantized)
	if IsProduct(root) {
		onIntegers = dequantized(root.Input(0)) && dequantized(root.Input(1))
	}
	if !onIntegers && !slices.ContainsFunc(q.Outs, (*ir.Value).IsOutput) {
		return nil
	}
	bounds, _ := m.ref.clampOf(p.Ref.Producer())
	if p.Ref.Producer().Is("HardSigmoid") {
		bounds = quant.Extent{Lo: 0, Hi: 1}
	}
	if p.Origin != nil {
		q.Intended = rescaledBounds(bounds, p.Origin)
	} else if q.enforces(bounds) {
		q.Intended = bounds
	}
	if !q.enforces(q.Intended) {
		q.Intended = qdq.Unbounded
	}
	return q
}

// noteHiddenClamp takes a quantizer's clipping as intended where it stands for the clamp inside a HardSwish that was
// rewritten, or cuts off the negative values that the activation after it would all but silence.
func (m *Matcher) noteHiddenClamp(l *Layer, q *Quantizer) {
	n := q.In.Producer()
	if !q.Plain || n == nil || m.ofCand[q.In] != nil {
		return
	}
	clamps := func(s ir.Source) bool { return slices.Contains([]string{"Clip", "HardSigmoid", "HardSwish"}, s.Op) }
	gates := func(n *ir.Node) bool { return n.Is("HardSwish", "HardSigmoid", "Swish", "Sigmoid", "Gelu", "Erf") }
	if grid := q.Grid(); slices.ContainsFunc(n.Sources, clamps) {
		q.Intended = quant.Extent{Lo: grid.Lo, Hi: grid.Hi}
	} else if IsProduct(n) && slices.ContainsFunc(l.refNodes, gates) && m.hasHandles {
		q.Intended.Lo = grid.Lo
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
func (s *Side) rootOf(nodes []*ir.Node) *ir.Node {
	trimming := func(n *ir.Node) bool {
		return qdq.IsConversion(n) || qdq.IsClamp(n) || n.Is("Identity", "Cast", "Dropout")
	}
	for _, fits := range []func(*ir.Node) bool{s.IsWeighted, IsProduct, func(n *ir.Node) bool { return !trimming(n) }} {
		for _, n := range slices.Backward(nodes) {
			if fits(n) {
				return n
			}
		}
	}
	return nodes[len(nodes)-1]
}

func (l *Layer) onlyMovesIntegers() bool {
	own := l.Out.Own
	if own == nil || l.Inputs == nil || l.Inner != nil || slices.ContainsFunc(l.Inputs, func(p *Pair) bool {
		return p.Own == nil || !p.Own.Encoding.Equal(own.Encoding)
	}) {
		return false
	}
	last := l.Out.Cand.Producer()
	return (qdq.Moves(last) || last.Is("Concat", "Relu")) && l.CandRoot == last
}

// Unmatched names the weighted nodes that are the root of no layer.
func (s *Side) unmatched(layers []*Layer, rootOf func(*Layer) *ir.Node) []Node {
	roots := map[*ir.Node]bool{}
	for _, l := range layers {
		roots[rootOf(l)] = true
	}
	nodes := []Node{}
	for n := range s.Nodes() {
		if !roots[n] && (s.IsWeighted(n) || !s.sees(n.Graph()) && IsProduct(n)) {
			nodes = append(nodes, Node{n.Root().Name, n.Op})
		}
	}
	return nodes
}

var quoted = regexp.MustCompile(`'([^']+)'`)

// Scopes lists the source modules that hold the layer, outermost first.
func (l *Layer) Scopes() []string {
	n := l.Root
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

// Node names a node.
type Node struct {
	Name string `json:"name"`
	Op   string `json:"op"`
}

// Unmatched lists the nodes with weights that have no figures of their own. What they do is part of a later layer.
type Unmatched struct {
	Reference []Node `json:"reference"`
	Candidate []Node `json:"candidate"`
}

// Unmatched returns the nodes of both graphs that are the root of no layer.
func (m *Matcher) Unmatched() Unmatched {
	return Unmatched{
		Reference: m.ref.unmatched(m.Layers, func(l *Layer) *ir.Node { return l.Root }),
		Candidate: m.Cand.unmatched(m.Layers, func(l *Layer) *ir.Node { return l.CandRoot }),
	}
}

// HasConstants reports whether the candidate's layer has a weight, or another constant that is quantized.
func (m *Matcher) HasConstants(l *Layer) bool {
	return slices.ContainsFunc(l.candNodes, func(n *ir.Node) bool {
		return m.Cand.IsWeighted(n) || slices.ContainsFunc(n.Inputs(), func(v *ir.Value) bool { return m.Cand.static[v] && qdq.IsDequantize(v.Producer()) })
	})
}

// InnerQuantizers lists the candidate's quantizers that are not on the result of a layer which answers for them.
func (m *Matcher) InnerQuantizers() (inner []*Quantizer) {
	for n := range m.Cand.nodes() {
		q := m.Cand.Quantizers[n.Output(0)]
		if q != nil && (m.ofCand[q.In] == nil || m.ofCand[q.In].Own != q) {
			inner = append(inner, q)
		}
	}
	return inner
}

// InputAt returns the input of l that q quantizes, or nil when q is on a value that the layer computes.
func (m *Matcher) InputAt(l *Layer, q *Quantizer) *Pair {
	if p := m.ofCand[m.Cand.head(q.In)]; slices.Contains(l.Inputs, p) {
		return p
	}
	return nil
}

// Nodes returns the reference's nodes. One that several layers need is in each of them.
func (l *Layer) Nodes() []*ir.Node { return l.refNodes }

// ConstantsOf returns the reference's constants that n reads, as they are or through other nodes.
func (m *Matcher) ConstantsOf(n *ir.Node) (constants []*ir.Value) {
	for _, v := range n.Inputs() {
		if v.IsConst() {
			constants = append(constants, v)
		} else if v != nil && m.ref.static[v] {
			constants = append(constants, m.ConstantsOf(v.Producer())...)
		}
	}
	return constants
}
