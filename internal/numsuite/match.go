package numsuite

import (
	"maps"
	"slices"
	"strings"

	"qtool/internal/ir"
	"qtool/internal/qdq"
	"qtool/internal/rewrite"
)

// Matching extends the rules by which nodes of the two graphs are paired.
type Matching struct {
	// Related lists sets of operator types that can stand for each other.
	Related [][]string
	// Ignore lists operator types that make no layer of their own, and may be in one graph only.
	Ignore []string
}

var relatedOps = [][]string{
	{"MatMul", "Gemm", "MatMulNBits", "FusedGemm", "FusedMatMul"},
	{"Conv", "FusedConv"},
	{"Gather", "GatherBlockQuantized"},
	{"Relu", "Clip"},
	{"Reshape", "Flatten", "Squeeze", "Unsqueeze"},
	{"GlobalAveragePool", "ReduceMean"},
	{"Upsample", "Resize"},
}

func (m Matching) related(a, b *ir.Node) bool {
	both := func(set []string) bool { return slices.Contains(set, a.Op) && slices.Contains(set, b.Op) }
	return a.Op == b.Op || slices.ContainsFunc(relatedOps, both) || slices.ContainsFunc(m.Related, both)
}

func (m Matching) ignores(n *ir.Node) bool { return n != nil && slices.Contains(m.Ignore, n.Op) }

// pair is one tensor as both models hold it.
type pair struct {
	ref *ir.Value
	// cand is the candidate's value before any quantizer, and origin says how it is rescaled, if it is.
	cand   *ir.Value
	origin *ir.Origin
	// own is the quantizer that counts as part of the layer which computes the value, or nil.
	own *quantizer
}

// matcher pairs the values of two graphs.
type matcher struct {
	Matching
	ref, cand     *side
	ofRef, ofCand map[*ir.Value]*pair
	// hasHandles says that the candidate was written by qtool.
	hasHandles bool
}

func (m *matcher) link(ref, cand *ir.Value, origin *ir.Origin) {
	if ref == nil || cand == nil || m.ofRef[ref] != nil || m.ofCand[cand] != nil || m.ref.isStatic(ref) || m.cand.isStatic(cand) {
		return
	}
	p := &pair{ref: ref, cand: cand, origin: origin}
	m.ofRef[ref], m.ofCand[cand] = p, p
}

func (m *matcher) unlink(p *pair) {
	delete(m.ofRef, p.ref)
	delete(m.ofCand, p.cand)
}

// pairValues finds the values at which both graphs can be cut. misfits names values of the reference
// that must stay unpaired.
func (m *matcher) pairValues(p *ports, misfits map[string]bool) {
	for i, v := range m.cand.Graph.Feeds() {
		m.link(m.ref.Graph.Feeds()[p.feeds[i]], v, nil)
	}
	for i, j := range p.outputs {
		if j >= 0 {
			m.link(m.ref.Graph.Outputs()[i], m.cand.head(m.cand.Graph.Outputs()[j]), nil)
		}
	}
	byPorts := len(m.ofRef)
	m.pairByName()
	// In qtool's models a value without its old name holds something new, unless another tool renamed them all.
	if !m.hasHandles || len(m.ofRef) == byPorts {
		m.pairByStructure()
	}
	m.keepBoundaries(misfits)
}

// computing lists the candidate's nodes that work on activations, other than to quantize them.
func (m *matcher) computing() []*ir.Node {
	return slices.DeleteFunc(slices.Collect(m.cand.Graph.Nodes()), func(n *ir.Node) bool {
		return m.cand.isStatic(n.Output(0)) || qdq.MakesCodes(n) || m.cand.quantizerBefore(n.Output(0)) != nil
	})
}

// integerSuffix ends the name of a value's integers, in ONNX Runtime's models and in qtool's.
const integerSuffix = "_quantized"

func (m *matcher) pairByName() {
	named := map[string]*ir.Value{}
	for v := range m.ref.Graph.Values() {
		named[v.Name] = v
	}
	for _, n := range m.computing() {
		for _, head := range n.Outputs() {
			if head == nil {
				continue
			}
			for _, v := range slices.Backward(m.cand.copies(head)) {
				m.link(named[v.Name], head, nil)
				if v.Origin != nil {
					m.link(named[v.Origin.Name], head, v.Origin)
				}
			}
			// In operator form only the integers have a name.
			if q := m.cand.soleQuantizer(head); q != nil {
				m.link(named[strings.TrimSuffix(q.integers.Name, integerSuffix)], head, nil)
			} else if qdq.IsDequantize(n) {
				m.link(named[strings.TrimSuffix(n.Input(0).Name, integerSuffix)], head, nil)
			}
		}
	}
	for _, p := range m.pairs() {
		m.followDroppedClamp(p)
	}
}

// followDroppedClamp moves a pair past a Relu or Clip whose work the candidate's quantizer does.
func (m *matcher) followDroppedClamp(p *pair) {
	clamp := p.ref.SoleReader()
	bounds, isClamp := m.ref.clampOf(clamp)
	if isClamp && p.origin == nil && m.ofRef[clamp.Output(0)] == nil && m.cand.soleQuantizer(p.cand).enforces(bounds) && !m.stillDoes(p.cand, clamp) {
		m.unlink(p)
		m.link(clamp.Output(0), p.cand, nil)
	}
}

// stillDoes reports whether a reader of the candidate's value does the work of the reference's node.
func (m *matcher) stillDoes(cand *ir.Value, ref *ir.Node) bool {
	for _, v := range m.cand.copies(cand) {
		for _, use := range v.Uses() {
			if m.related(ref, use.Node) && m.ref.isAffine(ref) == m.cand.isAffine(use.Node) {
				return true
			}
		}
	}
	return false
}

// pairs lists the pairs in the reference's order, those of inputs first.
func (m *matcher) pairs() []*pair {
	var pairs []*pair
	for v := range m.ref.Graph.Values() {
		if p := m.ofRef[v]; p != nil {
			pairs = append(pairs, p)
		}
	}
	return pairs
}

// keepBoundaries drops the pairs that lie inside a layer, or cannot be compared.
func (m *matcher) keepBoundaries(misfits map[string]bool) {
	paired, plumbing := maps.Clone(m.ofRef), m.plumbing()
	for _, p := range m.pairs() {
		usable := mayBeFloat(p.ref) && mayBeFloat(p.cand) && !misfits[p.ref.Name] && (p.ref.Producer() == nil) == (p.cand.Producer() == nil)
		inner := p.ref.Producer() != nil && !p.ref.IsOutput() && (m.ignores(p.ref.Producer()) || m.absorbed(p, paired) ||
			plumbing[p.ref] && len(m.cand.copies(p.cand)) == 1)
		if !usable || inner {
			m.unlink(p)
		}
	}
}

// plumbing returns the values that say little unless they are quantized: those inside a normalisation or an
// activation that is written out, and those that only rearrange another.
func (m *matcher) plumbing() map[*ir.Value]bool {
	values := map[*ir.Value]bool{}
	for _, group := range rewrite.Composites(m.ref.Graph) {
		last := slices.MaxFunc(group, func(a, b *ir.Node) int { return m.ref.order[a] - m.ref.order[b] })
		for _, n := range group {
			values[n.Output(0)] = n != last
		}
	}
	for n := range m.ref.Graph.Nodes() {
		// A weight's gains cannot be traced through a change of layout.
		if from := m.ofRef[n.Input(0)]; n.Is("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze") && from != nil && from.origin == nil {
			values[n.Output(0)] = true
		}
	}
	return values
}

// absorbed reports whether a value's one reader belongs to the same layer as its producer.
func (m *matcher) absorbed(p *pair, paired map[*ir.Value]*pair) bool {
	producer, next := p.ref.Producer(), p.ref.SoleReader()
	if next == nil || paired[next.Output(0)] == nil || m.ignores(next) {
		return false
	}
	quantized := len(m.cand.copies(p.cand)) > 1
	if bounds, isClamp := m.ref.clampOf(next); isClamp {
		return !quantized || m.cand.soleQuantizer(p.cand).enforces(bounds)
	}
	if next.Is("Softmax") {
		// A mask's huge values would hide any error in the scores.
		return producer.Is("Add", "Where") && len(m.ref.activations(producer)) > 1
	}
	return !quantized && (next.Is("BatchNormalization") || next.Is("Add") && m.ref.isAffine(next) && isProduct(producer))
}
