package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"qtool/internal/atomicfile"
	"qtool/internal/ir"
	"qtool/internal/onnxio"
	"qtool/internal/tensor"
)

// folderStore writes ONNX's test layout into a hidden folder, and moves it into place at the end.
type folderStore struct {
	path, staging string
	outputs       []*ir.Value
}

func newFolderStore(path string, outputs []*ir.Value) (*folderStore, error) {
	s := &folderStore{path: path, staging: atomicfile.TempName(path), outputs: outputs}
	if info, err := os.Stat(path); err == nil && !info.IsDir() {
		return nil, fmt.Errorf("cannot write to %s: it is not a folder", path)
	} else if err == nil {
		s.staging = atomicfile.TempName(filepath.Join(path, "outputs"))
	}
	if err := os.Mkdir(s.staging, 0o777); err != nil {
		return nil, fmt.Errorf("cannot write to %s: %w", path, errors.Unwrap(err))
	}
	return s, nil
}

// layoutFiles lists the files of ONNX's test layout in dir, of the kind "input" or "output".
func layoutFiles(dir, kind string) []string {
	// Glob fails only on a malformed pattern.
	files, _ := fs.Glob(os.DirFS(dir), "test_data_set_[0-9]*/"+kind+"_[0-9]*.pb")
	return files
}

func (s *folderStore) Add(sample, index int, t *tensor.Tensor) error {
	var encoded bytes.Buffer
	v := s.outputs[index]
	if err := onnxio.WriteValue(&encoded, v.Name, t, v.Type); err != nil {
		return fmt.Errorf("output %q: %w", v.Name, err)
	}
	dir := filepath.Join(s.staging, fmt.Sprintf("test_data_set_%d", sample))
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, fmt.Sprintf("output_%d.pb", index)), encoded.Bytes(), 0o666)
}

// commit replaces the outputs of any earlier run, so that none is left to pass for this one's.
// Other files stay.
func (s *folderStore) commit() error {
	if _, err := os.Stat(s.path); errors.Is(err, fs.ErrNotExist) {
		return os.Rename(s.staging, s.path)
	}
	for _, file := range layoutFiles(s.path, "output") {
		if err := os.Remove(filepath.Join(s.path, file)); err != nil {
			return err
		}
		// This fails, as it should, while the folder holds anything else.
		_ = os.Remove(filepath.Join(s.path, filepath.Dir(file)))
	}
	for _, file := range layoutFiles(s.staging, "output") {
		if err := os.MkdirAll(filepath.Join(s.path, filepath.Dir(file)), 0o777); err != nil {
			return err
		}
		if err := os.Rename(filepath.Join(s.staging, file), filepath.Join(s.path, file)); err != nil {
			return err
		}
	}
	return nil
}

func (s *folderStore) Close() error { return os.RemoveAll(s.staging) }
