package match

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/numsuite/metrics"
)

// alikeWeights is the cosine above which two weights are taken for the same one.
const alikeWeights = 0.6

// pairByStructure pairs what names did not, walking forward from the values that are paired already.
func (m *Matcher) pairByStructure() {
	byHandle := map[ir.Source]*ir.Node{}
	var weighted []*ir.Node
	for n := range m.ref.nodes() {
		byHandle[n.Root()] = n
		if m.ref.IsWeighted(n) {
			weighted = append(weighted, n)
		}
	}
	for _, n := range m.computing() {
		if m.ofCand[n.Output(0)] != nil {
			continue
		}
		var found *ir.Node
		if r := byHandle[n.Root()]; m.hasHandles && r != nil && m.Cand.IsWeighted(n) && m.related(r, n) {
			found = r
		} else if readers := m.sameReaders(n); len(readers) > 0 {
			if found = readers[0]; len(readers) > 1 && m.Cand.IsWeighted(n) {
				found = m.mostAlike(n, readers, found)
			}
		} else if m.Cand.IsWeighted(n) {
			// Weights pick up the trail after a stretch that was rewritten past recognition.
			found = m.mostAlike(n, weighted, nil)
		}
		if found != nil {
			m.linkOutputs(found, n)
		}
	}
}

func (m *Matcher) linkOutputs(ref, cand *ir.Node) {
	last := m.lastFolded(ref, cand.Output(0))
	m.link(last.Output(0), cand.Output(0), cand.Output(0).Origin)
	for i := 1; last == ref && i < len(cand.Outputs()); i++ {
		m.link(ref.Output(i), cand.Output(i), nil)
	}
}

// lastFolded follows the nodes after ref that the candidate has folded into the producer of its value.
func (m *Matcher) lastFolded(ref *ir.Node, cand *ir.Value) *ir.Node {
	for ref.Output(0) != nil && m.ofRef[ref.Output(0)] == nil {
		next := ref.Output(0).SoleReader()
		if next == nil || m.stillDoes(cand, next) {
			break
		}
		bounds, isClamp := m.ref.clampOf(next)
		fused := cand.Producer().Attr("activation") != nil
		foldsAffine := m.ref.isAffine(next) && IsProduct(cand.Producer())
		if !m.transparent(next) && !foldsAffine && (!isClamp || !fused && !m.Cand.soleQuantizer(cand).enforces(bounds)) {
			break
		}
		ref = next
	}
	return ref
}

// transparent reports whether n may be in one graph and not in the other.
func (m *Matcher) transparent(n *ir.Node) bool {
	return n.Is("Identity", "Dropout") || m.ignores(n) || n.Is("Cast") && n.Input(0).Type.Elem.IsFloat() && n.Output(0).Type.Elem.IsFloat()
}

// sameReaders returns the reference's unpaired nodes that do n's work on the same activations, in graph order.
func (m *Matcher) sameReaders(n *ir.Node) []*ir.Node {
	var sources []*ir.Value
	for _, v := range m.Cand.activations(n) {
		v = m.Cand.head(v)
		for m.ofCand[v] == nil && v.Producer() != nil && m.transparent(v.Producer()) {
			v = m.Cand.head(v.Producer().Input(0))
		}
		if m.ofCand[v] == nil {
			return nil
		}
		sources = append(sources, m.ofCand[v].Ref)
	}
	if sources == nil {
		return nil
	}
	readers := slices.DeleteFunc(m.readers(sources[0]), func(r *ir.Node) bool {
		return !m.related(r, n) || !m.reads(r, sources) || m.taken(r, n)
	})
	slices.SortFunc(readers, func(a, b *ir.Node) int { return m.ref.order[a] - m.ref.order[b] })
	return readers
}

// taken reports whether ref cannot be cand's partner, as it has another or lies in another branch.
func (m *Matcher) taken(ref, cand *ir.Node) bool {
	last := m.lastFolded(ref, cand.Output(0)).Output(0)
	return last == nil || m.ofRef[last] != nil || !m.corresponds(ref.Graph(), cand.Graph())
}

// readers returns the nodes that read a value of the reference, directly or through transparent ones.
func (m *Matcher) readers(v *ir.Value) []*ir.Node {
	var nodes []*ir.Node
	for _, use := range v.Uses() {
		if n := use.Node; m.ref.sees(n.Graph()) && n.Output(0) != nil {
			if nodes = append(nodes, n); m.transparent(n) {
				nodes = append(nodes, m.readers(n.Output(0))...)
			}
		}
	}
	return nodes
}

func (m *Matcher) reads(ref *ir.Node, sources []*ir.Value) bool {
	return slices.EqualFunc(m.ref.activations(ref), sources, func(v, source *ir.Value) bool {
		for v != source && v.Producer() != nil && m.transparent(v.Producer()) {
			v = v.Producer().Input(0)
		}
		return v == source
	})
}

// mostAlike returns the unpaired node whose weight is most like n's, or fallback when none is like it.
func (m *Matcher) mostAlike(n *ir.Node, refs []*ir.Node, fallback *ir.Node) *ir.Node {
	got, err := m.Cand.weightOf(n)
	if err != nil {
		return fallback
	}
	best := alikeWeights
	for _, r := range refs {
		if !m.ref.IsWeighted(r) || !m.related(r, n) || m.taken(r, n) {
			continue
		}
		if want, err := m.ref.weightOf(r); err == nil && want.fits(got) {
			if likeness := want.likeness(got); likeness > best {
				best, fallback = likeness, r
			}
		}
	}
	return fallback
}

// likeness is the mean size of the cosines between the channels of two weights, which folding a scale leaves alone.
func (w *weight) likeness(other *weight) float64 {
	var sum float64
	for c := range w.channels {
		var d kernels.Differences
		d.Compare(w.row(c), other.row(c))
		cosine := metrics.Cosine(d)
		sum += max(cosine, -cosine)
	}
	return sum / float64(w.channels)
}
