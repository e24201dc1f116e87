package ops

import (
	"errors"
	"fmt"
	"slices"

	"qtool/internal/tensor"
)

// The operators here return a view of their input and copy nothing.

func init() {
	register("Identity", 1, plainKernel(runIdentity))
	register("Dropout", 7, buildDropout)
	register("Reshape", 5, buildReshape)
	register("Flatten", 1, buildFlatten)
	register("Squeeze", 1, buildSqueeze)
	register("Unsqueeze", 1, buildUnsqueeze)
}

func runIdentity(c *Call) error {
	c.View(0, 0, c.In[0].Shape...)
	return nil
}

var boolTrue = tensor.Scalar(true)

func buildDropout(s *Spec) (Kernel, error) {
	s.Ignore("ratio", "seed")
	maskIsBool := s.Opset >= 10
	return func(c *Call) error {
		if training := c.Input(2); training != nil && training.Bytes[0] != 0 {
			if ratio := c.Input(1); ratio == nil || valuesAs[float32](c, ratio)[0] != 0 {
				return errors.New("unsupported training mode")
			}
		}
		if x, kept := c.In[0], boolTrue; len(c.Out) > 1 {
			if !maskIsBool {
				kept = tensor.Cast(kept, x.Type)
			}
			repeatInto(c.Output(1, kept.Type, x.Shape...).Bytes, kept.Bytes)
		}
		return runIdentity(c)
	}, nil
}

func buildReshape(s *Spec) (Kernel, error) {
	allowZero := s.Bool("allowzero", false)
	return func(c *Call) error {
		x, shape := c.In[0], c.intsOf(c.In[1])
		if !resolveShape(shape, x, allowZero) {
			return fmt.Errorf("cannot reshape %s to %v", x, c.In[1].Ints())
		}
		c.View(0, 0, shape...)
		return nil
	}, nil
}

// resolveShape fills in the sizes that are given as 0 or -1, and reports whether x then fits.
func resolveShape(shape []int, x *tensor.Tensor, allowZero bool) bool {
	free := slices.Index(shape, -1)
	for i, d := range shape {
		switch {
		case i == free:
			shape[i] = 1
		case d < 0 || d == 0 && !allowZero && i >= x.Rank():
			return false
		case d == 0 && !allowZero:
			shape[i] = x.Shape[i]
		}
	}
	if known := tensor.Count(shape); free >= 0 {
		if known <= 0 {
			return false
		}
		shape[free] = x.Len() / known
	}
	return tensor.Count(shape) == x.Len()
}

func buildFlatten(s *Spec) (Kernel, error) {
	axis := s.Int("axis", 1)
	return func(c *Call) (err error) {
		shape, at := c.In[0].Shape, axis
		if at != len(shape) {
			if at, err = normAxis(axis, len(shape)); err != nil {
				return err
			}
		}
		c.View(0, 0, tensor.Count(shape[:at]), tensor.Count(shape[at:]))
		return nil
	}, nil
}

func buildSqueeze(s *Spec) (Kernel, error) {
	givenAxes := s.intsArgument("axes", 1, 13)
	return func(c *Call) error {
		x := c.In[0]
		axes, err := c.normAxes(givenAxes(c), x.Rank())
		if err != nil {
			return err
		}
		shape := c.dims(nil, x.Rank())
		for axis, d := range x.Shape {
			switch named := slices.Contains(axes, axis); {
			case named && d != 1:
				return fmt.Errorf("axis %d does not have size 1", axis)
			case !named && (d != 1 || len(axes) > 0):
				shape = append(shape, d)
			}
		}
		c.View(0, 0, shape...)
		return nil
	}, nil
}

func buildUnsqueeze(s *Spec) (Kernel, error) {
	givenAxes := s.intsArgument("axes", 1, 13)
	return func(c *Call) error {
		rest, axes := c.In[0].Shape, givenAxes(c)
		if axes == nil {
			return errors.New("the axes are missing")
		}
		shape := c.ints(len(rest) + len(axes))
		CheckedBytes(0, shape...)
		axes, err := c.normAxes(axes, len(shape))
		if err != nil {
			return err
		}
		for axis := range shape {
			if shape[axis] = 1; !slices.Contains(axes, axis) {
				shape[axis], rest = rest[0], rest[1:]
			}
		}
		c.View(0, 0, shape...)
		return nil
	}, nil
}
