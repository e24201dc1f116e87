package match

import (
	"fmt"
	"regexp"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/numsuite/pass"
	"qtool/internal/text"
)

// NewMatcher sets a copy of cand beside the reference. Only with lower can it then be cut into layers.
func NewMatcher(ref *pass.Reference, cand *ir.Model, lower bool) (*Matcher, error) {
	m := &Matcher{ref: newSide(ref.Model)}
	for n := range cand.Nodes() {
		m.hasHandles = m.hasHandles || len(n.Sources) > 0
	}
	cand, p, err := ref.Candidate(cand, lower)
	if err != nil {
		return nil, err
	}
	m.Cand, m.Ports = newSide(cand), p
	return m, nil
}

// Cut pairs the graphs and cuts them into layers. misfits names values of the reference that must stay unpaired.
func (m *Matcher) Cut(rules Rules, misfits map[string]bool) {
	m.Rules, m.ofRef, m.ofCand = rules, map[*ir.Value]*Pair{}, map[*ir.Value]*Pair{}
	m.ref.mainOnly, m.Cand.mainOnly = rules.MainGraphOnly, rules.MainGraphOnly
	m.functions = functionsOf(m.ref.Model)
	m.pairValues(misfits)
	m.Layers = m.cutLayers()
}

// Selector picks layers by the names of their nodes.
type Selector struct {
	// Text is the pattern as the user wrote it.
	Text    string
	Pattern *regexp.Regexp
}

// Chosen returns the layers that any selector picks, or all when there is none.
func (m *Matcher) Chosen(selectors []Selector) ([]*Layer, error) {
	picks := func(s Selector, l *Layer) bool {
		return slices.ContainsFunc(l.NodeNames(), s.Pattern.MatchString)
	}
	for _, s := range selectors {
		if !slices.ContainsFunc(m.Layers, func(l *Layer) bool { return picks(s, l) }) {
			var names []string
			for _, l := range m.Layers {
				names = append(names, l.Root.Root().Name)
			}
			return nil, fmt.Errorf("no layer's name matches %q%s", s.Text, text.Suggest(s.Text, names))
		}
	}
	return slices.DeleteFunc(slices.Clone(m.Layers), func(l *Layer) bool {
		return selectors != nil && !slices.ContainsFunc(selectors, func(s Selector) bool { return picks(s, l) })
	}), nil
}

// NodeNames lists the reference's nodes as the user knows them.
func (l *Layer) NodeNames() []string {
	names := make([]string, len(l.refNodes))
	for i, n := range l.refNodes {
		names[i] = n.Root().Name
	}
	return names
}
