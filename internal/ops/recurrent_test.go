package ops

import (
	"testing"

	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/tensor"
)

func activationNames(names ...string) ir.Attr { return ir.Attr{Name: "activations", Value: names} }

// With Relu or Affine for every gate, a cell of size 1 is plain arithmetic.
func TestRecurrentCells(t *testing.T) {
	one := func(values ...float32) *tensor.Tensor { return reals(values...).Reshaped(1, len(values), 1) }
	x, linear := reals(1, 2).Reshaped(2, 1, 1), activationNames("Affine", "Affine", "Affine")
	biases := reals(0, 0, 0, 0, 0, 4).Reshaped(1, 6)
	checkWorked(t,
		worked("RNN", x, one(1), one(10), activationNames("Relu")).gives(reals(1, 12).Reshaped(2, 1, 1, 1), one(12)),
		worked("RNN", x, one(1), one(10), activationNames("Relu"), ir.Float("clip", 5)).gives(nil, one(5)),
		worked("RNN", x, reals(1, 1).Reshaped(2, 1, 1), reals(10, 10).Reshaped(2, 1, 1), activationNames("Relu", "Relu"), ir.String("direction", "bidirectional")).
			gives(reals(1, 21, 12, 2).Reshaped(2, 2, 1, 1), reals(12, 21).Reshaped(2, 1, 1)),
		worked("RNN", x, one(1), one(10), nil, tensor.Vector[int32](1), activationNames("Relu"), ir.String("direction", "reverse")).
			gives(reals(1, 0).Reshaped(2, 1, 1, 1), one(1)),
		// The gates come in the order input, output, forget, candidate: memory is 3 x 5 + 1 x 4.
		worked("LSTM", one(1), one(1, 2, 3, 4), one(0, 0, 0, 0), nil, nil, nil, one(5), linear).gives(nil, one(38), one(19)),
		worked("LSTM", one(1), one(1, 2, 3, 4), one(0, 0, 0, 0), nil, nil, nil, one(5), reals(1, 1, 0).Reshaped(1, 3), linear).gives(nil, one(41*39), one(39)),
		// Update is 0.5 and reset 3, which scales the recurrent bias only with linear_before_reset.
		worked("GRU", one(1), one(0.5, 3, 1), one(0, 0, 1), biases, nil, one(2), linear).gives(nil, one(6.5)),
		worked("GRU", one(1), one(0.5, 3, 1), one(0, 0, 1), biases, nil, one(2), linear, ir.Int("linear_before_reset", 1)).gives(nil, one(10.5)),
		worked("GRU", one(1), one(1), one(1)).refused("shape [1 3 1] is wanted"),
		worked("RNN", x, one(1), one(1), activationNames("Gelu")).refused(`unsupported activation "Gelu"`),
	)
}

func TestBatchFirstLSTMIsTheTransposedOne(t *testing.T) {
	b := irtest.New(NewestOpset)
	x, w, r, state := b.Random(1, 4, 3, 5), b.Random(1, 2, 24, 5), b.Random(1, 2, 24, 6), b.Random(1, 2, 3, 6)
	permuted := func(x *tensor.Tensor, perm ...int) *tensor.Tensor {
		return worked("Transpose", x, ir.Ints("perm", perm...)).output(t, 0)
	}
	lengths, both := tensor.Vector[int32](4, 1, 2), ir.String("direction", "bidirectional")
	timeFirst := worked("LSTM", x, w, r, nil, lengths, state, both)
	checkWorked(t, worked("LSTM", permuted(x, 1, 0, 2), w, r, nil, lengths, permuted(state, 1, 0, 2), both, ir.Int("layout", 1)).
		gives(permuted(timeFirst.output(t, 0), 2, 0, 1, 3), permuted(timeFirst.output(t, 1), 1, 0, 2), permuted(timeFirst.output(t, 2), 1, 0, 2)))
}
