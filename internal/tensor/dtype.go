package tensor

import (
	"fmt"
	"math"
)

// DType is an element type, numbered as in ONNX's TensorProto.DataType.
type DType int32

// The element types of ONNX.
const (
	Undefined DType = iota
	Float32
	Uint8
	Int8
	Uint16
	Int16
	Int32
	Int64
	String
	Bool
	Float16
	Float64
	Uint32
	Uint64
	Complex64
	Complex128
	BFloat16
	Float8E4M3FN
	Float8E4M3FNUZ
	Float8E5M2
	Float8E5M2FNUZ
	Uint4
	Int4
	Float4E2M1
	Float8E8M0
	Uint2
	Int2
)

// Run-time values that are not plain tensors.
const (
	// Sequence is a list of tensors, held in Tensor.Items.
	Sequence DType = -1
	// Absent is an optional value with nothing in it.
	Absent DType = -2
)

type kind uint8

const (
	other kind = iota
	floating
	signed
	unsigned
)

type typeInfo struct {
	name string
	bits int
	kind kind
}

var types = [...]typeInfo{
	Undefined: {"undefined", 0, other}, String: {"string", 0, other}, Bool: {"bool", 8, other},
	Complex64: {"complex64", 64, other}, Complex128: {"complex128", 128, other},
	Float64: {"float64", 64, floating}, Float32: {"float32", 32, floating},
	Float16: {"float16", 16, floating}, BFloat16: {"bfloat16", 16, floating},
	Float8E4M3FN: {"float8e4m3fn", 8, floating}, Float8E4M3FNUZ: {"float8e4m3fnuz", 8, floating},
	Float8E5M2: {"float8e5m2", 8, floating}, Float8E5M2FNUZ: {"float8e5m2fnuz", 8, floating},
	Float8E8M0: {"float8e8m0", 8, floating}, Float4E2M1: {"float4e2m1", 4, floating},
	Int64: {"int64", 64, signed}, Int32: {"int32", 32, signed}, Int16: {"int16", 16, signed},
	Int8: {"int8", 8, signed}, Int4: {"int4", 4, signed}, Int2: {"int2", 2, signed},
	Uint64: {"uint64", 64, unsigned}, Uint32: {"uint32", 32, unsigned}, Uint16: {"uint16", 16, unsigned},
	Uint8: {"uint8", 8, unsigned}, Uint4: {"uint4", 4, unsigned}, Uint2: {"uint2", 2, unsigned},
}

func (d DType) info() typeInfo {
	if d < 0 || int(d) >= len(types) {
		return typeInfo{}
	}
	return types[d]
}

func (d DType) String() string {
	switch {
	case d == Sequence:
		return "sequence"
	case d == Absent:
		return "empty optional"
	case d.info().name == "":
		return fmt.Sprintf("type %d", int32(d))
	}
	return d.info().name
}

// Bits is the width of one element in a file; it is 0 for strings and unknown types.
func (d DType) Bits() int { return d.info().bits }

// Size is the number of bytes that one element takes in memory, where narrow types are not packed.
func (d DType) Size() int { return (d.Bits() + 7) / 8 }

// IsFloat reports whether d is a floating-point type of any width.
func (d DType) IsFloat() bool { return d.info().kind == floating }

// IsInteger reports whether d is a signed or unsigned integer type.
func (d DType) IsInteger() bool { return d.info().kind == signed || d.info().kind == unsigned }

// IsSigned reports whether d is a signed integer type.
func (d DType) IsSigned() bool { return d.info().kind == signed }

// Limits returns the smallest and largest value of an integer type other than Uint64.
func (d DType) Limits() (lo, hi int64) {
	if d.IsSigned() {
		return -1 << (d.Bits() - 1), 1<<(d.Bits()-1) - 1
	}
	return 0, 1<<d.Bits() - 1
}

// IsHalf reports whether d is one of the 16-bit floats.
func (d DType) IsHalf() bool { return d == Float16 || d == BFloat16 }

// FloatRange describes the finite values of a float type.
type FloatRange struct {
	// Mantissa counts the bits after the point, and LeastExponent is that of the smallest normal value.
	Mantissa, LeastExponent int
	Largest                 float32
}

// Range describes a float type of at most 32 bits.
func (d DType) Range() FloatRange {
	switch d {
	case Float32:
		return FloatRange{23, -126, math.MaxFloat32}
	case BFloat16:
		return FloatRange{7, -126, 0x1.fep127}
	case Float16:
		return FloatRange{10, -14, 65504}
	case Float8E8M0:
		return FloatRange{0, -powerBias, 0x1p127}
	}
	f := &minifloats[d]
	return FloatRange{f.mantissa, 1 - f.bias, d.Decode(f.largest)}
}

// Least returns the smallest positive value.
func (r FloatRange) Least() float32 { return float32(math.Ldexp(1, r.LeastExponent-r.Mantissa)) }

// MarshalText writes the type's name.
func (d DType) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText reads a type's name.
func (d *DType) UnmarshalText(name []byte) error {
	for i, info := range types {
		if info.name == string(name) {
			*d = DType(i)
			return nil
		}
	}
	return fmt.Errorf("unknown element type %q", name)
}
