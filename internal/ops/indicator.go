package ops

import (
	"cmp"
	"fmt"
	"slices"

	"qtool/internal/tensor"
)

func init() {
	register("OneHot", 9, buildOneHot)
	register("EyeLike", 9, buildEyeLike)
}

func buildOneHot(s *Spec) (Kernel, error) {
	given := s.Int("axis", -1)
	return func(c *Call) error {
		indices, values := c.In[0], c.In[2]
		size, err := scalarAs[int64](c, c.In[1])
		if err != nil {
			return err
		}
		axis, err := normAxis(given, indices.Rank()+1)
		if err != nil {
			return err
		}
		if values.Len() != 2 {
			return fmt.Errorf("the values %s are not one for off and one for on", values)
		}
		depth, inner := int(size), tensor.Count(indices.Shape[axis:])
		y := c.Output(0, values.Type, slices.Insert(c.dims(indices.Shape, 1), axis, depth)...)
		repeatInto(y.Bytes, values.Bytes[:values.Type.Size()])
		for i, index := range c.intsOf(indices) {
			if index >= -depth && index < depth {
				copyElements(y, (i/inner*depth+edgeWrap(index, depth))*inner+i%inner, values, 1, 1)
			}
		}
		return nil
	}, nil
}

// elementType returns an attribute that names a numeric element type.
func (s *Spec) elementType(name string, fallback tensor.DType) tensor.DType {
	t := tensor.DType(s.Int(name, int(fallback)))
	if t != fallback && !tensor.Castable(t) {
		s.err = unsupportedType(t)
	}
	return t
}

func buildEyeLike(s *Spec) (Kernel, error) {
	shift, to := s.Int("k", 0), s.elementType("dtype", tensor.Undefined)
	return func(c *Call) error {
		x := c.In[0]
		if x.Rank() != 2 {
			return fmt.Errorf("the input %s is not a matrix", x)
		}
		y := c.Output(0, cmp.Or(to, x.Type), x.Shape...)
		one := tensor.Cast(tensor.Scalar(true), y.Type)
		clear(y.Bytes)
		for row := range x.Shape[0] {
			if col := row + shift; col >= 0 && col < x.Shape[1] {
				copyElements(y, row*x.Shape[1]+col, one, 0, 1)
			}
		}
		return nil
	}, nil
}
