package ops

import (
	"testing"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

func TestGathersAndScattersByIndex(t *testing.T) {
	x, reduction := counting(2, 3), func(name string) ir.Attr { return ir.String("reduction", name) }
	checkWorked(t,
		worked("GatherElements", x, wholes(-1, 0).Reshaped(2, 1), ir.Int("axis", 1)).gives(reals(2, 3).Reshaped(2, 1)),
		worked("GatherElements", x, wholes(2).Reshaped(1, 1)).refused("index 2 is out of range"),
		worked("GatherND", x, wholes(1, -2, 0, 0).Reshaped(2, 2)).gives(reals(4, 0)),
		worked("GatherND", x, wholes(2, 1).Reshaped(2, 1), ir.Int("batch_dims", 1)).gives(reals(2, 4)),
		worked("ScatterElements", counting(3), wholes(1, 1), reals(5, 6), reduction("add")).gives(reals(0, 12, 2)),
		worked("ScatterElements", wholes(3, 4), wholes(0, 1), wholes(1<<60+1, 0), reduction("max")).gives(wholes(1<<60+1, 4)),
		worked("ScatterND", x, wholes(1).Reshaped(1, 1), reals(7, 8, 9).Reshaped(1, 3)).gives(reals(0, 1, 2, 7, 8, 9).Reshaped(2, 3)),
		worked("ScatterND", x, wholes(1).Reshaped(1, 1), reals(7)).refused("the updates are"),
		worked("TensorScatter", counting(1, 3, 1), reals(8, 9).Reshaped(1, 2, 1), wholes(2), ir.String("mode", "circular")).
			gives(reals(9, 1, 8).Reshaped(1, 3, 1)),
		worked("TensorScatter", counting(1, 3, 1), reals(8, 9).Reshaped(1, 2, 1), wholes(2)).refused("beyond a cache"),
	)
}

func TestSelections(t *testing.T) {
	x := reals(2, 7, 2, 9, 7, 1, 7)
	boxes := reals(0, 0, 2, 2, 0, 0, 2, 1.9, 5, 5, 6, 6).Reshaped(1, 3, 4)
	checkWorked(t,
		worked("TopK", x, wholes(2)).gives(reals(9, 7), wholes(3, 1)),
		worked("TopK", x, wholes(3), ir.Int("largest", 0)).gives(reals(1, 2, 2), wholes(5, 0, 2)),
		worked("TopK", counting(2, 2), ir.Int("k", 1), ir.Int("axis", 0)).at(9).gives(reals(2, 3).Reshaped(1, 2), wholes(1, 1).Reshaped(1, 2)),
		worked("TopK", x, wholes(8)).refused("k is 8"),
		worked("Unique", x, ir.Int("sorted", 0)).gives(reals(2, 7, 9, 1), wholes(0, 1, 3, 5), wholes(0, 1, 0, 2, 1, 3, 1), wholes(2, 3, 1, 1)),
		worked("Unique", reals(3, 1, 3, 0, 0, 0).Reshaped(2, 3), ir.Int("axis", 1)).gives(reals(1, 3, 0, 0).Reshaped(2, 2)),
		worked("NonZero", reals(0, 1, 2, 0).Reshaped(2, 2)).gives(wholes(0, 1, 1, 0).Reshaped(2, 2)),
		worked("Compress", counting(2, 2), tensor.Vector(false, true, true)).gives(reals(1, 2)),
		worked("Compress", counting(2, 2), tensor.Vector(false, false), ir.Int("axis", 1)).gives(counting(2, 0)),
		worked("NonMaxSuppression", boxes, reals(0.5, 0.9, 0.1).Reshaped(1, 1, 3), wholes(5), reals(0.5)).
			gives(wholes(0, 0, 1, 0, 0, 2).Reshaped(2, 3)),
		worked("NonMaxSuppression", boxes, counting(1, 1, 3)).gives(wholes().Reshaped(0, 3)),
	)
}

func TestRearrangements(t *testing.T) {
	blocks := ir.Int("blocksize", 2)
	checkWorked(t,
		worked("DepthToSpace", counting(1, 8, 1, 1), blocks).gives(reals(0, 2, 4, 6, 1, 3, 5, 7).Reshaped(1, 2, 2, 2)),
		worked("DepthToSpace", counting(1, 8, 1, 1), blocks, ir.String("mode", "CRD")).gives(counting(1, 2, 2, 2)),
		worked("SpaceToDepth", counting(1, 2, 2, 2), blocks).gives(reals(0, 4, 1, 5, 2, 6, 3, 7).Reshaped(1, 8, 1, 1)),
		worked("SpaceToDepth", counting(1, 2, 2, 2)).refused("blocksize"),
		worked("ReverseSequence", counting(3, 2), wholes(3, 0)).gives(reals(4, 1, 2, 3, 0, 5).Reshaped(3, 2)),
		worked("ReverseSequence", counting(3, 2), wholes(4, 0)).refused("sequence length 4"),
		worked("OneHot", wholes(-1, 5), wholes(3), reals(2, 8)).gives(reals(2, 2, 8, 2, 2, 2).Reshaped(2, 3)),
		worked("EyeLike", counting(2, 3), ir.Int("k", 1), ir.Int("dtype", int(tensor.Int64))).gives(wholes(0, 1, 0, 0, 0, 1).Reshaped(2, 3)),
		worked("CumSum", wholes(1, 2, 3), wholes(0), ir.Int("exclusive", 1), ir.Int("reverse", 1)).gives(wholes(5, 3, 0)),
		worked("CumProd", wholes(2, 3, 4), wholes(0), ir.Int("exclusive", 1)).gives(wholes(1, 2, 6)),
		worked("CumSum", counting(2, 2), wholes(-2)).gives(reals(0, 1, 2, 4).Reshaped(2, 2)),
	)
}

func TestNgramsAreCountedWithSkips(t *testing.T) {
	checkWorked(t, worked("TfIdfVectorizer", wholes(1, 2, 2, 1), ir.String("mode", "TF"),
		ir.Int("min_gram_length", 1), ir.Int("max_gram_length", 2), ir.Int("max_skip_count", 1),
		ir.Ints("pool_int64s", 2, 1, 2, 1, 1), ir.Ints("ngram_counts", 0, 1), ir.Ints("ngram_indexes", 0, 1, 2),
	).gives(reals(2, 2, 0)))
}
