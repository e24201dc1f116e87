package dataset

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"qtool/internal/ir"
	"qtool/internal/onnxio"
	"qtool/internal/tensor"
)

// testSets returns the folders of ONNX's test layout that hold the files: dir itself, or those named test_data_set_K.
func testSets(dir string, files []string) []string {
	var sets []string
	for _, file := range files {
		parent := filepath.Dir(file)
		if file == filepath.Join(dir, "input_0.pb") {
			return []string{dir}
		}
		if extension(file) == ".pb" && strings.HasPrefix(filepath.Base(parent), "test_data_set_") {
			sets = append(sets, parent)
		}
	}
	return slices.Compact(sets)
}

// openTestSets reads input_J.pb in each folder as the model's input J, unless the files name the inputs in another order.
func openTestSets(sets []string, inputs []*ir.Value) *source {
	wanted := slices.Sorted(slices.Values(inputNames(inputs)))
	read := func(sample int, b *buffers) ([]*tensor.Tensor, error) {
		names, values := make([]string, len(inputs)), make([]*tensor.Tensor, len(inputs))
		for j, input := range inputs {
			var err error
			if names[j], values[j], err = onnxio.ReadValue(filepath.Join(sets[sample], fmt.Sprintf("input_%d.pb", j)), input.Type); err != nil {
				return nil, fmt.Errorf("input %q: %w", input.Name, err)
			}
		}
		named := slices.Equal(slices.Sorted(slices.Values(names)), wanted)
		return readEach(inputs, b, func(j int) (*tensor.Tensor, error) {
			if named {
				j = slices.Index(names, inputs[j].Name)
			}
			return values[j], nil
		})
	}
	return &source{rows: len(sets), batch: 1, files: sets, read: read}
}
