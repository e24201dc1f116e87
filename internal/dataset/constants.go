package dataset

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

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

// carriesSignal reports whether an input holds what the model works on, and not a setting, a mask or a state to start
// from. It does if it holds tokens, or floats with a free length besides the batch. Ranges that were found with a
// constant there suit no real input, and no check on the same data can tell.
func carriesSignal(input *ir.Value) bool {
	if role := RoleOf(input.Name); role != UnknownRole {
		return role == TokenIDs
	}
	if strings.HasSuffix(input.Name, "state") && !IsEncoded(input) {
		return false
	}
	t := input.Type
	free := 0
	for _, d := range t.Shape {
		if d.Size < 0 {
			free++
		}
	}
	return t.Elem.IsFloat() && (free > 1 || free == 1 && t.Rank() == 1 || t.Rank() > 3 || IsEncoded(input))
}

// IsEncoded reports whether a decoder's input is named as coming from an encoder.
func IsEncoded(input *ir.Value) bool {
	return strings.HasPrefix(strings.ToLower(input.Name), "encoder")
}

// remedy adds to the advice on an input that the data lacks.
func remedy(input *ir.Value, advice string) string {
	switch {
	case IsEncoded(input):
		return "give the export's folder in place of the model, so that qtool runs the encoder, or " + advice
	case carriesSignal(input):
		return advice
	}
	return fmt.Sprintf("%s, or give --const %s=VALUE", advice, input.Name)
}

// constantsHint returns a clause on the inputs that a constant may feed, or "" if more than one carries the signal.
func constantsHint(inputs []*ir.Value) string {
	settings := slices.DeleteFunc(slices.Clone(inputs), carriesSignal)
	if len(inputs)-len(settings) > 1 {
		return ""
	}
	return ", or --const NAME=VALUE for settings and initial states"
}

func parseConstants(inputs []*ir.Value, given map[string]string, warn func(string)) (*constants, error) {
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
		if IsEncoded(inputs[i]) && carriesSignal(inputs[i]) {
			warn(fmt.Sprintf("--const %s: this input carries the signal, so a model that is calibrated on a constant may be ruined, and "+
				"no check on the same data would show it; %s", name, remedy(inputs[i], "save whole feeds as .npz")))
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

// Constant returns the value that --const would give an input whose free axes all have the size 1.
func Constant(value string, input *ir.Value) (*tensor.Tensor, error) {
	t, err := parseConstant(value, input)
	if err != nil || t.Rank() > 0 {
		return t, err
	}
	return filled(t, new(constants).shape(input, nil), new(buffers))
}
