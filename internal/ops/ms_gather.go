package ops

import (
	"errors"
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

func init() { registerIn(ir.MicrosoftDomain, "GatherBlockQuantized", 1, buildGatherBlockQuantized) }

// blockTable is a tensor quantized in blocks along one axis.
type blockTable struct {
	codes, zeros *tensor.Tensor
	// shape is that of the values, which is wider than that of the codes when a byte holds several.
	shape                []int
	axis, block, perByte int
}

func buildGatherBlockQuantized(s *Spec) (Kernel, error) {
	gatherAxis, quantizeAxis := s.Int("gather_axis", 0), s.Int("quantize_axis", 1)
	block, bits := s.Int("block_size", 128), s.Int("bits", 4)
	if block < 1 || bits != 4 && bits != 8 {
		return nil, fmt.Errorf("unsupported block_size %d or bits %d", block, bits)
	}
	return func(c *Call) error {
		t := blockTable{codes: c.In[0], zeros: c.Input(3), shape: c.dims(c.In[0].Shape, 0), block: block, perByte: 1}
		axis, err := normAxis(gatherAxis, len(t.shape))
		if err != nil {
			return err
		}
		if t.axis, err = normAxis(quantizeAxis, len(t.shape)); err != nil {
			return err
		}
		if t.codes.Type == tensor.Uint8 {
			t.perByte = 8 / bits
			t.shape[t.axis] *= t.perByte
		}
		if err := t.check(c.In[2]); err != nil {
			return err
		}
		return t.gather(c, axis)
	}, nil
}

func (t blockTable) blocks() int { return (t.shape[t.axis] + t.block - 1) / t.block }

// zeroBytes is the length of the zero points along the quantized axis.
func (t blockTable) zeroBytes() int { return (t.blocks() + t.perByte - 1) / t.perByte }

func (t blockTable) check(scales *tensor.Tensor) error {
	if !slices.Contains([]tensor.DType{tensor.Uint8, tensor.Uint4, tensor.Int4}, t.codes.Type) {
		return unsupportedType(t.codes.Type)
	}
	if t.perByte > 1 && t.axis != len(t.shape)-1 {
		return errors.New("packed data must be quantized along its last axis")
	}
	want := slices.Clone(t.shape)
	if want[t.axis] = t.blocks(); !slices.Equal(scales.Shape, want) {
		return fmt.Errorf("the scales %s do not have shape %v", scales, want)
	}
	if want[t.axis] = t.zeroBytes(); t.zeros != nil && (t.zeros.Type != t.codes.Type || !slices.Equal(t.zeros.Shape, want)) {
		return fmt.Errorf("the zero points are %s, not %s%v", t.zeros, t.codes.Type, want)
	}
	return nil
}

// code returns integer i of the codes or the zero points.
func (t blockTable) code(from *tensor.Tensor, i int) int {
	switch {
	case t.perByte == 2:
		return int(from.Bytes[i/2] >> (i % 2 * 4) & 0xf)
	case from.Type == tensor.Int4:
		return int(int8(from.Bytes[i]))
	}
	return int(from.Bytes[i])
}

func (t blockTable) gather(c *Call, axis int) error {
	indices, scales := c.intsOf(c.In[1]), c.In[2]
	shape := slices.Concat(t.shape[:axis], c.In[1].Shape, t.shape[axis+1:])
	width, size, inner := tensor.Count(t.shape[axis+1:]), t.shape[t.axis], tensor.Count(t.shape[t.axis+1:])
	// The scales are picked before they are widened, because a table has many more than a call reads.
	values, picked := Scratch[float32](c, tensor.Count(shape)), c.scratchTensor(scales.Type, shape...)
	zero := 0
	if t.codes.Type == tensor.Uint8 {
		zero = 1 << (8/t.perByte - 1)
	}
	for i := range values {
		row := i / width
		index, err := wrapIndex(indices[row%len(indices)], t.shape[axis])
		if err != nil {
			return err
		}
		at := (row/len(indices)*t.shape[axis]+index)*width + i%width
		line, block := at/inner/size, at/inner%size/t.block
		if t.zeros != nil {
			zero = t.code(t.zeros, (line*t.zeroBytes()*t.perByte+block)*inner+at%inner)
		}
		values[i] = float32(t.code(t.codes, at) - zero)
		copyElements(picked, i, scales, (line*t.blocks()+block)*inner+at%inner, 1)
	}
	for i, scale := range valuesAs[float32](c, picked) {
		values[i] *= scale
	}
	storeOutput(c, 0, scales.Type, values, shape...)
	return nil
}
