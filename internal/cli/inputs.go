package cli

import (
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/text"
)

// fixingFlags fix what a target needs to know of the inputs when it loads a model.
type fixingFlags struct{ shapes, frozen []string }

func (f *fixingFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.shapes, "shape", nil, "fix the shape of an input, as `NAME=1,3,224,224` (repeatable)")
	cmd.Flags().StringArrayVar(&f.frozen, "freeze", nil, "build `NAME=VALUE` into the model, which then ignores that input (repeatable)")
}

func (f *fixingFlags) apply(m *ir.Model) error {
	if err := fixShapes(m, f.shapes); err != nil {
		return err
	}
	for _, spec := range f.frozen {
		if err := freeze(m, spec); err != nil {
			return err
		}
	}
	return nil
}

// freeze gives an input's readers a constant. The input stays, so that the same samples and callers suit both models.
func freeze(m *ir.Model, spec string) error {
	name, value, ok := strings.Cut(spec, "=")
	if !ok {
		return usageErrorf("--freeze %q is not an input's name and a value, as in rate=16000", spec)
	}
	input, err := inputNamed(m, "--freeze", name)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(input.Type.Shape, func(d ir.Dim) bool { return d.Size < 0 }) {
		return usageErrorf("--freeze %s: the input has a free axis; fix it with --shape", spec)
	}
	t, err := dataset.Constant(value, input)
	if err != nil {
		return usageErrorf("--freeze %s: %w", spec, err)
	}
	input.ReplaceUses(m.Graph.AddInitializer(ir.NewNames(m).Value(name+"_frozen"), t))
	return nil
}

// fixShapes applies --shape. A named size that it fixes is fixed wherever the model has that name.
func fixShapes(m *ir.Model, specs []string) error {
	named := map[string]int{}
	for _, spec := range specs {
		input, sizes, err := parseShape(m, spec)
		if err != nil {
			return err
		}
		if input.Type.Shape == nil {
			input.Type.Shape = slices.Repeat([]ir.Dim{{Size: -1}}, len(sizes))
		}
		if len(input.Type.Shape) != len(sizes) {
			return usageErrorf("--shape %s: the input has %d axes", spec, len(input.Type.Shape))
		}
		for axis, size := range sizes {
			d := &input.Type.Shape[axis]
			if earlier, ok := named[d.Symbol]; ok && earlier != size {
				return usageErrorf("--shape %s: the size %q is already %d", spec, d.Symbol, earlier)
			}
			if d.Size > 0 && d.Size != size {
				return usageErrorf("--shape %s: the model fixes axis %d at %d", spec, axis, d.Size)
			}
			// Some exporters write a question mark for every unknown size.
			if d.Symbol != "" && d.Symbol != "?" {
				named[d.Symbol] = size
			}
			*d = ir.Dim{Size: size}
		}
	}
	for _, v := range m.ValuesByName() {
		for axis, d := range v.Type.Shape {
			if size, ok := named[d.Symbol]; ok {
				v.Type.Shape[axis] = ir.Dim{Size: size}
			}
		}
	}
	return nil
}

func parseShape(m *ir.Model, spec string) (input *ir.Value, sizes []int, err error) {
	at := strings.LastIndex(spec, "=")
	for field := range strings.SplitSeq(spec[at+1:], ",") {
		size, err := strconv.Atoi(field)
		if at < 0 || err != nil || size < 1 {
			return nil, nil, usageErrorf("--shape %q is not an input's name and positive sizes, as in image=1,3,224,224", spec)
		}
		sizes = append(sizes, size)
	}
	input, err = inputNamed(m, "--shape", spec[:at])
	return input, sizes, err
}

func inputNamed(m *ir.Model, flag, name string) (*ir.Value, error) {
	var names []string
	for _, v := range m.Graph.Feeds() {
		if v.Name == name {
			return v, nil
		}
		names = append(names, v.Name)
	}
	return nil, usageErrorf("%s: the model has no input %q%s", flag, name, text.Suggest(name, names))
}
