package dataset

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"qtool/internal/tensor"
)

// array is an array in a file, read a few rows at a time.
type array struct {
	elem      tensor.DType
	shape     []int
	bigEndian bool
	fortran   bool
	data      io.ReaderAt

	// The rows of a Fortran-order array are spread over the whole file, so they are gathered many at a time.
	mu                     sync.Mutex
	window                 []byte
	windowFirst, windowEnd int
}

// fortranWindow is the number of bytes gathered at a time. It is a variable for tests.
var fortranWindow = 32 << 20

// checkSize compares the size that the array's shape calls for with the bytes that its file has for it.
func (a *array) checkSize(stored int64) error {
	size, err := byteSize(a.shape, a.elem.Size(), maxArrayBytes)
	if err != nil {
		return err
	}
	if size > stored {
		return fmt.Errorf("truncated: %s%v needs %d bytes, and there are %d", a.elem, a.shape, size, stored)
	}
	return nil
}

func (a *array) whole(b *buffers) (*tensor.Tensor, error) { return a.read(0, a.shape, b) }

// read returns as many rows as fill shape, starting at first.
func (a *array) read(first int, shape []int, b *buffers) (*tensor.Tensor, error) {
	if _, err := byteSize(shape, a.elem.Size(), maxSampleBytes); err != nil {
		return nil, err
	}
	t := b.tensor(a.elem, shape...)
	if len(t.Bytes) == 0 {
		return t, nil
	}
	var err error
	if a.fortran && len(a.shape) > 1 {
		err = a.readFortran(t.Bytes, first)
	} else {
		err = readFull(a.data, t.Bytes, int64(first)*int64(a.rowBytes()))
	}
	if a.bigEndian {
		for element := range slices.Chunk(t.Bytes, a.elem.Size()) {
			slices.Reverse(element)
		}
	}
	if a.elem == tensor.Bool {
		for i, v := range t.Bytes {
			t.Bytes[i] = min(v, 1)
		}
	}
	return t, err
}

func (a *array) rowBytes() int {
	return tensor.Count(a.shape[min(1, len(a.shape)):]) * a.elem.Size()
}

func (a *array) readFortran(dst []byte, first int) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	rowBytes := a.rowBytes()
	count := len(dst) / rowBytes
	if first < a.windowFirst || first+count > a.windowEnd {
		if err := a.gather(first, min(max(count, fortranWindow/rowBytes), a.shape[0]-first)); err != nil {
			return err
		}
	}
	copy(dst, a.window[(first-a.windowFirst)*rowBytes:])
	return nil
}

// gather fills the window with count rows in row-major order, in one forward pass over the file.
func (a *array) gather(first, count int) error {
	size, rows, rowBytes := a.elem.Size(), a.shape[0], a.rowBytes()
	a.window = slices.Grow(a.window[:0], count*rowBytes)[:count*rowBytes]
	a.windowFirst, a.windowEnd = 0, 0
	// A column is one element of every row. Short columns are read many at a time.
	columns, perRead := rowBytes/size, max(1, 1<<16/(rows*size))
	chunk := make([]byte, ((perRead-1)*rows+count)*size)
	for column := 0; column < columns; column += perRead {
		n := min(perRead, columns-column)
		if err := readFull(a.data, chunk[:((n-1)*rows+count)*size], int64(column*rows+first)*int64(size)); err != nil {
			return err
		}
		for c := range n {
			to := rowMajorIndex(column+c, a.shape[1:]) * size
			for r := range count {
				copy(a.window[r*rowBytes+to:][:size], chunk[(c*rows+r)*size:])
			}
		}
	}
	a.windowFirst, a.windowEnd = first, first+count
	return nil
}

// rowMajorIndex converts a column-major index.
func rowMajorIndex(index int, shape []int) int {
	result := 0
	for _, d := range shape {
		result = result*d + index%d
		index /= d
	}
	return result
}

func readFull(r io.ReaderAt, dst []byte, offset int64) error {
	n, err := r.ReadAt(dst, offset)
	switch {
	case !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF):
		return err
	case n < len(dst):
		return errors.New("truncated: the data ends early")
	}
	return nil
}
