package generate

import (
	"regexp"
	"slices"

	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// step is all that one run of a decoder sees. Nothing writes to its tensors.
type step struct {
	*prompt
	// tokens is the whole text so far, of which the cache covers the first done.
	tokens []int64
	done   int
	// cache is by cacheKey.
	cache map[string]*tensor.Tensor
}

// prompt is what stays the same from step to step.
type prompt struct {
	name string
	// given holds, by name, the inputs of decoders that come from the sample or from the encoder.
	given map[string]*tensor.Tensor
	// start holds the tokens of a decoder-only model's prompt.
	start []int64
}

var cachePrefix = regexp.MustCompile(`^(past|present)(_key_values?)?`)

// cacheKey is what the input of a cache and the output that renews it have in common.
func cacheKey(name string) string { return cachePrefix.ReplaceAllString(name, "") }

// feed returns the step as the inputs of a decoder.
func (s step) feed(p *part) []*tensor.Tensor {
	var feed []*tensor.Tensor
	for _, input := range p.inputs() {
		t := s.value(input)
		if want := input.Type.Elem; want != t.Type && want != tensor.Undefined {
			t = tensor.Cast(t, want)
		}
		feed = append(feed, t)
	}
	return feed
}

func (s step) value(input *ir.Value) *tensor.Tensor {
	role, fresh := dataset.RoleOf(input.Name), s.tokens[s.done:]
	switch {
	case role == dataset.Cache && s.done > 0:
		return s.cache[cacheKey(input.Name)]
	case s.given[input.Name] != nil:
		return s.given[input.Name]
	case role == dataset.Cache:
		return tensor.New(input.Type.Elem, role.IdleShape(input.Type, 1)...)
	case role == dataset.CacheSwitch:
		return tensor.Of([]bool{s.done > 0}, role.IdleShape(input.Type, 1)...)
	case role == dataset.AttentionMask:
		return row(input, ones(len(s.tokens)))
	case role == dataset.TypeIDs:
		return row(input, make([]int64, len(fresh)))
	case role == dataset.Positions:
		positions := make([]int64, len(fresh))
		for i := range positions {
			positions[i] = int64(s.done + i)
		}
		return row(input, positions)
	}
	return row(input, fresh)
}

func ones(n int) []int64 { return slices.Repeat([]int64{1}, n) }

// row gives values a batch axis, unless the input has none.
func row(input *ir.Value, values []int64) *tensor.Tensor {
	if input.Type.Rank() == 1 {
		return tensor.Vector(values...)
	}
	return tensor.Of(values, 1, len(values))
}
