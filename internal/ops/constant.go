package ops

import (
	"errors"
	"fmt"
	"math"

	"qtool/internal/tensor"
)

func init() {
	register("Constant", 1, buildConstant)
	register("ConstantOfShape", 9, buildConstantOfShape)
	register("Range", 11, plainKernel(runRange))
	register("Shape", 1, buildShape)
	register("Size", 1, plainKernel(runSize))
}

func buildConstant(s *Spec) (Kernel, error) {
	value := s.Node.ConstantValue()
	if value == nil || value.Type.Size() == 0 {
		return nil, errors.New("needs exactly one attribute, which holds numbers")
	}
	s.Ignore(s.Node.Attrs[0].Name)
	return func(c *Call) error {
		c.Out[0] = value
		return nil
	}, nil
}

func buildConstantOfShape(s *Spec) (Kernel, error) {
	value := attr(s, "value", tensor.Scalar[float32](0))
	if value.Len() != 1 {
		return nil, fmt.Errorf("the value must be a single element, not %s", value)
	}
	return func(c *Call) error {
		repeatInto(c.Output(0, value.Type, c.intsOf(c.In[0])...).Bytes, value.Bytes)
		return nil
	}, nil
}

func runRange(c *Call) error {
	switch t := c.In[0].Type; {
	case fitsFloat32(t):
		return rangeOf[float32](c)
	case t.IsFloat():
		return rangeOf[float64](c)
	}
	return rangeOf[int64](c)
}

func rangeOf[T tensor.Number](c *Call) error {
	start, errStart := scalarAs[T](c, c.In[0])
	limit, errLimit := scalarAs[T](c, c.In[1])
	delta, errDelta := scalarAs[T](c, c.In[2])
	if err := errors.Join(errStart, errLimit, errDelta); err != nil {
		return err
	}
	span := float64(limit - start)
	if (span < 0) != (limit < start) {
		// The difference of two integers overflowed.
		span = float64(limit) - float64(start)
	}
	count := max(math.Ceil(span/float64(delta)), 0)
	if delta == 0 || !(count <= float64(MaxTensorBytes)) {
		return fmt.Errorf("the range from %v to %v in steps of %v is beyond the limit on a tensor's size", start, limit, delta)
	}
	out := c.Output(0, c.In[0].Type, int(count))
	values := resultAs[T](c, out)
	for i := range values {
		values[i] = start + T(i)*delta
	}
	storeResult(out, values)
	return nil
}

func buildShape(s *Spec) (Kernel, error) {
	start, end := s.Int("start", 0), s.Int("end", math.MaxInt)
	return func(c *Call) error {
		shape := c.In[0].Shape
		from := clampIndex(start, len(shape), 0, len(shape))
		shape = shape[from:clampIndex(end, len(shape), from, len(shape))]
		out := tensor.Data[int64](c.Output(0, tensor.Int64, len(shape)))
		for i, d := range shape {
			out[i] = int64(d)
		}
		return nil
	}, nil
}

// clampIndex counts a negative index from the end of size elements, and then brings it within [lo, hi].
func clampIndex(index, size, lo, hi int) int {
	if index < 0 {
		index += size
	}
	return min(max(index, lo), hi)
}

func runSize(c *Call) error {
	tensor.Data[int64](c.Output(0, tensor.Int64))[0] = int64(c.In[0].Len())
	return nil
}
