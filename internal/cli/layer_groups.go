package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/qdq"
)

// layerGroup counts the user's nodes that were treated alike.
type layerGroup struct {
	// Treatment gives the types of quantized layers, and the reason for those in float.
	Treatment string `json:"treatment"`
	// Operators start with the commonest.
	Operators []operatorCount `json:"operators"`
}

type operatorCount struct {
	Op    string `json:"op"`
	Count int    `json:"count"`
	// Parts says that the nodes were taken apart, and that some of their parts are in another group.
	Parts bool `json:"parts,omitempty"`
}

func (c operatorCount) String() string {
	if c.Parts {
		return fmt.Sprintf("parts of %d %s", c.Count, c.Op)
	}
	return fmt.Sprintf("%d %s", c.Count, c.Op)
}

// worthListing leaves out quantized layers that only move values, and float ones with neither weights nor products,
// unless the user asked for those.
func worthListing(layers []plan.Layer) []plan.Layer {
	return slices.DeleteFunc(slices.Clone(layers), func(l plan.Layer) bool {
		n := &ir.Node{Op: l.Op}
		if l.Mode != plan.Float {
			return qdq.Moves(n) && l.Weight() == nil
		}
		// Most Gathers pick from shapes. One with a table is among the large weights.
		multiplies := opinfo.Of(n).Weights != nil && !opinfo.Is(n, opinfo.Lookup) || n.Is("Einsum") || strings.HasSuffix(l.Op, "Attention")
		return !multiplies && !l.Excluded
	})
}

func groupLayers(layers []plan.Layer) (quantized, float []layerGroup) {
	byTypes, byReason, parts := map[string][]plan.Layer{}, map[string][]plan.Layer{}, map[string]int{}
	for _, l := range layers {
		parts[l.Name]++
		if l.Mode == plan.Float {
			byReason[l.Reason] = append(byReason[l.Reason], l)
		} else {
			byTypes[describeTypes(l)] = append(byTypes[describeTypes(l)], l)
		}
	}
	return countGroups(byTypes, parts), countGroups(byReason, parts)
}

// countGroups puts the largest group first. parts holds the number of layers that each of the user's nodes became.
func countGroups(groups map[string][]plan.Layer, parts map[string]int) []layerGroup {
	counted := []layerGroup{}
	for _, treatment := range largestFirst(groups) {
		byOp := map[string][]plan.Layer{}
		for _, l := range groups[treatment] {
			byOp[l.Op] = append(byOp[l.Op], l)
		}
		group := layerGroup{Treatment: treatment}
		for _, op := range largestFirst(byOp) {
			here := map[string]int{}
			for _, l := range byOp[op] {
				here[l.Name]++
			}
			count := operatorCount{Op: op, Count: len(here)}
			for name, layers := range here {
				count.Parts = count.Parts || layers < parts[name]
			}
			group.Operators = append(group.Operators, count)
		}
		counted = append(counted, group)
	}
	return counted
}

func largestFirst(groups map[string][]plan.Layer) []string {
	return slices.SortedFunc(maps.Keys(groups), func(a, b string) int {
		return cmp.Or(len(groups[b])-len(groups[a]), cmp.Compare(a, b))
	})
}
