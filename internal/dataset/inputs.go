package dataset

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

func inputNames(inputs []*ir.Value) []string {
	names := make([]string, len(inputs))
	for i, input := range inputs {
		names[i] = input.Name
	}
	return names
}

// describe writes a type in the form of tensor.Tensor's String.
func describe(t ir.Type) string {
	if t.Shape == nil {
		return t.Elem.String() + " of any shape"
	}
	sizes := make([]string, t.Rank())
	for i, d := range t.Shape {
		switch {
		case d.Size >= 0:
			sizes[i] = strconv.Itoa(d.Size)
		case d.Symbol != "":
			sizes[i] = d.Symbol
		default:
			sizes[i] = "?"
		}
	}
	return fmt.Sprintf("%s[%s]", t.Elem, strings.Join(sizes, " "))
}

// fixedSize returns the size that an input states for an axis, or 0.
func fixedSize(input *ir.Value, axis int) int {
	if axis >= input.Type.Rank() {
		return 0
	}
	return max(input.Type.Shape[axis].Size, 0)
}

func shapeFits(shape []int, want ir.Type) bool {
	if want.Shape != nil && len(shape) != want.Rank() {
		return false
	}
	for i, d := range want.Shape {
		if d.Size >= 0 && d.Size != shape[i] {
			return false
		}
	}
	return true
}

func mismatch(input *ir.Value, elem tensor.DType, shape []int, advice string) error {
	return fmt.Errorf("found %s%v, and input %q wants %s%s", elem, shape, input.Name, describe(input.Type), advice)
}

// checkKind refuses a cast that would change what the values mean, such as from pixels to normalised floats.
func checkKind(input *ir.Value, elem tensor.DType, shape []int) error {
	want := input.Type.Elem
	sameKind := elem.IsFloat() && want.IsFloat() || elem.IsInteger() && want.IsInteger()
	if elem == want || want == tensor.Undefined || sameKind && tensor.Castable(elem) && tensor.Castable(want) {
		return nil
	}
	return mismatch(input, elem, shape, "; only floats are cast to floats, and integers to integers")
}

// conform checks t against an input and casts it to the input's type.
func conform(t *tensor.Tensor, input *ir.Value, b *buffers) (*tensor.Tensor, error) {
	want := input.Type
	if want.Opaque != nil {
		return t, nil
	}
	if !shapeFits(t.Shape, want) {
		return nil, mismatch(input, t.Type, t.Shape, "")
	}
	if err := checkKind(input, t.Type, t.Shape); err != nil {
		return nil, err
	}
	if t.Type == want.Elem || want.Elem == tensor.Undefined {
		return t, nil
	}
	if t.Type.IsInteger() {
		if err := checkRange(t, input); err != nil {
			return nil, err
		}
	}
	cast := b.tensor(want.Elem, t.Shape...)
	tensor.CastInto(cast, t)
	return cast, nil
}

// checkRange refuses integers that an input's type cannot hold.
func checkRange(t *tensor.Tensor, input *ir.Value) error {
	lo, hi := int64(0), int64(math.MaxInt64)
	if input.Type.Elem != tensor.Uint64 {
		lo, hi = input.Type.Elem.Limits()
	}
	for _, v := range t.Int64s() {
		var value any = v
		if t.Type == tensor.Uint64 && v < 0 {
			value = uint64(v)
		} else if lo <= v && v <= hi {
			continue
		}
		return fmt.Errorf("the value %d does not fit input %q, which is %s", value, input.Name, input.Type.Elem)
	}
	return nil
}
