// Package match pairs the values of a reference and a candidate from any tool, and cuts both graphs into the layers
// that lie between paired values.
package match

import (
	"maps"
	"slices"
	"strings"

	"qtool/internal/ir"
	"qtool/internal/numsuite/pass"
	"qtool/internal/ops"
	"qtool/internal/qdq"
	"qtool/internal/rewrite"
)

// Rules extends the rules by which nodes of the two graphs are paired.
type Rules struct {
	// Related lists sets of operator types that can stand for each other.
	Related [][]string
	// Ignore lists operator types that make no layer of their own, and may be in one graph only.
	Ignore []string
	// MainGraphOnly makes one layer of an If, a Loop or a Scan, for a runtime that cannot show what is inside.
	MainGraphOnly bool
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

func (m Rules) related(a, b *ir.Node) bool {
	both := func(set []string) bool { return slices.Contains(set, a.Op) && slices.Contains(set, b.Op) }
	return a.Op == b.Op || slices.ContainsFunc(relatedOps, both) || slices.ContainsFunc(m.Related, both)
}

func (m Rules) ignores(n *ir.Node) bool { return n != nil && slices.Contains(m.Ignore, n.Op) }

// Pair is one tensor as both models hold it.
type Pair struct {
	Ref *ir.Value
	// Cand is the candidate's value before any quantizer, and Origin says how it is rescaled, if it is.
	Cand   *ir.Value
	Origin *ir.Origin
	// Own is the quantizer that counts as part of the layer which computes the value, or nil.
	Own *Quantizer
}

// Matcher is one candidate set beside the reference.
type Matcher struct {
	Rules
	ref, Cand *Side
	Ports     *pass.Ports
	// Layers are in the order of the reference.
	Layers        []*Layer
	ofRef, ofCand map[*ir.Value]*Pair
	// hasHandles says that the candidate was written by qtool.
	hasHandles bool
	// functions holds the operator that computes each of the reference's values, once what is written out is fused.
	functions map[string]string
}

func (m *Matcher) link(ref, cand *ir.Value, origin *ir.Origin) {
	if ref == nil || cand == nil || m.ofRef[ref] != nil || m.ofCand[cand] != nil || m.ref.isStatic(ref) || m.Cand.isStatic(cand) {
		return
	}
	if !m.ref.sees(ref.Graph()) || !m.Cand.sees(cand.Graph()) || !m.corresponds(ref.Graph(), cand.Graph()) {
		return
	}
	p := &Pair{Ref: ref, Cand: cand, Origin: origin}
	m.ofRef[ref], m.ofCand[cand] = p, p
}

func (m *Matcher) unlink(p *Pair) {
	delete(m.ofRef, p.Ref)
	delete(m.ofCand, p.Cand)
}

// pairValues finds the values at which both graphs can be cut. misfits names values of the reference
// that must stay unpaired.
func (m *Matcher) pairValues(misfits map[string]bool) {
	p := m.Ports
	for i, v := range m.Cand.Graph.Feeds() {
		m.link(m.ref.Graph.Feeds()[p.Feeds[i]], v, nil)
	}
	for i, j := range p.Outputs {
		if j >= 0 {
			m.link(m.ref.Graph.Outputs()[i], m.Cand.head(m.Cand.Graph.Outputs()[j]), nil)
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
func (m *Matcher) computing() []*ir.Node {
	return slices.DeleteFunc(slices.Collect(m.Cand.nodes()), func(n *ir.Node) bool {
		return m.Cand.isStatic(n.Output(0)) || qdq.MakesCodes(n) || m.Cand.QuantizerBefore(n.Output(0)) != nil
	})
}

// integerSuffix ends the name of a value's integers, in ONNX Runtime's models and in qtool's.
const integerSuffix = "_quantized"

func (m *Matcher) pairByName() {
	named := m.ref.ValuesByName()
	for g := range m.Cand.holders {
		for _, v := range g.Inputs() {
			m.link(named[v.Name], v, nil)
		}
	}
	for _, n := range m.computing() {
		for _, head := range n.Outputs() {
			if head == nil {
				continue
			}
			for _, v := range slices.Backward(m.Cand.copies(head)) {
				m.link(named[v.Name], head, nil)
				if v.Origin != nil {
					m.link(named[v.Origin.Name], head, v.Origin)
				}
			}
			// In operator form only the integers have a name.
			if q := m.Cand.soleQuantizer(head); q != nil {
				m.link(named[strings.TrimSuffix(q.Integers.Name, integerSuffix)], head, nil)
			} else if qdq.IsDequantize(n) {
				m.link(named[strings.TrimSuffix(n.Input(0).Name, integerSuffix)], head, nil)
			}
		}
	}
	for _, p := range m.Pairs() {
		m.followDroppedClamp(p)
	}
}

// followDroppedClamp moves a pair past a Relu or Clip whose work the candidate's quantizer does.
func (m *Matcher) followDroppedClamp(p *Pair) {
	clamp := p.Ref.SoleReader()
	bounds, isClamp := m.ref.clampOf(clamp)
	if isClamp && p.Origin == nil && m.ofRef[clamp.Output(0)] == nil && m.Cand.soleQuantizer(p.Cand).enforces(bounds) && !m.stillDoes(p.Cand, clamp) {
		m.unlink(p)
		m.link(clamp.Output(0), p.Cand, nil)
	}
}

// stillDoes reports whether a reader of the candidate's value does the work of the reference's node.
func (m *Matcher) stillDoes(cand *ir.Value, ref *ir.Node) bool {
	for _, v := range m.Cand.copies(cand) {
		for _, use := range v.Uses() {
			if m.related(ref, use.Node) && m.ref.isAffine(ref) == m.Cand.isAffine(use.Node) {
				return true
			}
		}
	}
	return false
}

// Pairs lists the pairs in the reference's order, those of inputs first.
func (m *Matcher) Pairs() []*Pair {
	var pairs []*Pair
	for v := range m.ref.Values() {
		if p := m.ofRef[v]; p != nil {
			pairs = append(pairs, p)
		}
	}
	return pairs
}

// keepBoundaries drops the pairs that lie inside a layer, or cannot be compared.
func (m *Matcher) keepBoundaries(misfits map[string]bool) {
	paired, plumbing := maps.Clone(m.ofRef), m.plumbing()
	for _, p := range m.Pairs() {
		usable := pass.MayBeFloat(p.Ref) && pass.MayBeFloat(p.Cand) && !misfits[p.Ref.Name] && (p.Ref.Producer() == nil) == (p.Cand.Producer() == nil)
		inner := p.Ref.Producer() != nil && !p.Ref.IsOutput() && (m.ignores(p.Ref.Producer()) || m.absorbed(p, paired) ||
			plumbing[p.Ref] && len(m.Cand.copies(p.Cand)) == 1)
		if !usable || inner {
			m.unlink(p)
		}
	}
	for _, p := range m.Pairs() {
		if m.onlyHandsOn(p) {
			m.unlink(p)
		}
	}
}

// plumbing returns the values that say little unless they are quantized: those inside a normalisation or an
// activation that is written out, and those that only rearrange another.
func (m *Matcher) plumbing() map[*ir.Value]bool {
	values := map[*ir.Value]bool{}
	for g := range m.ref.Graphs() {
		for _, group := range rewrite.Composites(g) {
			last := slices.MaxFunc(group, func(a, b *ir.Node) int { return m.ref.order[a] - m.ref.order[b] })
			for _, n := range group {
				values[n.Output(0)] = n != last
			}
		}
	}
	for n := range m.ref.nodes() {
		if out := n.Output(0); out != nil && m.functions[out.Name] == "" {
			values[out] = true
		}
		// A weight's gains cannot be traced through a change of layout.
		if from := m.ofRef[n.Input(0)]; n.Is("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze") && from != nil && from.Origin == nil {
			values[n.Output(0)] = true
		}
	}
	return values
}

// absorbed reports whether a value's one reader belongs to the same layer as its producer.
func (m *Matcher) absorbed(p *Pair, paired map[*ir.Value]*Pair) bool {
	producer, next := p.Ref.Producer(), p.Ref.SoleReader()
	if next == nil || paired[next.Output(0)] == nil || m.ignores(next) {
		return false
	}
	quantized := len(m.Cand.copies(p.Cand)) > 1
	if bounds, isClamp := m.ref.clampOf(next); isClamp {
		// With one encoding on both sides of a clamp, the first cuts off nothing that would have come through.
		before, after := m.Cand.soleQuantizer(p.Cand), m.Cand.soleQuantizer(paired[next.Output(0)].Cand)
		return !quantized || before.enforces(bounds) ||
			!qdq.Moves(producer) && before != nil && after != nil && before.Encoding.Equal(after.Encoding)
	}
	if next.Is("Softmax") {
		// A mask's huge values would hide any error in the scores.
		return producer.Is("Add", "Where") && len(m.ref.activations(producer)) > 1
	}
	return !quantized && (next.Is("BatchNormalization") || next.Is("Add") && m.ref.isAffine(next) && IsProduct(producer))
}

// functionsOf returns a Matcher's functions. The values inside a function are missing from them.
func functionsOf(m *ir.Model) map[string]string {
	c := rewrite.NewContext(m.Clone())
	c.Opset = ops.NewestOpset
	// Neither pass can fail.
	_, _ = rewrite.FuseComposites(c), rewrite.FuseActivations(c)
	c.Model.Graph.Prune()
	functions := map[string]string{}
	for n := range c.Model.Nodes() {
		if n.Output(0) != nil {
			functions[n.Output(0).Name] = n.Op
		}
	}
	return functions
}
