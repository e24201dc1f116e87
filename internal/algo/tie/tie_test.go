package tie_test

import (
	"slices"
	"testing"

	"qtool/internal/algo/algotest"
	"qtool/internal/algo/tie"
	"qtool/internal/ir/irtest"
	"qtool/internal/kernels"
	"qtool/internal/plan"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

func TestEqualWeightsInEqualSchemesAreTied(t *testing.T) {
	b := irtest.New(17)
	table, transposed, square := b.Random(1, 20, 16), tensor.New(tensor.Float32, 16, 20), b.Weight(16, 16)
	kernels.Transpose(transposed.Floats(), 20, table.Floats(), 16, 20, 16)
	ids := b.Input("ids", tensor.Int64, 3)
	x := b.Op("Add", b.Op("Gather", table, ids), b.Op("Gather", b.Weight(20, 16), ids))
	for range 3 {
		x = b.Op("MatMul", x, square)
	}
	m := b.Model(b.Op("MatMul", x, transposed))
	p := algotest.Plan(m, tensor.Uint4, quant.PerBlock, "")
	p.Layers[4].Weight().Scheme.Block *= 2

	var owners, ties []string
	for _, w := range tie.Weights(m, p) {
		owners = append(owners, w.Node)
		for _, tied := range w.Tied {
			ties = append(ties, tied.Node+">"+tied.Tie)
		}
	}
	if !slices.Equal(owners, []string{"MatMul", "MatMul_2", "MatMul_3", "Gather_1"}) || !slices.Equal(ties, []string{"MatMul_1>MatMul", "Gather>MatMul_3"}) {
		t.Errorf("the owners are %v, and the ties %v", owners, ties)
	}
}

func TestEveryWeightOfALayerIsListed(t *testing.T) {
	b := irtest.New(17)
	w := b.Weight(1, 16, 4)
	m := b.Model(b.Op("LSTM", b.Input("x", tensor.Float32, 3, 1, 4), w, w))
	got := tie.Weights(m, algotest.Plan(m, tensor.Int8, quant.PerChannel, plan.GPTQ))
	if len(got) != 2 || got[0].Index != 1 || got[1].Index != 2 {
		t.Errorf("got %d weights, want inputs 1 and 2", len(got))
	}
}
