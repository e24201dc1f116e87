package dataset

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// input declares a model input; a size of -1 is unknown.
func input(name string, elem tensor.DType, shape ...int) *ir.Value {
	return &ir.Value{Name: name, Type: ir.TypeOf(&tensor.Tensor{Type: elem, Shape: shape})}
}

func floatInput(shape ...int) []*ir.Value { return []*ir.Value{input("x", tensor.Float32, shape...)} }

// counting returns 0, 1, 2 and so on.
func counting(elem tensor.DType, shape ...int) *tensor.Tensor {
	values := make([]int64, tensor.Count(shape))
	for i := range values {
		values[i] = int64(i)
	}
	return tensor.Cast(tensor.Of(values, shape...), elem)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func npy(t *tensor.Tensor) []byte { return append(must(npyHeader(t.Type, t.Shape)), t.Bytes...) }

func rawNPY(version byte, descr, fortran, shape string, data []byte) []byte {
	header := fmt.Sprintf("{'descr': %s, 'fortran_order': %s, 'shape': %s, }\n", descr, fortran, shape)
	length := binary.LittleEndian.AppendUint32(nil, uint32(len(header)))
	if version == 1 {
		length = length[:2]
	}
	return slices.Concat([]byte(npyMagic), []byte{version, 0}, length, []byte(header), data)
}

type files = map[string][]byte

func npz(method uint16, arrays files) []byte {
	var file bytes.Buffer
	z := zip.NewWriter(&file)
	for _, name := range slices.Sorted(maps.Keys(arrays)) {
		must(must(z.CreateHeader(&zip.FileHeader{Name: name + ".npy", Method: method})).Write(arrays[name]))
	}
	must(0, z.Close())
	return file.Bytes()
}

func safetensors(header string, data []byte) []byte {
	return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), []byte(header), data)
}

func saveFolder(t testing.TB, content files) string {
	dir := t.TempDir()
	for name, data := range content {
		path := filepath.Join(dir, name)
		must(0, os.MkdirAll(filepath.Dir(path), 0o700))
		must(0, os.WriteFile(path, data, 0o600))
	}
	return dir
}

func save(t testing.TB, name string, data []byte) string {
	return filepath.Join(saveFolder(t, files{name: data}), name)
}

func open(t *testing.T, path string, inputs []*ir.Value, opts Options) *Set {
	t.Helper()
	s, err := Open(path, inputs, opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { must(0, s.Close()) })
	return s
}

// contents writes out every sample, with a bar between samples, or else the error that stopped it.
func contents(t testing.TB, path string, inputs []*ir.Value, opts Options) string {
	s, err := Open(path, inputs, opts)
	if err != nil {
		return "error: " + err.Error()
	}
	defer func() { must(0, s.Close()) }()
	samples := make([]string, s.Len())
	err = s.Each(t.Context(), 3, nil, func() func(int, []*tensor.Tensor) error {
		return func(i int, feed []*tensor.Tensor) error {
			var parts []string
			for _, x := range feed {
				parts = append(parts, fmt.Sprint(x, x.Floats()))
			}
			samples[i] = strings.Join(parts, ", ")
			return nil
		}
	})
	if err != nil {
		return "error: " + err.Error()
	}
	return strings.Join(samples, " | ")
}

func expect(t *testing.T, what, got, want string) {
	t.Helper()
	if part, isError := strings.CutPrefix(want, "error: "); isError && strings.HasPrefix(got, "error: ") && strings.Contains(got, part) {
		return
	}
	if got != want {
		t.Errorf("%s:\n got %s\nwant %s", what, got, want)
	}
}
