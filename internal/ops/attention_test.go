package ops

import (
	"testing"

	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/tensor"
)

func TestAttentionIsSoftmaxOfScaledProducts(t *testing.T) {
	b := irtest.New(NewestOpset)
	q, k, v, mask := b.Random(1, 2, 3, 5, 4), b.Random(1, 2, 1, 7, 4), b.Random(1, 2, 1, 7, 6), b.Random(1, 5, 7)
	step := func(op string, args ...any) *tensor.Tensor { return worked(op, args...).output(t, 0) }
	scores := step("Mul", step("MatMul", q, step("Transpose", k, ir.Ints("perm", 0, 1, 3, 2))), reals(0.5))
	want := step("MatMul", step("Softmax", step("Add", scores, mask)), v)
	checkWorked(t, worked("Attention", q, k, v, mask).gives(want, k, v, scores))
}

// Queries of zero weigh the visible keys alike, so each result is the mean of the values that its query may see.
func TestAttentionMasks(t *testing.T) {
	flat := func(values ...float32) *tensor.Tensor { return reals(values...).Reshaped(1, len(values), 1) }
	head := func(values ...float32) *tensor.Tensor { return reals(values...).Reshaped(1, 1, len(values), 1) }
	q, v, past := flat(0, 0), flat(2, 4), head(9)
	one, int32s := ir.Int("num_heads", 1), tensor.Vector[int32]
	grouped := func(rest ...any) workedCase {
		return worked("ms.GroupQueryAttention", append([]any{q, v, v, past, past, int32s(2), int32s(3), one, ir.Int("kv_num_heads", 1)}, rest...)...)
	}
	projection := reals(0, 1, 1).Reshaped(1, 3)
	checkWorked(t,
		worked("Attention", head(0, 0), head(2, 4), head(2, 4), nil, past, past, ir.Int("is_causal", 1)).gives(head(5.5, 5), head(9, 2, 4)),
		worked("Attention", head(0, 0), head(2, 4), head(2, 4), tensor.Of([]bool{false, true, false, false}, 2, 2)).gives(head(4, 0)),
		worked("Attention", head(0), head(2, 4), head(2, 4), nil, nil, nil, wholes(1)).gives(head(2)),
		worked("Attention", head(0), head(2, 4), head(2)).refused("do not agree"),
		worked("Attention", head(0), head(2), head(2), counting(2, 1)).refused("does not suit scores"),
		worked("ms.MultiHeadAttention", q, v, v, reals(0, 0, 10), int32s(1), one).gives(flat(12, 12)),
		worked("ms.MultiHeadAttention", q, v, v, nil, nil, nil, past, past, one, ir.Int("unidirectional", 1)).gives(flat(5.5, 5)),
		worked("ms.MultiHeadAttention", q, one).refused("unsupported packed"),
		worked("ms.Attention", v, projection, reals(0, 0, 1), int32s(2, 1), one).gives(flat(5, 5)),
		worked("ms.Attention", v, projection, nil, nil, reals(7, 9).Reshaped(2, 1, 1, 1, 1), one).
			gives(flat(5, 5), reals(7, 2, 4, 9, 2, 4).Reshaped(2, 1, 1, 3, 1)),
		worked("ms.Attention", v, projection, one, ir.Int("do_rotary", 1)).refused("do_rotary"),
		grouped().gives(flat(5.5, 5), head(9, 2, 4), head(9, 2, 4)),
		grouped(ir.Int("local_window_size", 2)).gives(flat(5.5, 3)),
		grouped(ir.Int("smooth_softmax", 1)).gives(flat(11.0/3, 15.0/4)),
	)
}

func TestRotaryEmbeddings(t *testing.T) {
	// Position 1 turns each pair by a right angle.
	x, cos, sin := reals(1, 2, 3, 4).Reshaped(1, 1, 1, 4), reals(1, 1, 0, 0).Reshaped(2, 2), reals(0, 0, 1, 1).Reshaped(2, 2)
	checkWorked(t,
		worked("RotaryEmbedding", x, cos, sin, wholes(1)).gives(reals(-3, -4, 1, 2).Reshaped(1, 1, 1, 4)),
		worked("RotaryEmbedding", x, cos, sin, wholes(1), ir.Int("interleaved", 1)).gives(reals(-2, 1, -4, 3).Reshaped(1, 1, 1, 4)),
		worked("RotaryEmbedding", x, counting(1, 1, 1), reals(1).Reshaped(1, 1, 1), ir.Int("rotary_embedding_dim", 2)).
			gives(reals(-2, 1, 3, 4).Reshaped(1, 1, 1, 4)),
		worked("RotaryEmbedding", x, cos, sin, wholes(2)).refused("position 2"),
		worked("ms.RotaryEmbedding", counting(1, 2, 4), wholes(0), cos, sin).gives(reals(0, 1, 2, 3, -6, -7, 4, 5).Reshaped(1, 2, 4)),
	)
}
