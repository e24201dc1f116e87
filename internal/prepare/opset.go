package prepare

import (
	"qtool/internal/infer"
	"qtool/internal/plan"
	"qtool/internal/prepare/place"
	"qtool/internal/quant"
	"qtool/internal/rewrite"
	"qtool/internal/tensor"
)

// The opsets in which Q/DQ gained scales along an axis, and blocks.
const perAxisOpset, blocksOpset = 13, 21

// codesOpset holds the opset in which Q/DQ gained a type, of codes or of scales.
var codesOpset = map[tensor.DType]int{
	tensor.Float16: rewrite.HalfScalesOpset, tensor.BFloat16: rewrite.HalfScalesOpset, tensor.Float8E4M3FN: 19, tensor.Float8E5M2: 19,
	tensor.Int16: 21, tensor.Uint16: 21, tensor.Int4: 21, tensor.Uint4: 21, tensor.Float4E2M1: 23, tensor.Float8E8M0: 24,
	tensor.Int2: 25, tensor.Uint2: 25,
}

// remainderOpset brings LayerNormalization for float16, and bfloat16 in convolutions and pools.
var remainderOpset = map[tensor.DType]int{tensor.Float16: 17, tensor.BFloat16: 22}

// upgradeOpset also folds the constants that older operators kept in attributes.
func (p *preparer) upgradeOpset() error {
	needed := max(perAxisOpset, remainderOpset[place.RemainderType(p.Backend, p.Recipe)])
	if p.Model.Opsets.Version("") >= needed {
		return nil
	}
	if err := rewrite.UpgradeOpset(p.Context, needed); err != nil {
		return err
	}
	return rewrite.FoldConstants(p.Context)
}

// upgradeForTypes places the layers again, since the upgrade changes nodes.
func (p *preparer) upgradeForTypes() error {
	needed := opsetFor(p.plan)
	if p.Model.Opsets.Version("") >= needed {
		return nil
	}
	if err := rewrite.UpgradeOpset(rewrite.NewContext(p.Model), needed); err != nil {
		return err
	}
	p.Model.Graph.Prune()
	infer.Types(p.Model)
	return p.placeLayers()
}

// opsetFor returns the least opset that has the plan's Q/DQ.
func opsetFor(p *plan.Plan) (opset int) {
	need := func(f quant.Format) { opset = max(opset, codesOpset[f.Type], codesOpset[f.Scales]) }
	for _, l := range p.Layers {
		need(l.Activation.Format)
		for _, w := range l.Weights() {
			// Storage and packed blocks have no DequantizeLinear.
			if w.Packed || l.Mode == plan.Storage {
				continue
			}
			if need(w.Scheme.Format); w.InBlocks() {
				opset = max(opset, blocksOpset)
			}
		}
	}
	for _, end := range p.Boundary {
		need(end.Activation.Format)
	}
	return opset
}
