package dataset

import (
	"fmt"
	"slices"
	"strings"

	"qtool/internal/ir"
	"qtool/internal/tensor"
	"qtool/internal/tokenize"
)

// Role is what an input of a text model wants.
type Role int

// The roles.
const (
	UnknownRole Role = iota
	TokenIDs
	AttentionMask
	TypeIDs
	Positions
	Cache
	CacheSwitch
)

// roleWords are the words by which exporters name each input, the more specific first.
var roleWords = []struct {
	role  Role
	words []string
}{
	{CacheSwitch, []string{"use_cache"}},
	{Cache, []string{"past"}},
	{AttentionMask, []string{"attention_mask", "input_mask"}},
	{TypeIDs, []string{"token_type", "type_ids", "segment"}},
	{Positions, []string{"position"}},
	{TokenIDs, []string{"input_ids", "word_ids", "token_ids", "tokens"}},
}

// textInputs knows how to fill each input of a model from token ids.
type textInputs struct {
	inputs []*ir.Value
	roles  []Role
	// length is 0 when each sample is as long as its longest line.
	batch, length int
}

func newTextInputs(inputs []*ir.Value) (*textInputs, error) {
	t := &textInputs{inputs: inputs, roles: make([]Role, len(inputs)), batch: 1}
	for i, input := range inputs {
		t.roles[i] = RoleOf(input.Name)
	}
	if i := slices.Index(t.roles, UnknownRole); i >= 0 && !slices.Contains(t.roles, TokenIDs) && inputs[i].Type.Elem.IsInteger() {
		t.roles[i] = TokenIDs
	}
	ids := slices.Index(t.roles, TokenIDs)
	for i, input := range inputs {
		if ids < 0 || !t.roles[i].fits(input.Type) || t.roles[i] == TokenIDs && i != ids {
			return nil, fmt.Errorf("text cannot fill input %q (%s); %s", input.Name, describe(input.Type), remedy(input, "save whole feeds as .npz"))
		}
	}
	if t.length = fixedSize(inputs[ids], 0); inputs[ids].Type.Rank() != 1 {
		t.batch, t.length = max(t.length, 1), fixedSize(inputs[ids], 1)
	}
	return t, nil
}

// RoleOf goes by the name of an input.
func RoleOf(name string) Role {
	for _, r := range roleWords {
		if slices.ContainsFunc(r.words, func(word string) bool { return strings.Contains(strings.ToLower(name), word) }) {
			return r.role
		}
	}
	return UnknownRole
}

func (r Role) fits(t ir.Type) bool {
	switch r {
	case UnknownRole:
		return false
	case Cache:
		return t.Elem.Size() > 0 && slices.ContainsFunc(t.Shape, func(d ir.Dim) bool { return d.Size <= 0 })
	case CacheSwitch:
		return t.Elem == tensor.Bool
	}
	return t.Rank() <= 2 && t.Rank() != 0 && (t.Elem.IsInteger() || r == AttentionMask && tensor.Castable(t.Elem))
}

// feed pads the rows on the right to length.
func (t *textInputs) feed(rows []tokenize.Encoding, length int, tokenizer *tokenize.Tokenizer, b *buffers) ([]*tensor.Tensor, error) {
	return readEach(t.inputs, b, func(i int) (*tensor.Tensor, error) {
		want, shape := t.inputs[i].Type, []int{len(rows), length}
		if t.roles[i] == Cache || t.roles[i] == CacheSwitch {
			return filled(tensor.New(want.Elem), t.roles[i].IdleShape(want, t.batch), b)
		}
		if want.Rank() == 1 {
			shape = shape[1:]
		}
		if _, err := byteSize(shape, tensor.Int64.Size(), maxSampleBytes); err != nil {
			return nil, err
		}
		out := b.tensor(tensor.Int64, shape...)
		values := tensor.Data[int64](out)
		for k := range values {
			values[k] = t.roles[i].value(rows[k/length], k%length, tokenizer)
		}
		if t.roles[i] == AttentionMask {
			return tensor.Cast(out, want.Elem), nil
		}
		return out, nil
	})
}

func (r Role) value(row tokenize.Encoding, position int, tokenizer *tokenize.Tokenizer) int64 {
	switch padding := position >= len(row.IDs); {
	case r == Positions && padding && tokenizer.FirstPosition > 0:
		return int64(tokenizer.FirstPosition - 1)
	case r == Positions:
		return int64(tokenizer.FirstPosition + position)
	case padding && r == TokenIDs:
		return int64(tokenizer.PadID)
	case padding:
		return 0
	case r == TokenIDs:
		return int64(row.IDs[position])
	case r == TypeIDs:
		return int64(row.Types[position])
	}
	return 1
}

// IdleShape gives the free axes of an input the batch's size, but for the last of a cache, its length, which is 0.
func (r Role) IdleShape(want ir.Type, batch int) []int {
	shape, last := make([]int, len(want.Shape)), 0
	for axis, d := range want.Shape {
		if shape[axis] = d.Size; d.Size < 0 {
			shape[axis] = batch
		}
		if d.Size <= 0 {
			last = axis
		}
	}
	if r == Cache {
		shape[last] = 0
	}
	return shape
}
