// Package tensor defines element types, shapes and storage.
package tensor

import (
	"fmt"
	"slices"
	"unsafe"
)

// Tensor is a dense row-major array. Types narrower than a byte take one byte an element, signed ones
// sign-extended. A tensor that another part of the program can see is never written to: constants may
// alias a read-only file mapping.
type Tensor struct {
	Type  DType
	Shape []int
	Bytes []byte
	// Items holds the members of a Sequence.
	Items []*Tensor
}

// Number is any Go type that stores a numeric element.
type Number interface {
	~float32 | ~float64 | ~int8 | ~int16 | ~int32 | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64
}

// Element is any Go type that stores an element.
type Element interface{ Number | ~bool }

// New returns a tensor of zeros.
func New(t DType, shape ...int) *Tensor {
	return &Tensor{Type: t, Shape: slices.Clone(shape), Bytes: make([]byte, Count(shape)*t.Size())}
}

// Of wraps values, without copying them, in a tensor of the given shape. No shape means a scalar.
func Of[T Element](values []T, shape ...int) *Tensor {
	if Count(shape) != len(values) {
		panic(fmt.Sprintf("tensor: %d values do not fill shape %v", len(values), shape))
	}
	return &Tensor{Type: TypeOf[T](), Shape: slices.Clone(shape), Bytes: Reinterpret[byte](values)}
}

// Scalar returns a tensor of rank 0.
func Scalar[T Element](value T) *Tensor { return Of([]T{value}) }

// Vector returns a tensor of rank 1.
func Vector[T Element](values ...T) *Tensor { return Of(values, len(values)) }

// TypeOf returns the element type that Go's T stands for.
func TypeOf[T Element]() DType {
	switch any((*T)(nil)).(type) {
	case *float32:
		return Float32
	case *float64:
		return Float64
	case *int8:
		return Int8
	case *int16:
		return Int16
	case *int32:
		return Int32
	case *int64:
		return Int64
	case *uint8:
		return Uint8
	case *uint16:
		return Uint16
	case *uint32:
		return Uint32
	case *uint64:
		return Uint64
	case *bool:
		return Bool
	}
	return Undefined
}

// Data views t's storage as elements of T, which must be as wide as t's elements.
func Data[T Element](t *Tensor) []T {
	var zero T
	if int(unsafe.Sizeof(zero)) != t.Type.Size() {
		panic(fmt.Sprintf("tensor: %s read as %T", t.Type, zero))
	}
	return Reinterpret[T](t.Bytes)
}

// Reinterpret views a slice's memory as elements of another type.
func Reinterpret[To, From Element](from []From) []To {
	var a From
	var b To
	n := len(from) * int(unsafe.Sizeof(a)) / int(unsafe.Sizeof(b))
	if n == 0 {
		return nil
	}
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(from))), n)
}

// Count returns the number of elements in a shape.
func Count(shape []int) int {
	n := 1
	for _, d := range shape {
		n *= d
	}
	return n
}

// Len returns the number of elements.
func (t *Tensor) Len() int { return Count(t.Shape) }

// Rank returns the number of axes.
func (t *Tensor) Rank() int { return len(t.Shape) }

// Around splits the shape at axis into the element counts before it, along it and after it.
func (t *Tensor) Around(axis int) (outer, size, inner int) {
	return Count(t.Shape[:axis]), t.Shape[axis], Count(t.Shape[axis+1:])
}

// Reshaped returns a view of the same storage with another shape.
func (t *Tensor) Reshaped(shape ...int) *Tensor {
	return &Tensor{Type: t.Type, Shape: slices.Clone(shape), Bytes: t.Bytes}
}

// Rows returns a view of the indices from first to end along axis 0. A scalar counts as one row.
func (t *Tensor) Rows(first, end int) *Tensor {
	if t.Rank() == 0 {
		return t
	}
	size := Count(t.Shape[1:]) * t.Type.Size()
	return &Tensor{Type: t.Type, Shape: append([]int{end - first}, t.Shape[1:]...), Bytes: t.Bytes[first*size : end*size]}
}

// Clone returns a copy that shares nothing with t.
func (t *Tensor) Clone() *Tensor {
	c := &Tensor{Type: t.Type, Shape: slices.Clone(t.Shape), Bytes: slices.Clone(t.Bytes)}
	for _, item := range t.Items {
		c.Items = append(c.Items, item.Clone())
	}
	return c
}

// StoredSize returns the number of bytes that the elements take in a file.
func (t *Tensor) StoredSize() int { return (t.Len()*t.Type.Bits() + 7) / 8 }

func (t *Tensor) String() string { return fmt.Sprintf("%s%v", t.Type, t.Shape) }
