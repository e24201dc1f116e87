package choose

import (
	"slices"

	"qtool/internal/convert/emit"
	"qtool/internal/search"
)

// isBetween reports whether the node is static only while integers arrive at it and are wanted after it.
func (n *node) isBetween() bool {
	return !slices.ContainsFunc(n.layers, func(l *emit.Layer) bool { return !l.Between })
}

// findNeeds tells the search which nodes go to float with a lifted neighbour, so that it prices the model that will be built.
// A cut cannot say that any one of several neighbours will do, so a side that has several asks for nothing.
func (s *Space) findNeeds() (needs []search.Need) {
	feeders, takers := make([][]int, len(s.nodes)), make([][]int, len(s.nodes))
	for _, q := range s.quantizers {
		sources := slices.DeleteFunc(slices.Clone(q.Readers), func(i int) bool { return s.nodes[i].isBetween() })
		if q.Producer != search.NoLayer {
			sources = append(sources, q.Producer)
			takers[q.Producer] = append(takers[q.Producer], q.Readers...)
		}
		for _, reader := range q.Readers {
			feeders[reader] = append(feeders[reader], sources...)
		}
	}
	for i, n := range s.nodes {
		if !n.isBetween() || len(n.options) == 1 {
			continue
		}
		for _, side := range [][]int{feeders[i], takers[i]} {
			side = slices.DeleteFunc(side, func(j int) bool { return j == i })
			if len(side) > 0 && slices.Min(side) == slices.Max(side) {
				needs = append(needs, search.Need{Layer: i, Needed: side[0]})
			}
		}
	}
	return needs
}
