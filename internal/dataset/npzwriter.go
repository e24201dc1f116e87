package dataset

import (
	"archive/zip"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"

	"qtool/internal/tensor"
)

// NPZWriter joins tensors on axis 0 into the arrays of an .npz file. A zip file holds one array after another,
// while samples bring a piece of every array, so the pieces wait in a scratch file.
type NPZWriter struct {
	names []string

	mu      sync.Mutex
	arrays  []joined
	scratch *os.File
	size    int64
	// unlinked is set where the system lets an open file lose its name, so that not even a killed process leaves it.
	unlinked bool
}

type joined struct {
	elem   tensor.DType
	shape  []int
	pieces []piece
}

type piece struct {
	sample       int
	offset, size int64
}

// NewNPZWriter starts arrays with the given names. Its scratch file goes in dir, which should be the output's folder.
func NewNPZWriter(dir string, names []string) (*NPZWriter, error) {
	f, err := os.CreateTemp(dir, ".qtool-*.tmp")
	if err != nil {
		return nil, err
	}
	return &NPZWriter{names: names, arrays: make([]joined, len(names)), scratch: f, unlinked: os.Remove(f.Name()) == nil}, nil
}

// Add copies one sample's piece of the array at index. Samples may come in any order and from many goroutines.
// A scalar counts as one row.
func (w *NPZWriter) Add(sample, index int, t *tensor.Tensor) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	a, shape := &w.arrays[index], t.Shape
	if len(shape) == 0 {
		shape = []int{1}
	}
	if a.pieces == nil {
		if _, err := npyHeader(t.Type, shape); err != nil {
			return fmt.Errorf("%q cannot go in an .npz file: %w", w.names[index], err)
		}
		a.elem, a.shape = t.Type, slices.Concat([]int{0}, shape[1:])
	}
	if t.Type != a.elem || !slices.Equal(shape[1:], a.shape[1:]) {
		return fmt.Errorf("%q cannot be joined on axis 0 for an .npz file: it has rows of %s%v in one sample and %s%v in another",
			w.names[index], a.elem, a.shape[1:], t.Type, shape[1:])
	}
	if _, err := w.scratch.WriteAt(t.Bytes, w.size); err != nil {
		return fmt.Errorf("saving %q: %w", w.names[index], withoutPath(err))
	}
	a.shape[0] += shape[0]
	a.pieces = append(a.pieces, piece{sample, w.size, int64(len(t.Bytes))})
	w.size += int64(len(t.Bytes))
	return nil
}

// Write writes the .npz file, without the arrays that were never added to.
func (w *NPZWriter) Write(out io.Writer) error {
	z := zip.NewWriter(out)
	for i, a := range w.arrays {
		if a.pieces == nil || slices.Contains(w.names[:i], w.names[i]) {
			continue
		}
		if err := w.writeArray(z, w.names[i], a); err != nil {
			return err
		}
	}
	return z.Close()
}

func (w *NPZWriter) writeArray(z *zip.Writer, name string, a joined) error {
	header, err := npyHeader(a.elem, a.shape)
	if err != nil {
		return err
	}
	member, err := z.CreateHeader(&zip.FileHeader{Name: name + ".npy", Method: zip.Store})
	if err != nil {
		return err
	}
	if _, err := member.Write(header); err != nil {
		return err
	}
	slices.SortStableFunc(a.pieces, func(p, q piece) int { return cmp.Compare(p.sample, q.sample) })
	buffer := make([]byte, 1<<16)
	for _, p := range a.pieces {
		if _, err := io.CopyBuffer(member, io.NewSectionReader(w.scratch, p.offset, p.size), buffer); err != nil {
			return err
		}
	}
	return nil
}

// Close removes the scratch file.
func (w *NPZWriter) Close() error {
	err := w.scratch.Close()
	if !w.unlinked {
		err = errors.Join(err, os.Remove(w.scratch.Name()))
	}
	return err
}
