package numsuite

import (
	"fmt"
	"regexp"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/qdq"
	"qtool/internal/text"
)

// study is one candidate set beside the reference.
type study struct {
	matcher
	reference *reference
	ports     *ports
	layers    []*layer
}

// newStudy works on a copy of cand. With lower, its integer operators are rewritten so that layers can be cut.
func newStudy(ref *reference, cand *ir.Model, lower bool) (*study, error) {
	m := cand.Clone()
	p, err := matchPorts(ref.Graph, m.Graph)
	if err != nil {
		return nil, err
	}
	if lower {
		qdq.Lower(m)
	}
	p.floatPorts(m)
	st := &study{reference: ref, ports: p}
	for n := range m.Graph.Nodes() {
		st.hasHandles = st.hasHandles || len(n.Sources) > 0
	}
	st.ref, st.cand = ref.side, newSide(m)
	return st, nil
}

// match pairs the graphs and cuts them into layers.
func (st *study) match(rules Matching, misfits map[string]bool) {
	st.Matching, st.ofRef, st.ofCand = rules, map[*ir.Value]*pair{}, map[*ir.Value]*pair{}
	st.pairValues(st.ports, misfits)
	st.layers = st.cutLayers()
}

// Selector picks layers by the names of their nodes.
type Selector struct {
	// Text is the pattern as the user wrote it.
	Text    string
	Pattern *regexp.Regexp
}

// chosen returns the layers that any selector picks, or all when there is none.
func (st *study) chosen(selectors []Selector) ([]*layer, error) {
	picks := func(s Selector, l *layer) bool {
		return slices.ContainsFunc(l.nodeNames(), s.Pattern.MatchString)
	}
	for _, s := range selectors {
		if !slices.ContainsFunc(st.layers, func(l *layer) bool { return picks(s, l) }) {
			var names []string
			for _, l := range st.layers {
				names = append(names, l.root.Root().Name)
			}
			return nil, fmt.Errorf("no layer's name matches %q%s", s.Text, text.Suggest(s.Text, names))
		}
	}
	return slices.DeleteFunc(slices.Clone(st.layers), func(l *layer) bool {
		return selectors != nil && !slices.ContainsFunc(selectors, func(s Selector) bool { return picks(s, l) })
	}), nil
}

func (l *layer) nodeNames() []string {
	names := make([]string, len(l.refNodes))
	for i, n := range l.refNodes {
		names[i] = n.Root().Name
	}
	return names
}

// describe returns the layer's entry in a report, without figures.
func (l *layer) describe() Layer {
	root := l.root.Root()
	entry := Layer{
		Name: root.Name, Op: root.Op, Handle: root.Handle, Nodes: l.nodeNames(), Tensor: l.out.ref.Name,
		Candidate: l.candRoot.Name, scopes: scopesOf(l.root),
	}
	if n := len(entry.scopes); n > 0 {
		entry.Module = entry.scopes[n-1]
	}
	return entry
}
