package dataset

import (
	"errors"
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/tensor"
	"qtool/internal/text"
)

// cut says how one array of a stack is divided among samples.
type cut struct {
	*array
	input *ir.Value
	// step is the number of rows that one sample takes; 0 for a scalar that every sample shares.
	step  int
	piece []int
}

// openStack opens one file that holds all the samples.
func openStack(path string, inputs []*ir.Value) (*source, error) {
	a, err := openArchive(path)
	if err != nil {
		return nil, err
	}
	s, err := newStack(a, inputs)
	if err != nil {
		return nil, errors.Join(err, a.file.Close())
	}
	s.close = a.file.Close
	return s, nil
}

func newStack(a *archive, inputs []*ir.Value) (*source, error) {
	arrays, err := a.arraysFor(inputs)
	if err != nil {
		return nil, err
	}
	s := &source{rows: 1, batch: 1, ordered: a.ordered}
	cuts := make([]cut, len(inputs))
	var lead *cut
	for i := range cuts {
		c := &cuts[i]
		if *c, err = newCut(arrays[i], inputs[i], batchSize(i, arrays, inputs)); err != nil {
			return nil, err
		}
		s.ordered = s.ordered || c.fortran
		switch {
		case c.step == 0:
		case lead == nil:
			lead, s.rows, s.batch = c, c.shape[0], c.step
		case c.shape[0]/c.step != s.samples():
			return nil, fmt.Errorf("%s%v is %s for input %q (%s), but %s%v is %d for input %q (%s)",
				lead.elem, lead.shape, text.Count(s.samples(), "sample"), lead.input.Name, describe(lead.input.Type),
				c.elem, c.shape, c.shape[0]/c.step, c.input.Name, describe(c.input.Type))
		}
	}
	s.read = func(sample int, b *buffers) ([]*tensor.Tensor, error) {
		return readEach(inputs, b, func(i int) (*tensor.Tensor, error) {
			return cuts[i].read(sample*cuts[i].step, cuts[i].piece, b)
		})
	}
	return s, nil
}

// batchSize returns the size that input i fixes for its first axis, or else that another input with as many rows does.
func batchSize(i int, arrays []*array, inputs []*ir.Value) int {
	if size := fixedSize(inputs[i], 0); size > 0 || len(arrays[i].shape) == 0 {
		return size
	}
	for k, other := range arrays {
		if size := fixedSize(inputs[k], 0); size > 0 && len(other.shape) == inputs[k].Type.Rank() && other.shape[0] == arrays[i].shape[0] {
			return size
		}
	}
	return 1
}

func newCut(a *array, input *ir.Value, batch int) (cut, error) {
	c := cut{array: a, input: input}
	switch {
	case len(a.shape) == 0:
	case len(a.shape) == input.Type.Rank()+1:
		c.step, c.piece = 1, a.shape[1:]
	default:
		c.step, c.piece = batch, slices.Concat([]int{batch}, a.shape[1:])
	}
	if !shapeFits(c.piece, input.Type) || c.step > 0 && a.shape[0] < c.step {
		return c, mismatch(input, a.elem, a.shape, ", with any number of batches joined on axis 0 or stacked on a new one")
	}
	if tensor.Count(c.piece) == 0 && a.shape[0] > maxEmptySamples {
		return c, fmt.Errorf("%s%v is over the limit of %d samples without elements", a.elem, a.shape, maxEmptySamples)
	}
	if _, err := byteSize(c.piece, a.elem.Size(), maxSampleBytes); err != nil {
		return c, fmt.Errorf("one sample of %w", err)
	}
	return c, checkKind(input, a.elem, a.shape)
}

// readEach builds a feed from one tensor an input.
func readEach(inputs []*ir.Value, b *buffers, read func(i int) (*tensor.Tensor, error)) ([]*tensor.Tensor, error) {
	feed := make([]*tensor.Tensor, len(inputs))
	for i, input := range inputs {
		t, err := read(i)
		if err != nil {
			return nil, err
		}
		if feed[i], err = conform(t, input, b); err != nil {
			return nil, err
		}
	}
	return feed, nil
}
