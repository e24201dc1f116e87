package numsuite

import (
	"fmt"
	"slices"

	"qtool/internal/numsuite/match"
	"qtool/internal/qdq"
	"qtool/internal/text"
)

// noteNeverRan marks the layers of subgraphs that no sample entered, and has a note name the outermost of those.
func (c *comparison) noteNeverRan(p *propagation) {
	var idle []match.Subgraph
	for i, l := range c.chosen {
		if logger := p.byValue[[2]any{l.Out, l.Out.Own}]; logger != nil && !logger.ran && l.Path != nil {
			c.report.Layers[i].NeverRan = true
			idle = append(idle, l.Path[len(l.Path)-1])
		}
	}
	var outermost []match.Subgraph
	layers := map[match.Subgraph]int{}
	for _, l := range c.chosen {
		// Exporters branch on shapes in many places, only to reshape.
		if qdq.Moves(l.Root) {
			continue
		}
		if i := slices.IndexFunc(l.Path, func(g match.Subgraph) bool { return slices.Contains(idle, g) }); i >= 0 {
			g := l.Path[i]
			if layers[g] == 0 {
				outermost = append(outermost, g)
			}
			layers[g]++
		}
	}
	for _, g := range outermost {
		note := fmt.Sprintf("the %s never ran on this data, so only the weights of its %s can be compared", g, text.Count(layers[g], "layer"))
		c.report.Notes = append(c.report.Notes, note)
	}
}
