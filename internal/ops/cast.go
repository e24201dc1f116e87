package ops

import (
	"qtool/internal/tensor"
)

func init() {
	register("Cast", 6, buildCast)
	register("CastLike", 15, buildCastLike)
}

func buildCast(s *Spec) (Kernel, error) {
	s.Require("to")
	to, rounding := tensor.DType(s.Int("to", int(tensor.Float32))), castRounding(s)
	if !tensor.Castable(to) {
		return nil, unsupportedType(to)
	}
	return func(c *Call) error { return castTo(c, to, rounding) }, nil
}

func buildCastLike(s *Spec) (Kernel, error) {
	rounding := castRounding(s)
	return func(c *Call) error { return castTo(c, c.In[1].Type, rounding) }, nil
}

func castRounding(s *Spec) tensor.Rounding {
	modes := map[string]tensor.RoundMode{"up": tensor.RoundUp, "down": tensor.RoundDown, "nearest": tensor.RoundNearest}
	return tensor.Rounding{Overflow: !s.Bool("saturate", true), Mode: modes[s.Choice("round_mode", "up", "down", "nearest")]}
}

func castTo(c *Call, to tensor.DType, rounding tensor.Rounding) error {
	x := c.In[0]
	switch {
	case x.Type == to:
		return runIdentity(c)
	case !tensor.Castable(x.Type):
		return unsupportedType(x.Type)
	case !tensor.Castable(to):
		return unsupportedType(to)
	}
	out := c.Output(0, to, x.Shape...)
	switch {
	case to.IsMinifloat():
		tensor.EncodeMinifloats(out, valuesAs[float64](c, x), rounding)
	case to.IsInteger() && to.Bits() < 8:
		castToFewBits(out, valuesAs[int64](c, x))
	default:
		tensor.CastInto(out, x)
	}
	return nil
}

// castToFewBits keeps the low bits of each value, as a cast to any other integer type does.
func castToFewBits(out *tensor.Tensor, values []int64) {
	lo, hi := out.Type.Limits()
	for i, v := range values {
		out.Bytes[i] = byte((v-lo)&(hi-lo) + lo)
	}
}
