package dataset

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"qtool/internal/ir"
	"qtool/internal/tensor"
	"qtool/internal/text"
)

// constants supplies the inputs that the data lacks.
type constants struct {
	inputs []*ir.Value
	// values is nil for an input that the data feeds. A scalar fills its input's shape.
	values []*tensor.Tensor
	// others lists the inputs that the data feeds.
	others []*ir.Value
}

func parseConstants(inputs []*ir.Value, given map[string]string) (*constants, error) {
	c := &constants{inputs: inputs, values: make([]*tensor.Tensor, len(inputs))}
	names := inputNames(inputs)
	for _, name := range slices.Sorted(maps.Keys(given)) {
		i := slices.Index(names, name)
		if i < 0 {
			return nil, fmt.Errorf("--const: the model has no input %q%s", name, text.Suggest(name, names))
		}
		var err error
		if c.values[i], err = parseConstant(given[name], inputs[i]); err != nil {
			return nil, fmt.Errorf("--const %s=%s: %w", name, given[name], err)
		}
	}
	for i, input := range inputs {
		if c.values[i] == nil {
			c.others = append(c.others, input)
		}
	}
	return c, nil
}

func parseConstant(value string, input *ir.Value) (*tensor.Tensor, error) {
	if isArchive(value) {
		t, err := readLoneArray(value)
		if err != nil {
			return nil, err
		}
		return conform(t, input, new(buffers))
	}
	switch elem := input.Type.Elem; {
	case !tensor.Castable(elem):
	case elem == tensor.Bool:
		if v, err := strconv.ParseBool(value); err == nil {
			return tensor.Scalar(v), nil
		}
	case elem.IsFloat():
		if v, err := strconv.ParseFloat(value, 64); err == nil {
			return tensor.Cast(tensor.Scalar(v), elem), nil
		}
	default:
		if v, err := strconv.ParseInt(value, 10, 64); err == nil {
			return tensor.Cast(tensor.Scalar(v), elem), checkRange(tensor.Scalar(v), input)
		}
	}
	return nil, fmt.Errorf("want one %s value, or an .npy file", input.Type.Elem)
}

// wrap makes a source of c.others into a source of all the inputs.
func (c *constants) wrap(s *source) {
	if len(c.others) == len(c.inputs) {
		return
	}
	read := s.read
	s.read = func(sample int, b *buffers) ([]*tensor.Tensor, error) {
		others, err := read(sample, b)
		if err != nil {
			return nil, err
		}
		feed, next := slices.Clone(c.values), 0
		for i, value := range c.values {
			if value == nil {
				feed[i], next = others[next], next+1
			} else if value.Rank() == 0 {
				if feed[i], err = filled(value, c.shape(c.inputs[i], others), b); err != nil {
					return nil, fmt.Errorf("input %q: %w", c.inputs[i].Name, err)
				}
			}
		}
		return feed, nil
	}
}

// shape gives each free axis of an input the size that its symbol has in the data, or else 1.
func (c *constants) shape(input *ir.Value, others []*tensor.Tensor) []int {
	shape := make([]int, len(input.Type.Shape))
	for axis, d := range input.Type.Shape {
		if shape[axis] = d.Size; d.Size >= 0 {
			continue
		}
		shape[axis] = 1
		for i, other := range c.others {
			k := slices.IndexFunc(other.Type.Shape, func(e ir.Dim) bool { return e.Symbol == d.Symbol })
			if k >= 0 && d.Symbol != "" {
				shape[axis] = others[i].Shape[k]
			}
		}
	}
	return shape
}

func filled(scalar *tensor.Tensor, shape []int, b *buffers) (*tensor.Tensor, error) {
	if _, err := byteSize(shape, scalar.Type.Size(), maxSampleBytes); err != nil {
		return nil, err
	}
	t := b.tensor(scalar.Type, shape...)
	for element := range slices.Chunk(t.Bytes, len(scalar.Bytes)) {
		copy(element, scalar.Bytes)
	}
	return t, nil
}
