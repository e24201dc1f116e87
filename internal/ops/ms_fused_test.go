package ops

import (
	"testing"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

func TestFusedActivationsAndNormalisations(t *testing.T) {
	row := func(values ...float32) *tensor.Tensor { return reals(values...).Reshaped(1, 1, len(values)) }
	exact, table := ir.Float("epsilon", 0), reals(0, 0, 1, 5).Reshaped(2, 2)
	id := tensor.Of([]int32{1}, 1, 1)
	checkWorked(t,
		worked("ms.BiasGelu", reals(0, 2), reals(1)).gives(reals(0.841345, 2.99595)),
		worked("ms.FastGelu", reals(1, -2.7)).gives(reals(0.841192, -0.008888)),
		worked("ms.QuickGelu", reals(1)).gives(reals(0.845796)),
		worked("ms.SkipLayerNormalization", row(0, 1), row(1, 1), reals(2, 2), reals(0, 10), reals(0, 3), exact).gives(row(-2, 12), nil, nil, row(1, 5)),
		worked("ms.SkipSimplifiedLayerNormalization", row(0, 1), row(1, 6), reals(5, 5), exact).gives(row(1, 7)),
		worked("SimplifiedLayerNormalization", row(1, 7), reals(5, 5), exact).at(13).gives(row(1, 7)),
		worked("ms.EmbedLayerNormalization", id, nil, table, reals(8, 0).Reshaped(1, 2), nil, reals(1, 1), reals(0, 0), id, exact).
			gives(row(1, -1), tensor.Vector[int32](1), row(9, 5)),
	)
}

func TestQLinearOperators(t *testing.T) {
	bytes, scale, zero := tensor.Vector[uint8], tensor.Scalar[float32], tensor.Scalar[uint8]
	x := bytes(8, 14, 255)
	checkWorked(t,
		worked("ms.QLinearAdd", x, scale(0.5), zero(10), bytes(3), scale(1), zero(0), scale(0.25), zero(1)).gives(bytes(9, 21, 255)),
		worked("ms.QLinearMul", tensor.Vector[int8](-4), scale(1), nil, tensor.Vector[int8](3), scale(1), nil, scale(2)).gives(tensor.Vector[int8](-6)),
		worked("ms.QLinearLeakyRelu", x, scale(1), zero(10), scale(1), zero(5), ir.Float("alpha", 0.5)).gives(bytes(4, 9, 250)),
		worked("ms.QLinearSigmoid", bytes(10, 255), scale(1), zero(10), scale(1.0/256), zero(0)).gives(bytes(128, 255)),
		worked("ms.QLinearSoftmax", bytes(3, 3), scale(1), zero(0), scale(1.0/256), zero(0), ir.Int("opset", 13)).gives(bytes(128, 128)),
		worked("ms.QLinearConcat", scale(2), zero(0), bytes(4), scale(1), zero(0), bytes(4), scale(2), zero(1), ir.Int("axis", 0)).gives(bytes(2, 3)),
		worked("ms.QLinearWhere", tensor.Vector(true, false), bytes(4), scale(1), zero(0), bytes(4), scale(2), zero(1), scale(2), zero(0)).gives(bytes(2, 3)),
		worked("ms.QLinearGlobalAveragePool", bytes(2, 6).Reshaped(1, 1, 2), scale(1), zero(0), scale(1), zero(1)).gives(bytes(5).Reshaped(1, 1, 1)),
		worked("ms.QLinearGlobalAveragePool", x, scale(1), zero(0), scale(1), zero(1), ir.Int("channels_last", 1)).refused("channels_last"),
	)
}

func TestGatherBlockQuantizedLayouts(t *testing.T) {
	blocks, scales := ir.Int("block_size", 2), reals(1, 1, 2, 10).Reshaped(2, 2)
	packed, nibbles := tensor.Of([]uint8{0, 0, 0x98, 0x7a}, 2, 2), tensor.Of([]int8{0, 0, 0, 0, 0, 1, 2, -1}, 2, 4)
	nibbles.Type = tensor.Int4
	checkWorked(t,
		worked("ms.GatherBlockQuantized", packed, wholes(-1), scales, blocks).gives(reals(0, 2, 20, -10).Reshaped(1, 4)),
		worked("ms.GatherBlockQuantized", packed, wholes(1), scales, tensor.Of([]uint8{0, 0x79}, 2, 1), blocks).gives(reals(-2, 0, 30, 0).Reshaped(1, 4)),
		worked("ms.GatherBlockQuantized", nibbles, wholes(1), scales, blocks).gives(reals(0, 2, 20, -10).Reshaped(1, 4)),
		worked("ms.GatherBlockQuantized", nibbles, wholes(2), scales, blocks, ir.Int("gather_axis", 1)).gives(reals(0, 20).Reshaped(2, 1)),
		worked("ms.GatherBlockQuantized", nibbles, wholes(1), reals(1), blocks).refused("do not have shape [2 2]"),
	)
}
