package tensor

import (
	"fmt"
	"math"

	"github.com/x448/float16"

	"qtool/internal/kernels"
)

// Cast returns t's values in another type, or t itself when it already has that type.
// Floats become integers by truncation. The 8-bit and 4-bit floats saturate.
func Cast(t *Tensor, to DType) *Tensor {
	if t.Type == to {
		return t
	}
	out := New(to, t.Shape...)
	CastInto(out, t)
	return out
}

// Floats returns t's values as float32; the result aliases t when t is float32.
func (t *Tensor) Floats() []float32 { return Data[float32](Cast(t, Float32)) }

// Int64s returns t's values as int64; the result aliases t when t is int64.
func (t *Tensor) Int64s() []int64 { return Data[int64](Cast(t, Int64)) }

// Ints returns a copy of t's values as int.
func (t *Tensor) Ints() []int {
	out := make([]int, t.Len())
	for i, v := range t.Int64s() {
		out[i] = int(v)
	}
	return out
}

// Castable reports whether Cast can read and write d.
func Castable(d DType) bool {
	return d.IsInteger() || d == Bool || d.IsFloat()
}

// CastInto writes src's values into dst, which has as many elements.
func CastInto(dst, src *Tensor) {
	if dst.Type == Float32 && (src.Type == Int8 || src.Type == Uint8) {
		kernels.Dequantize(Data[float32](dst), src.Bytes, src.Type == Int8, 1, 0)
		return
	}
	switch src.Type {
	case Float32:
		if dst.Type == Float16 {
			kernels.NarrowHalves(Data[uint16](dst), Data[float32](src))
			return
		}
		store(dst, Data[float32](src))
	case Float64:
		store(dst, Data[float64](src))
	case Int8, Int4, Int2:
		store(dst, Data[int8](src))
	case Uint8, Uint4, Uint2, Bool:
		store(dst, Data[uint8](src))
	case Int16:
		store(dst, Data[int16](src))
	case Uint16:
		store(dst, Data[uint16](src))
	case Int32:
		store(dst, Data[int32](src))
	case Uint32:
		store(dst, Data[uint32](src))
	case Int64:
		store(dst, Data[int64](src))
	case Uint64:
		store(dst, Data[uint64](src))
	case Float16, BFloat16, Float8E4M3FN, Float8E4M3FNUZ, Float8E5M2, Float8E5M2FNUZ, Float8E8M0, Float4E2M1:
		castNarrowFloats(dst, src)
	default:
		panic(fmt.Sprintf("tensor: cannot cast from %s", src.Type))
	}
}

func castNarrowFloats(dst, src *Tensor) {
	wide := dst
	if dst.Type != Float32 {
		wide = New(Float32, src.Shape...)
	}
	out := Data[float32](wide)
	switch src.Type {
	case Float16:
		kernels.WidenHalves(out, Data[uint16](src))
	case BFloat16:
		for i, bits := range Data[uint16](src) {
			out[i] = math.Float32frombits(uint32(bits) << 16)
		}
	default:
		decodeMinifloats(out, src)
	}
	if wide != dst {
		store(dst, out)
	}
}

func store[From Number](dst *Tensor, src []From) {
	switch dst.Type {
	case Float32:
		convert(Data[float32](dst), src)
	case Float64:
		convert(Data[float64](dst), src)
	case Int8, Int4, Int2:
		convert(Data[int8](dst), src)
	case Uint8, Uint4, Uint2:
		convert(Data[uint8](dst), src)
	case Int16:
		convert(Data[int16](dst), src)
	case Uint16:
		convert(Data[uint16](dst), src)
	case Int32:
		convert(Data[int32](dst), src)
	case Uint32:
		convert(Data[uint32](dst), src)
	case Int64:
		convert(Data[int64](dst), src)
	case Uint64:
		convert(Data[uint64](dst), src)
	case Bool:
		each(Data[bool](dst), src, func(v From) bool { return v != 0 })
	case Float16:
		each(Data[uint16](dst), src, func(v From) uint16 { return float16.Fromfloat32(float32(v)).Bits() })
	case BFloat16:
		each(Data[uint16](dst), src, func(v From) uint16 { return bfloat16(float32(v)) })
	case Float8E4M3FN, Float8E4M3FNUZ, Float8E5M2, Float8E5M2FNUZ, Float8E8M0, Float4E2M1:
		EncodeMinifloats(dst, src, Rounding{})
	default:
		panic(fmt.Sprintf("tensor: cannot cast to %s", dst.Type))
	}
}

func convert[To, From Number](dst []To, src []From) {
	for i, v := range src {
		dst[i] = To(v)
	}
}

func each[To, From any](dst []To, src []From, f func(From) To) {
	for i, v := range src {
		dst[i] = f(v)
	}
}

// bfloat16 rounds to nearest, ties to even.
func bfloat16(v float32) uint16 {
	bits := math.Float32bits(v)
	if math.IsNaN(float64(v)) {
		return uint16(bits>>16) | 0x40
	}
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}
