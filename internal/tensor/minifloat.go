package tensor

import "math"

// Rounding says how a value is fitted to an 8-bit or 4-bit float. The zero Rounding is ONNX's default.
type Rounding struct {
	// Overflow turns a value that is too large into infinity or NaN, where the type has one, and not into
	// the largest finite value. It is ONNX's saturate=0.
	Overflow bool
	// Mode picks among the powers of two of Float8E8M0. The other types round to nearest, ties to even.
	Mode RoundMode
}

// RoundMode is Cast's round_mode.
type RoundMode uint8

// The directions in which Float8E8M0 can round.
const (
	RoundUp RoundMode = iota
	RoundDown
	RoundNearest
)

// minifloat describes a float with a sign, an exponent and a mantissa in at most eight bits.
type minifloat struct {
	mantissa, bias int
	// largest is the code of the largest finite value. The codes above it are NaN, apart from infinity.
	sign, largest, nan uint8
	// overflow is the code for a value above the largest when it does not saturate.
	overflow uint8
	infinite bool
	// unsignedZero types use the code of -0 for NaN.
	unsignedZero bool
}

var minifloats = [...]minifloat{
	Float8E4M3FN:   {mantissa: 3, bias: 7, sign: 0x80, largest: 0x7e, nan: 0x7f, overflow: 0x7f},
	Float8E4M3FNUZ: {mantissa: 3, bias: 8, sign: 0x80, largest: 0x7f, nan: 0x80, overflow: 0x80, unsignedZero: true},
	Float8E5M2:     {mantissa: 2, bias: 15, sign: 0x80, largest: 0x7b, nan: 0x7e, overflow: 0x7c, infinite: true},
	Float8E5M2FNUZ: {mantissa: 2, bias: 16, sign: 0x80, largest: 0x7f, nan: 0x80, overflow: 0x80, unsignedZero: true},
	// Float4E2M1 has no NaN; ONNX's reference writes -0 for one.
	Float4E2M1: {mantissa: 1, bias: 1, sign: 0x8, largest: 0x7, nan: 0x8, overflow: 0x7},
}

// IsMinifloat reports whether d is one of the 8-bit or 4-bit floats.
func (d DType) IsMinifloat() bool { return d.IsFloat() && d.Bits() <= 8 }

// EncodeMinifloats writes values into dst, an 8-bit or 4-bit float tensor with as many elements.
func EncodeMinifloats[T Number](dst *Tensor, values []T, r Rounding) {
	if dst.Type == Float8E8M0 {
		each(dst.Bytes, values, func(v T) uint8 { return encodePowerOfTwo(float64(v), r) })
		return
	}
	f := minifloats[dst.Type]
	each(dst.Bytes, values, func(v T) uint8 { return f.encode(float64(v), r.Overflow) })
}

func decodeMinifloats(dst []float32, src *Tensor) {
	values := &minifloatValues[src.Type]
	for i, code := range src.Bytes {
		dst[i] = values[code]
	}
}

// minifloatValues holds what each code of each type stands for.
var minifloatValues = func() (values [len(types)][256]float32) {
	for code := range 256 {
		for t, f := range minifloats {
			if f.sign != 0 {
				values[t][code] = float32(f.decode(uint8(code)))
			}
		}
		values[Float8E8M0][code] = float32(decodePowerOfTwo(uint8(code)))
	}
	return values
}()

// Decode returns the value of one code of an 8-bit or 4-bit float.
func (d DType) Decode(code uint8) float32 { return minifloatValues[d][code] }

// Encode returns the nearest code of an 8-bit or 4-bit float that has a sign. It saturates.
func (d DType) Encode(x float32) uint8 { return minifloats[d].encode(float64(x), false) }

func (f *minifloat) encode(x float64, overflow bool) uint8 {
	var sign uint8
	if math.Signbit(x) {
		sign = f.sign
	}
	if math.IsNaN(x) {
		return f.nan | sign
	}
	// Codes count steps upwards from zero, so a mantissa that rounds up carries into the exponent.
	x = math.Abs(x)
	exponent := min(max(int(math.Float64bits(x)>>52)-1023, 1-f.bias), 64)
	perStep := math.Float64frombits(uint64(f.mantissa-exponent+1023) << 52)
	code := math.RoundToEven(x*perStep) + float64((exponent+f.bias-1)<<f.mantissa)
	switch {
	case code > float64(f.largest) && overflow:
		return f.overflow | sign
	case code > float64(f.largest):
		return f.largest | sign
	case code == 0 && f.unsignedZero:
		return 0
	}
	return uint8(code) | sign
}

func (f *minifloat) decode(code uint8) float64 {
	size := code & (f.sign - 1)
	exponent, steps := int(size>>f.mantissa), int(size)&(1<<f.mantissa-1)
	if exponent > 0 {
		steps += 1 << f.mantissa
	}
	x := math.Ldexp(float64(steps), max(exponent, 1)-f.bias-f.mantissa)
	switch {
	case f.infinite && size == f.overflow:
		x = math.Inf(1)
	case size > f.largest || f.unsignedZero && code == f.nan:
		return math.NaN()
	}
	if code&f.sign != 0 {
		return -x
	}
	return x
}

// Float8E8M0 is an exponent alone: code c stands for 2^(c-127), and the last code for NaN.
const (
	powerBias = 127
	powerNaN  = 0xff
)

func encodePowerOfTwo(x float64, r Rounding) uint8 {
	if math.IsNaN(x) {
		return powerNaN
	}
	x = math.Abs(x)
	exponent := min(max(math.Ilogb(x), -2*powerBias), 2*powerBias)
	if fraction := math.Ldexp(x, -exponent); r.Mode == RoundUp && fraction > 1 || r.Mode == RoundNearest && fraction >= 1.5 {
		exponent++
	}
	fitted := min(max(exponent, -powerBias), powerBias)
	if fitted != exponent && r.Overflow {
		return powerNaN
	}
	return uint8(fitted + powerBias)
}

func decodePowerOfTwo(code uint8) float64 {
	if code == powerNaN {
		return math.NaN()
	}
	return math.Ldexp(1, int(code)-powerBias)
}
