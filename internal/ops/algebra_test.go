package ops

import (
	"math"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/tensor"
)

func TestEinsumEquations(t *testing.T) {
	x, equation := counting(2, 2), func(e string) ir.Attr { return ir.String("equation", e) }
	b := irtest.New(NewestOpset)
	left, right := b.Random(1, 2, 5, 7), b.Random(1, 7, 9)
	checkWorked(t,
		worked("Einsum", x, equation("ba")).gives(reals(0, 2, 1, 3).Reshaped(2, 2)),
		worked("Einsum", x, equation("ii")).gives(tensor.Scalar[float32](3)),
		worked("Einsum", x, equation("ii -> i")).gives(reals(0, 3)),
		worked("Einsum", x, x, reals(1, 10), equation("ij,jk,k->i")).gives(reals(32, 116)),
		worked("Einsum", wholes(1, 2), wholes(3), equation("...,...")).gives(wholes(3, 6)),
		worked("Einsum", counting(2, 0), counting(0), equation("ij,j->i")).gives(reals(0, 0)),
		worked("Einsum", left, right, equation("...ij,jk")).gives(worked("MatMul", left, right).output(t, 0)),
		worked("Einsum", x, counting(3), equation("ij,j")).refused("must have size 2"),
		worked("Einsum", x, equation("ij->k")).refused("in no input"),
		worked("Einsum", x, equation("ij,jk")).refused("not an equation for 1 input"),
		worked("Det", reals(0, 1, 2, 3, 2, 0, 0, 4).Reshaped(2, 2, 2)).gives(reals(-2, 8)),
	)
}

func TestChannelNormalisations(t *testing.T) {
	x, exact := reals(0, 2, 1, 7).Reshaped(1, 2, 2), ir.Float("epsilon", 0)
	halves := func(x *tensor.Tensor) *tensor.Tensor { return tensor.Cast(x, tensor.Float16) }
	checkWorked(t,
		worked("InstanceNormalization", x, reals(1, 2), reals(0, 10), exact).gives(reals(-1, 1, 8, 12).Reshaped(1, 2, 2)),
		worked("InstanceNormalization", halves(x), halves(reals(1, 2)), halves(reals(0, 10)), exact).gives(halves(reals(-1, 1, 8, 12).Reshaped(1, 2, 2))),
		worked("GroupNormalization", x.Reshaped(1, 4), reals(1, 2, 3, 4), reals(0, 0, 0, 0), exact, ir.Int("num_groups", 2)).
			gives(reals(-1, 2, -3, 4).Reshaped(1, 4)),
		worked("GroupNormalization", x.Reshaped(1, 4), reals(1, 2), reals(0, 0), exact, ir.Int("num_groups", 2)).at(18).
			gives(reals(-1, 1, -2, 2).Reshaped(1, 4)),
		worked("GroupNormalization", x, reals(1), reals(0), ir.Int("num_groups", 1)).refused("must each hold 2"),
		worked("LpNormalization", reals(3, -4, 0, 0).Reshaped(2, 2)).at(13).gives(reals(0.6, -0.8, 0, 0).Reshaped(2, 2)),
		worked("MeanVarianceNormalization", x, ir.Ints("axes", 2)).gives(reals(-1, 1, -1, 1).Reshaped(1, 2, 2)),
		worked("LRN", reals(1, 2).Reshaped(1, 2, 1), ir.Int("size", 2), ir.Float("alpha", 2), ir.Float("beta", 1)).
			gives(reals(1.0/6, 0.4).Reshaped(1, 2, 1)),
	)
}

func TestClassLosses(t *testing.T) {
	checkWorked(t,
		worked("NegativeLogLikelihoodLoss", counting(3, 2), wholes(1, 0, 7), reals(1, 3), ir.Int("ignore_index", 7)).gives(tensor.Scalar[float32](-1.25)),
		worked("NegativeLogLikelihoodLoss", counting(1, 2), wholes(7)).refused("index 7"),
		worked("SoftmaxCrossEntropyLoss", reals(500, 500).Reshaped(1, 2), wholes(0), ir.String("reduction", "none")).
			gives(reals(math.Ln2), reals(-math.Ln2, -math.Ln2).Reshaped(1, 2)),
	)
}
