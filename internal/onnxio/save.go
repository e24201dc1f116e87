package onnxio

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strconv"

	"qtool/internal/atomicfile"
	"qtool/internal/ir"
	"qtool/internal/tensor"
)

const (
	maxMessage  = math.MaxInt32 - 1<<10 // protobuf readers stop at 2 GiB
	minExternal = 1 << 10               // smaller tensors stay inside, where shape inference can see them
	// Large tensors start on a boundary that every system can map.
	minAligned, alignment = 1 << 20, 1 << 16
	smallAlignment        = 64
)

// SaveOptions says how to store a model.
type SaveOptions struct {
	// External asks for a data file beside the model even when it would fit in one.
	External bool
	// DataName, if set, names that file in place of the model's name with ".data" added.
	DataName string
	// Protect lists the files that must not be overwritten.
	Protect []string
}

// Save writes m to path, with its tensors in path + ".data" when asked or when they exceed 2 GiB, and returns
// the number of bytes written. Whenever it is interrupted, path holds either the earlier model or the new one.
func Save(m *ir.Model, path string, opts SaveOptions) (int64, error) {
	if atomicfile.IsOneOf(path, opts.Protect) {
		return 0, fmt.Errorf("cannot write %s: it is one of the inputs", path)
	}
	if !opts.External {
		whole, err := encode(m, nil)
		if err != nil {
			return 0, err
		}
		if whole.size() <= maxMessage {
			return int64(whole.size()), atomicfile.Write(path, whole.write)
		}
	}
	// A reader looks for the data beside the name that it is given, and there would be two such places or none.
	if atomicfile.IsStream(path) || filepath.Dir(atomicfile.Target(path)) != filepath.Dir(atomicfile.Target(atomicfile.TempName(path))) {
		return 0, fmt.Errorf("cannot write %s: a model with external data cannot go to a stream, or through a link to another folder", path)
	}
	sidePath := path + ".data"
	if opts.DataName != "" {
		sidePath = filepath.Join(filepath.Dir(path), opts.DataName)
	}
	for i := 1; atomicfile.IsOneOf(sidePath, opts.Protect); i++ {
		sidePath = path + "." + strconv.Itoa(i) + ".data"
	}
	return savePair(m, path, sidePath, atomicfile.Commit)
}

// sideData lays out an external data file.
type sideData struct {
	location string
	content  message
}

func (s *sideData) add(t *tensor.Tensor) []ir.Entry {
	boundary := smallAlignment
	if t.StoredSize() >= minAligned {
		boundary = alignment
	}
	s.content.raw(make([]byte, -s.content.size()&(boundary-1)))
	offset := s.content.size()
	s.content.elements(t)
	return []ir.Entry{
		{Key: "location", Value: s.location},
		{Key: "offset", Value: strconv.Itoa(offset)},
		{Key: "length", Value: strconv.Itoa(t.StoredSize())},
	}
}

func encodePair(m *ir.Model, sidePath string) (model, data message, err error) {
	side := &sideData{location: filepath.Base(sidePath)}
	if model, err = encode(m, side); err == nil && model.size() > maxMessage {
		err = errors.New("the model exceeds 2 GiB even without its large tensors")
	}
	return model, side.content, err
}

// savePair writes a model and its data file. No two files can be replaced in one step, so over an earlier pair
// it first commits a model that reads the new data under a temporary name, and only then replaces the data file.
func savePair(m *ir.Model, path, sidePath string, commit func(temp, path string) error) (int64, error) {
	model, data, err := encodePair(m, sidePath)
	if err != nil {
		return 0, err
	}
	if data.size() == 0 {
		return int64(model.size()), atomicfile.Write(path, model.write)
	}
	size := int64(model.size() + data.size())
	newData, err := atomicfile.Stage(sidePath, data.write)
	if err != nil {
		return 0, err
	}
	newModel, err := atomicfile.Stage(path, model.write)
	if err != nil {
		return 0, errors.Join(err, os.Remove(newData))
	}
	bridgeData := ""
	if _, missing := os.Lstat(sidePath); !errors.Is(missing, fs.ErrNotExist) {
		bridgeData, err = bridge(m, path, newData, data.write, commit)
	}
	if err == nil {
		err = commit(newData, sidePath)
	}
	if err == nil {
		err = commit(newModel, path)
	}
	if err != nil {
		_, _ = os.Remove(newData), os.Remove(newModel) // either may be gone already
		return 0, err
	}
	if bridgeData != "" {
		return size, os.Remove(bridgeData)
	}
	return size, nil
}

// bridge replaces the model at path with one that reads a second name for newData, and returns that name.
func bridge(m *ir.Model, path, newData string, writeData func(io.Writer) error, commit func(temp, path string) error) (string, error) {
	second := atomicfile.TempName(path)
	err := os.Link(newData, second)
	if err != nil { // the file system has no hard links
		if second, err = atomicfile.Stage(path, writeData); err != nil {
			return "", err
		}
	}
	var temp string
	model, _, err := encodePair(m, second)
	if err == nil {
		temp, err = atomicfile.Stage(path, model.write)
	}
	if err == nil {
		err = commit(temp, path)
	}
	if err != nil {
		return "", errors.Join(err, os.Remove(second))
	}
	return second, nil
}
