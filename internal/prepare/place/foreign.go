package place

import (
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/plan"
	"qtool/internal/recipe"
)

// barrier returns the foreign node that keeps calibration from l, or nil.
func (p *placer) barrier(l *layer) *ir.Node { return p.unreachable[l.Last()] }

// withoutRanges returns the choice for a layer that calibration cannot reach: the best mode that needs no ranges.
// It is still static if there is none.
func (p *placer) withoutRanges(l *layer, choice recipe.Choice) recipe.Choice {
	for _, mode := range []plan.Mode{plan.Dynamic, plan.Storage} {
		other := choice
		other.Mode, other.Activations = mode, recipe.Settings{}.Activations
		if types, _ := p.chooseTypes(l, other.Settings); types != nil {
			p.refuse(l, fmt.Sprintf("qtool cannot run %s to calibrate what follows, so these layers take the mode %s", p.barrier(l), mode))
			return other
		}
	}
	return choice
}

func readsOptionalInput(l *layer) bool {
	return slices.ContainsFunc(l.Nodes, func(n *ir.Node) bool {
		return slices.ContainsFunc(n.Inputs(), func(v *ir.Value) bool { return v != nil && v.Default != nil })
	})
}
