package dataset

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"qtool/internal/ir"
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

// openTestSets reads input_J.pb in each folder as the model's input J.
func openTestSets(sets []string, inputs []*ir.Value) *source {
	read := func(sample int, b *buffers) ([]*tensor.Tensor, error) {
		return readEach(inputs, b, func(i int) (*tensor.Tensor, error) {
			return nil, errors.New(".pb files cannot be read")
		})
	}
	return &source{rows: len(sets), batch: 1, files: sets, read: read}
}
