package dataset

import (
	"fmt"
	"slices"
	"strings"

	"qtool/internal/ir"
	"qtool/internal/tensor"
	"qtool/internal/tokenize"
)

// role is what an input of a text model wants.
type role int

const (
	unknownRole role = iota
	tokenIDs
	attentionMask
	typeIDs
	positions
	emptyCache
	cacheSwitch
)

// roleWords are the words by which exporters name each input, the more specific first.
var roleWords = []struct {
	role  role
	words []string
}{
	{cacheSwitch, []string{"use_cache"}},
	{emptyCache, []string{"past"}},
	{attentionMask, []string{"attention_mask", "input_mask"}},
	{typeIDs, []string{"token_type", "type_ids", "segment"}},
	{positions, []string{"position"}},
	{tokenIDs, []string{"input_ids", "word_ids", "token_ids", "tokens"}},
}

// textInputs knows how to fill each input of a model from token ids.
type textInputs struct {
	inputs []*ir.Value
	roles  []role
	// length is 0 when each sample is as long as its longest line.
	batch, length int
}

func newTextInputs(inputs []*ir.Value) (*textInputs, error) {
	t := &textInputs{inputs: inputs, roles: make([]role, len(inputs)), batch: 1}
	for i, input := range inputs {
		t.roles[i] = roleOf(input.Name)
	}
	if i := slices.Index(t.roles, unknownRole); i >= 0 && !slices.Contains(t.roles, tokenIDs) && inputs[i].Type.Elem.IsInteger() {
		t.roles[i] = tokenIDs
	}
	ids := slices.Index(t.roles, tokenIDs)
	for i, input := range inputs {
		if ids < 0 || !t.roles[i].fits(input.Type) || t.roles[i] == tokenIDs && i != ids {
			return nil, fmt.Errorf("text cannot fill input %q (%s); give --const %s=VALUE, or save whole feeds as .npz", input.Name, describe(input.Type), input.Name)
		}
	}
	if t.length = fixedSize(inputs[ids], 0); inputs[ids].Type.Rank() != 1 {
		t.batch, t.length = max(t.length, 1), fixedSize(inputs[ids], 1)
	}
	return t, nil
}

func roleOf(name string) role {
	for _, r := range roleWords {
		if slices.ContainsFunc(r.words, func(word string) bool { return strings.Contains(strings.ToLower(name), word) }) {
			return r.role
		}
	}
	return unknownRole
}

func (r role) fits(t ir.Type) bool {
	switch r {
	case unknownRole:
		return false
	case emptyCache:
		return t.Elem.Size() > 0 && slices.ContainsFunc(t.Shape, func(d ir.Dim) bool { return d.Size <= 0 })
	case cacheSwitch:
		return t.Elem == tensor.Bool
	}
	return t.Rank() <= 2 && t.Rank() != 0 && (t.Elem.IsInteger() || r == attentionMask && tensor.Castable(t.Elem))
}

// feed pads the rows on the right to length.
func (t *textInputs) feed(rows []tokenize.Encoding, length int, tokenizer *tokenize.Tokenizer, b *buffers) ([]*tensor.Tensor, error) {
	return readEach(t.inputs, b, func(i int) (*tensor.Tensor, error) {
		want, shape := t.inputs[i].Type, []int{len(rows), length}
		if t.roles[i] == emptyCache || t.roles[i] == cacheSwitch {
			return filled(tensor.New(want.Elem), t.idleShape(want, t.roles[i]), b)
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
		if t.roles[i] == attentionMask {
			return tensor.Cast(out, want.Elem), nil
		}
		return out, nil
	})
}

func (r role) value(row tokenize.Encoding, position int, tokenizer *tokenize.Tokenizer) int64 {
	switch padding := position >= len(row.IDs); {
	case r == positions && padding && tokenizer.FirstPosition > 0:
		return int64(tokenizer.FirstPosition - 1)
	case r == positions:
		return int64(tokenizer.FirstPosition + position)
	case padding && r == tokenIDs:
		return int64(tokenizer.PadID)
	case padding:
		return 0
	case r == tokenIDs:
		return int64(row.IDs[position])
	case r == typeIDs:
		return int64(row.Types[position])
	}
	return 1
}

// idleShape gives the free axes of an input the batch's size, but for the last of a cache, its length, which is 0.
func (t *textInputs) idleShape(want ir.Type, r role) []int {
	shape, last := make([]int, len(want.Shape)), 0
	for axis, d := range want.Shape {
		if shape[axis] = d.Size; d.Size < 0 {
			shape[axis] = t.batch
		}
		if d.Size <= 0 {
			last = axis
		}
	}
	if r == emptyCache {
		shape[last] = 0
	}
	return shape
}
