package ops

import (
	"errors"
	"fmt"
	"slices"

	"qtool/internal/tensor"
)

// A sequence owns its items, which are never written to, so sequences share them freely. An optional that
// holds something is that thing itself.

// maxSequenceLength bounds the items of one sequence. Each insertion copies the list.
const maxSequenceLength = 100_000

func init() {
	register("SequenceEmpty", 11, func(s *Spec) (Kernel, error) {
		s.Ignore("dtype")
		return func(c *Call) error { return seqOutput(c, nil) }, nil
	})
	register("SequenceConstruct", 11, plainKernel(seqConstruct))
	register("SequenceInsert", 11, plainKernel(seqReader(seqInsert)))
	register("SequenceErase", 11, plainKernel(seqReader(seqErase)))
	register("SequenceAt", 11, plainKernel(seqReader(seqAt)))
	register("SequenceLength", 11, plainKernel(seqReader(seqLength)))
	register("SplitToSequence", 11, buildSplitToSequence)
	register("ConcatFromSequence", 11, buildConcatFromSequence)
	register("Optional", 15, buildOptional)
	register("OptionalHasElement", 15, plainKernel(runOptionalHasElement))
	register("OptionalGetElement", 15, plainKernel(runOptionalGetElement))
}

func seqCheckLength(n int) error {
	if n > maxSequenceLength {
		return fmt.Errorf("a sequence of %d items is beyond the limit of %d", n, maxSequenceLength)
	}
	return nil
}

func seqOutput(c *Call, items []*tensor.Tensor) error {
	bytes := 0
	for _, item := range items {
		bytes += len(item.Bytes)
	}
	CheckedBytes(1, bytes)
	c.Out[0] = &tensor.Tensor{Type: tensor.Sequence, Items: items}
	return seqCheckLength(len(items))
}

// seqReader makes a kernel of a function of the sequence in input 0.
func seqReader(run func(c *Call, items []*tensor.Tensor) error) Kernel {
	return func(c *Call) error {
		if c.In[0].Type != tensor.Sequence {
			return errors.New("the first input must be a sequence")
		}
		return run(c, c.In[0].Items)
	}
}

// seqPosition reads a position up to last in a sequence of n items. It is last when left out.
func seqPosition(c *Call, input, n, last int) (int, error) {
	position := int64(last)
	if given := c.Input(input); given != nil {
		var err error
		if position, err = scalarAs[int64](c, given); err != nil {
			return 0, err
		}
	}
	if position < int64(-n) || position > int64(last) || last < 0 {
		return 0, fmt.Errorf("position %d is out of range for a sequence of %d", position, n)
	}
	return clampIndex(int(position), n, 0, last), nil
}

func seqConstruct(c *Call) error {
	items := make([]*tensor.Tensor, len(c.In))
	for i, in := range c.In {
		items[i] = in.Clone()
	}
	return seqOutput(c, items)
}

func seqInsert(c *Call, items []*tensor.Tensor) error {
	at, err := seqPosition(c, 2, len(items), len(items))
	if err != nil {
		return err
	}
	if item := c.In[1]; item.Type.Size() == 0 || len(items) > 0 && item.Type != items[0].Type {
		return fmt.Errorf("the sequence cannot hold %s", item)
	}
	return seqOutput(c, slices.Concat(items[:at], []*tensor.Tensor{c.In[1].Clone()}, items[at:]))
}

func seqErase(c *Call, items []*tensor.Tensor) error {
	at, err := seqPosition(c, 1, len(items), len(items)-1)
	if err != nil {
		return err
	}
	return seqOutput(c, slices.Concat(items[:at], items[at+1:]))
}

func seqAt(c *Call, items []*tensor.Tensor) error {
	at, err := seqPosition(c, 1, len(items), len(items)-1)
	if err != nil {
		return err
	}
	copy(c.Output(0, items[at].Type, items[at].Shape...).Bytes, items[at].Bytes)
	return nil
}

func seqLength(c *Call, items []*tensor.Tensor) error {
	tensor.Data[int64](c.Output(0, tensor.Int64))[0] = int64(len(items))
	return nil
}

func buildSplitToSequence(s *Spec) (Kernel, error) {
	given, drop := s.Int("axis", 0), !s.Bool("keepdims", true) && s.Node.Input(1) == nil
	return func(c *Call) error {
		x := c.In[0]
		axis, err := normAxis(given, x.Rank())
		if err != nil {
			return err
		}
		sizes, err := seqSplitSizes(c, x.Shape[axis])
		if err != nil {
			return err
		}
		items := make([]*tensor.Tensor, len(sizes))
		splitInto(c, x, axis, sizes, func(i int, shape []int) *tensor.Tensor {
			if items[i] = tensor.New(x.Type, shape...); drop {
				items[i].Shape = slices.Delete(items[i].Shape, axis, axis+1)
			}
			return items[i]
		})
		return seqOutput(c, items)
	}, nil
}

func seqSplitSizes(c *Call, total int) ([]int, error) {
	split, size := c.Input(1), 1
	sizes := c.intsOf(split)
	if split != nil && split.Rank() > 0 {
		if !addsUpTo(sizes, total) {
			return nil, fmt.Errorf("the sizes %v do not add up to %d", sizes, total)
		}
		return sizes, seqCheckLength(len(sizes))
	}
	if split != nil {
		if size = min(sizes[0], max(total, 1)); size < 1 {
			return nil, errors.New("the size of the parts must be positive")
		}
	}
	n := (total + size - 1) / size
	if err := seqCheckLength(n); err != nil {
		return nil, err
	}
	return c.chunks(total, size, n), nil
}

func buildConcatFromSequence(s *Spec) (Kernel, error) {
	s.Require("axis")
	given, stack := s.Int("axis", 0), s.Bool("new_axis", false)
	return seqReader(func(c *Call, items []*tensor.Tensor) error {
		if len(items) == 0 {
			return errors.New("the sequence is empty")
		}
		if stack {
			items = slices.Clone(items)
			for i, item := range items {
				axis, err := normAxis(given, item.Rank()+1)
				if err != nil {
					return err
				}
				items[i] = item.Reshaped(slices.Insert(slices.Clone(item.Shape), axis, 1)...)
			}
		}
		return concatenate(c, items, given)
	}), nil
}

func buildOptional(s *Spec) (Kernel, error) {
	s.Ignore("type")
	return func(c *Call) error {
		if c.Input(0) != nil {
			return runIdentity(c)
		}
		c.Out[0] = &tensor.Tensor{Type: tensor.Absent}
		return nil
	}, nil
}

func runOptionalHasElement(c *Call) error {
	x := c.Input(0)
	c.Output(0, tensor.Bool).Bytes[0] = oneIf[uint8](x != nil && x.Type != tensor.Absent)
	return nil
}

func runOptionalGetElement(c *Call) error {
	if c.In[0].Type == tensor.Absent {
		return errors.New("the optional is empty")
	}
	return runIdentity(c)
}
