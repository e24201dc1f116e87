package observe

import "math"

// exactSum adds numbers as wide fixed-point integers, so that the result does not depend on their order.
// Limb k counts units of 2^(32k+sumUnit). Limbs never carry: each has room for 2^31 terms.
type exactSum [11]int64

// sumUnit is the exponent of the last of the 31 bits kept of the smallest float32.
const sumUnit = -149 - 30

// add takes the leading 31 bits of v, which is a finite sum of at most 2^31 float32 values.
func (s *exactSum) add(v float64) {
	if v == 0 {
		return
	}
	bits := math.Float64bits(v)
	position := bits>>52&0x7ff - 1023 + 149
	shifted := int64((bits>>22&(1<<30-1) | 1<<30) << (position % 32))
	sign := int64(bits)>>63 | 1
	s[position/32] += sign * (shifted & (1<<32 - 1))
	s[position/32+1] += sign * (shifted >> 32)
}

func (s *exactSum) merge(other *exactSum) {
	for k, limb := range other {
		s[k] += limb
	}
}

// mean divides the sum by count; it is 0 when count is.
func (s *exactSum) mean(count uint64) float64 {
	if count == 0 {
		return 0
	}
	var total float64
	for k := len(s) - 1; k >= 0; k-- {
		total += math.Ldexp(float64(s[k]), 32*k+sumUnit)
	}
	return total / float64(count)
}
