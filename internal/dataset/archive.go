package dataset

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"qtool/internal/ir"
	"qtool/internal/tensor"
	"qtool/internal/text"
)

// archive is a file of named arrays. An array's header is read only when the array is wanted.
type archive struct {
	names   []string
	openers []func() (*array, error)
	ordered bool
	file    *os.File
}

var archiveFormats = map[string]func(io.ReaderAt, int64) (*archive, error){
	".npy": listNPY, ".npz": listNPZ, ".safetensors": listSafetensors,
}

func extension(path string) string { return strings.ToLower(filepath.Ext(path)) }

func isArchive(path string) bool { return archiveFormats[extension(path)] != nil }

func listNPY(r io.ReaderAt, size int64) (*archive, error) {
	result := new(archive)
	result.add("", func() (*array, error) { return openNPY(r, size) })
	return result, nil
}

func (a *archive) add(name string, open func() (*array, error)) {
	a.names, a.openers = append(a.names, name), append(a.openers, open)
}

// openArchive opens a path for which isArchive holds.
func openArchive(path string) (*archive, error) {
	f, size, err := openFile(path)
	if err != nil {
		return nil, err
	}
	a, err := archiveFormats[extension(path)](f, size)
	if err == nil && len(a.names) == 0 {
		err = errors.New("holds no array")
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	a.file = f
	return a, nil
}

// arraysFor returns the array of each input. A lone array feeds a lone input whatever its name.
func (a *archive) arraysFor(inputs []*ir.Value) ([]*array, error) {
	arrays := make([]*array, len(inputs))
	for i, input := range inputs {
		k := slices.Index(a.names, input.Name)
		if len(a.names) == 1 && len(inputs) == 1 {
			k = 0
		}
		if k < 0 {
			return nil, a.missing(input, inputs)
		}
		var err error
		if arrays[i], err = a.open(k); err != nil {
			return nil, err
		}
	}
	return arrays, nil
}

func (a *archive) open(k int) (*array, error) {
	result, err := a.openers[k]()
	if err != nil && a.names[k] != "" {
		err = fmt.Errorf("array %q: %w", a.names[k], err)
	}
	return result, err
}

func (a *archive) missing(input *ir.Value, inputs []*ir.Value) error {
	if a.names[0] == "" {
		return fmt.Errorf("holds one array, and the model has the inputs %s; use an .npz with those keys%s",
			text.Some(inputNames(inputs), 8), constantsHint(inputs))
	}
	return fmt.Errorf("no array for input %q (%s) among %s; %s",
		input.Name, describe(input.Type), text.Some(a.names, 8), remedy(input, "add one of that name"))
}

// readLoneArray loads the only array in a file.
func readLoneArray(path string) (_ *tensor.Tensor, err error) {
	a, err := openArchive(path)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, a.file.Close()) }()
	if len(a.names) > 1 {
		return nil, fmt.Errorf("holds the arrays %s where one is wanted", text.Some(a.names, 8))
	}
	lone, err := a.open(0)
	if err != nil {
		return nil, err
	}
	return lone.whole(new(buffers))
}
