package place

import (
	"slices"

	"qtool/internal/backend"
	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/recipe"
	"qtool/internal/rewrite"
)

// leastSaving, in bytes, pays a few times over for the nodes that expand a stored weight.
const leastSaving = 1024

// store makes a layer that no integer kernel takes compute in float from 8-bit weights, and reports whether it could.
// The layer's reason says why it has no kernel, and stays.
func (p *placer) store(l *layer, choice recipe.Choice) bool {
	types, weights := p.backend.StorageTypes(), storableWeights(l.Root)
	if len(weights) == 0 || !p.offersStorage(choice) {
		return false
	}
	if !allowsWeights(types.Weight, choice.Weights) {
		choice.Weights = recipe.WeightChoice{}
	}
	if choice.Rounding == plan.GPTQ {
		choice.Rounding = ""
	}
	l.planned.Mode = plan.Storage
	if opinfo.Is(l.Root, opinfo.Lookup) {
		l.planned.Lower = plan.IntegerGather
	}
	for _, use := range weights {
		l.planned.Operands = append(l.planned.Operands, weightOperand(l, use, types.Weight, choice))
	}
	return true
}

// offersStorage reports whether storage may stand in for a choice. It may not for wider weights, nor for a mode that the
// backend lacks altogether, which is a mistake to report.
func (p *placer) offersStorage(choice recipe.Choice) bool {
	known := choice.Mode == "" || choice.Mode == plan.Storage ||
		slices.ContainsFunc(p.backend.Types, func(t backend.Types) bool { return t.Mode == choice.Mode })
	return p.backend.Storage != nil && known && max(choice.Weights.Bits, choice.Weights.Type.Bits()) <= 8
}

func offers(types []*backend.Types, mode plan.Mode) bool {
	return slices.ContainsFunc(types, func(t *backend.Types) bool { return t.Mode == mode })
}

// storableWeights lists the weights of n that would take less room as integers.
func storableWeights(n *ir.Node) []ir.Use {
	return slices.DeleteFunc(opinfo.ConstantWeights(n), func(use ir.Use) bool {
		v, layout := use.Value(), plan.LayoutOf(use)
		if opinfo.Is(n, opinfo.Lookup) && (layout.Axis < 0 || layout.Elements < opinfo.LeastTable) {
			return true
		}
		saving := len(v.Const.Bytes) - layout.Elements
		if layout.Axis >= 0 {
			saving -= 4 * v.Const.Shape[layout.Axis]
		}
		return saving < leastSaving || rewrite.IsCompact(v) || isMask(v.Const)
	})
}
