package ops

import "qtool/internal/tensor"

func init() { register("CumSum", 11, buildCumSum) }

func buildCumSum(s *Spec) (Kernel, error) {
	exclusive, reverse := s.Bool("exclusive", false), s.Bool("reverse", false)
	return func(c *Call) error {
		given, err := scalarAs[int64](c, c.In[1])
		if err != nil {
			return err
		}
		axis, err := normAxis(int(given), c.In[0].Rank())
		switch {
		case err != nil:
			return err
		case c.In[0].Type == tensor.Float64:
			cumSum[float64](c, axis, exclusive, reverse)
		case c.In[0].Type.IsFloat():
			cumSum[float32](c, axis, exclusive, reverse)
		default:
			cumSum[int64](c, axis, exclusive, reverse)
		}
		return nil
	}, nil
}

func cumSum[T tensor.Number](c *Call, axis int, exclusive, reverse bool) {
	x := c.In[0]
	outer, size, inner := x.Around(axis)
	y := c.Output(0, x.Type, x.Shape...)
	src, sums := valuesAs[T](c, x), resultAs[T](c, y)
	for line := range outer * inner {
		at, step := line/inner*size*inner+line%inner, inner
		if reverse {
			at, step = at+(size-1)*inner, -inner
		}
		var sum T
		for range size {
			sums[at] = sum
			if sum += src[at]; !exclusive {
				sums[at] = sum
			}
			at += step
		}
	}
	storeResult(y, sums)
}

// storeOutput makes output i from values that were computed in another type.
func storeOutput[T tensor.Number](c *Call, i int, t tensor.DType, values []T, shape ...int) {
	tensor.CastInto(c.Output(i, t, shape...), tensor.Vector(values...))
}
