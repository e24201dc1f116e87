package ops

import "qtool/internal/tensor"

func init() {
	register("CumSum", 11, buildCumulative)
	register("CumProd", 26, buildCumulative)
}

func buildCumulative(s *Spec) (Kernel, error) {
	product, exclusive, reverse := s.Node.Op == "CumProd", s.Bool("exclusive", false), s.Bool("reverse", false)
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
			cumulate[float64](c, axis, product, exclusive, reverse)
		case c.In[0].Type.IsFloat():
			cumulate[float32](c, axis, product, exclusive, reverse)
		default:
			cumulate[int64](c, axis, product, exclusive, reverse)
		}
		return nil
	}, nil
}

func cumulate[T tensor.Number](c *Call, axis int, product, exclusive, reverse bool) {
	x := c.In[0]
	outer, size, inner := x.Around(axis)
	y := c.Output(0, x.Type, x.Shape...)
	src, totals := valuesAs[T](c, x), resultAs[T](c, y)
	for line := range outer * inner {
		at, step := line/inner*size*inner+line%inner, inner
		if reverse {
			at, step = at+(size-1)*inner, -inner
		}
		var total T
		if product {
			total = 1
		}
		for range size {
			totals[at] = total
			if product {
				total *= src[at]
			} else {
				total += src[at]
			}
			if !exclusive {
				totals[at] = total
			}
			at += step
		}
	}
	storeResult(y, totals)
}

// storeOutput makes output i from values that were computed in another type.
func storeOutput[T tensor.Number](c *Call, i int, t tensor.DType, values []T, shape ...int) {
	tensor.CastInto(c.Output(i, t, shape...), tensor.Vector(values...))
}
