package algotest

import (
	"testing"

	"qtool/internal/ir/irtest"
	"qtool/internal/plan"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

func TestPlanHasALayerForEachNodeWithWeights(t *testing.T) {
	b := irtest.New(17)
	m := b.Model(b.Op("Relu", b.Op("MatMul", b.Input("x", tensor.Float32, 1, 32), b.Weight(32, 4))))
	p := Plan(m, tensor.Uint4, quant.PerBlock, plan.GPTQ)
	if want := quant.NewFormat(tensor.Uint4, false).PerBlock(0, Block); len(p.Layers) != 1 || p.Layers[0].Weight().Scheme != want {
		t.Errorf("got %+v", p.Layers)
	}
}
