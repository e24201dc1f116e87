package onnxio

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// stored is a tensor with the rest of its TensorProto. A string tensor's Bytes are its encoded string_data fields.
type stored struct {
	name  string
	data  *tensor.Tensor
	extra []byte
}

func (s stored) extraWithName() []byte {
	var m message
	m.optionalText(tensorName, s.name)
	m.raw(s.extra)
	return m.data
}

// payload gathers the several places in which a TensorProto can keep its elements.
type payload struct {
	bytes    []byte
	ints     []int64
	strings  int
	external bool
	entries  map[string]string
}

// add aliases the first run of bytes; its capacity is clipped, so a second run copies both.
func (p *payload) add(b []byte) {
	if p.bytes == nil {
		p.bytes = slices.Clip(b)
		return
	}
	p.bytes = append(p.bytes, b...)
}

func readElem(f field) tensor.DType {
	elem := f.int()
	if elem < 0 || elem > math.MaxInt32 {
		f.reader.fail(errDamaged)
	}
	return tensor.DType(elem)
}

func (d *decoder) tensor(data []byte) stored {
	s := stored{data: &tensor.Tensor{}}
	p := payload{entries: map[string]string{}}
	var dims []int64
	for f := range d.fields(data) {
		switch f.num {
		case tensorDims:
			dims = f.appendInts(dims)
		case tensorType:
			s.data.Type = readElem(f)
		case tensorName:
			s.name = f.text()
		case tensorRaw:
			p.add(f.bytes())
		case tensorFloats:
			p.add(f.fixed(4))
		case tensorDoubles:
			p.add(f.fixed(8))
		case tensorInt32s, tensorInt64s, tensorUint64s:
			p.ints = f.appendInts(p.ints)
		case tensorStrings:
			p.add(f.whole)
			p.strings++
		case tensorExternal:
			e := readEntry(f)
			p.entries[e.Key] = e.Value
		case tensorLocation:
			p.external = f.int() == locationExternal
		default:
			f.keep(&s.extra)
		}
	}
	if err := d.fill(s.data, dims, p); err != nil {
		d.failf("tensor %q: %w", s.name, err)
	}
	return s
}

func (d *decoder) fill(t *tensor.Tensor, dims []int64, p payload) (err error) {
	if t.Shape, err = shapeOf(dims); err != nil {
		return err
	}
	switch {
	case t.Type == tensor.String:
		if t.Bytes = p.bytes; p.strings != t.Len() {
			return fmt.Errorf("its shape and data disagree: %s has %d strings", t, p.strings)
		}
		return nil
	case t.Type.Bits() == 0:
		return fmt.Errorf("its element type (%s) is not one that qtool knows", t.Type)
	case p.external:
		if p.bytes, err = d.external(p.entries, t.StoredSize()); err != nil {
			return err
		}
	case len(p.ints) > 0:
		p.bytes = narrow(p.ints, min(t.Type.Size(), 8))
	}
	if len(p.bytes) != t.StoredSize() {
		return fmt.Errorf("its shape and data disagree: %s needs %d bytes but has %d", t, t.StoredSize(), len(p.bytes))
	}
	t.Bytes = unpack(p.bytes, t.Type, t.Len())
	return nil
}

func shapeOf(dims []int64) ([]int, error) {
	if len(dims) > maxRank {
		return nil, fmt.Errorf("it has %d axes; the limit is %d", len(dims), maxRank)
	}
	var shape []int
	count := int64(1)
	for _, size := range dims {
		if size < 0 {
			return nil, fmt.Errorf("its shape %v has a negative size", dims)
		}
		if size > maxElements/count {
			return nil, fmt.Errorf("its shape %v exceeds the limit of %d elements", dims, maxElements)
		}
		shape, count = append(shape, int(size)), count*max(size, 1)
	}
	return shape, nil
}

// narrow keeps the low bytes of each integer.
func narrow(ints []int64, width int) []byte {
	out := make([]byte, 0, len(ints)*width+8)
	for _, v := range ints {
		out = binary.LittleEndian.AppendUint64(out, uint64(v))[:len(out)+width]
	}
	return slices.Clip(out)
}

// external returns the part of a side file that a tensor's external_data entries describe.
func (d *decoder) external(entries map[string]string, size int) ([]byte, error) {
	if d.sideFile == nil {
		return nil, errors.New("its data is in an external file, which only a model on disk can have")
	}
	span := [2]int{0, size}
	for i, key := range []string{"offset", "length"} {
		if text, ok := entries[key]; ok {
			n, err := strconv.Atoi(text)
			if err != nil || n < 0 {
				return nil, fmt.Errorf("its external data has the %s %q", key, text)
			}
			span[i] = n
		}
	}
	data, err := d.sideFile(entries["location"])
	if err != nil {
		return nil, err
	}
	offset, length := span[0], span[1]
	if length > len(data)-offset {
		return nil, fmt.Errorf("the external data file %q is truncated: it has %d bytes, and the tensor needs %d from offset %d",
			entries["location"], len(data), length, offset)
	}
	return slices.Clip(data[offset : offset+length]), nil
}

func (d *decoder) sparse(sparse field) (name string, s *ir.Sparse) {
	s = &ir.Sparse{Dense: &tensor.Tensor{}}
	var dims []int64
	for f := range sparse.fields() {
		switch f.num {
		case sparseValues:
			t := d.tensor(f.bytes())
			name, s.Values, s.ValuesExtra = t.name, t.data, t.extra
		case sparseIndices:
			t := d.tensor(f.bytes())
			s.Indices, s.IndicesExtra = t.data, t.extraWithName()
		case sparseDims:
			dims = f.appendInts(dims)
		}
	}
	if d.err == nil {
		if err := d.expand(s, dims); err != nil {
			d.failf("sparse tensor %q: %w", name, err)
		}
	}
	return name, s
}

// expand fills in s.Dense. Indices are flat, or one row of coordinates an element.
func (d *decoder) expand(s *ir.Sparse, dims []int64) error {
	shape, err := shapeOf(dims)
	if err != nil {
		return err
	}
	if s.Values == nil || s.Values.Type == tensor.String || s.Indices == nil || !s.Indices.Type.IsInteger() {
		return errors.New("it lacks numeric values or integer indices")
	}
	width, indices, axes := s.Values.Type.Size(), s.Indices.Ints(), shape
	if d.expanded += tensor.Count(shape) * width; d.expanded > maxExpanded {
		return fmt.Errorf("sparse tensors may hold at most %d bytes once dense", maxExpanded)
	}
	if s.Indices.Rank() == 1 {
		axes = []int{tensor.Count(shape)}
	}
	if len(indices) != s.Values.Len()*len(axes) {
		return errors.New("its values and indices disagree in number")
	}
	s.Dense = tensor.New(s.Values.Type, shape...)
	for i := range s.Values.Len() {
		at := 0
		for axis, size := range axes {
			index := indices[i*len(axes)+axis]
			if index < 0 || index >= size {
				return fmt.Errorf("the index %d lies outside its shape %v", index, shape)
			}
			at = at*size + index
		}
		copy(s.Dense.Bytes[at*width:], s.Values.Bytes[i*width:][:width])
	}
	return nil
}
