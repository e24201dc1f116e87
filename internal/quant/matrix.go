package quant

import (
	"math"

	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

// Matrix views a weight as one row for each output channel, with the columns in the order in which a
// target adds their products: all inputs of one tap of the window, then those of the next.
type Matrix struct {
	Rows int
	// stride is the distance between rows in the weight, and offsets holds each column's place in row 0.
	stride, taps int
	offsets      []int
}

// NewMatrix views a weight whose channels lie along axis, or as one row when axis is negative.
// taps is the size of a convolution's window, or 1.
func NewMatrix(shape []int, axis, taps int) Matrix {
	outer, rows, inner := 1, 1, tensor.Count(shape)
	if axis >= 0 {
		outer, rows, inner = (&tensor.Tensor{Shape: shape}).Around(axis)
	}
	m := Matrix{Rows: rows, stride: inner, taps: taps, offsets: make([]int, 0, outer*inner)}
	for tap := range taps {
		for o := range outer {
			for i := tap; i < inner; i += taps {
				m.offsets = append(m.offsets, o*rows*inner+i)
			}
		}
	}
	return m
}

// Columns returns the length of a row.
func (m Matrix) Columns() int { return len(m.offsets) }

// Index returns the place in the weight of one element.
func (m Matrix) Index(row, column int) int { return row*m.stride + m.offsets[column] }

// rowsAtOnce is a cache line of float32, so that gathering columns of a weight reads each line once.
const rowsAtOnce = 16

// EachRow calls visit with a copy of each row of w, valid during the call.
func (m Matrix) EachRow(w []float32, visit func(row int, values []float32)) {
	n := m.Columns()
	block := make([]float32, min(rowsAtOnce, m.Rows)*n)
	for first := 0; first < m.Rows; first += rowsAtOnce {
		count := min(rowsAtOnce, m.Rows-first)
		m.gather(block, w[first*m.stride:], count)
		for r := range count {
			visit(first+r, block[r*n:(r+1)*n])
		}
	}
}

// gather copies the first count rows of w.
func (m Matrix) gather(block, w []float32, count int) {
	n := m.Columns()
	if m.stride == 1 && m.taps == 1 {
		kernels.Transpose(block, n, w, m.Rows, n, count)
		return
	}
	for r := range count {
		row, from := block[r*n:][:n], w[r*m.stride:]
		if m.stride == n && m.taps == 1 {
			copy(row, from)
			continue
		}
		for k, offset := range m.offsets {
			row[k] = from[offset]
		}
	}
}

// SetRow copies values into one row of w. Both hold integers of 8 bits or fewer, or both of 16.
func (m Matrix) SetRow(w *tensor.Tensor, row int, values *tensor.Tensor) {
	switch size := w.Type.Size(); {
	case m.stride == m.Columns() && m.taps == 1:
		copy(w.Bytes[row*m.stride*size:], values.Bytes)
	case size == 1:
		scatter(w.Bytes[row*m.stride:], values.Bytes, m.offsets)
	default:
		scatter(tensor.Reinterpret[uint16](w.Bytes)[row*m.stride:], tensor.Reinterpret[uint16](values.Bytes), m.offsets)
	}
}

func scatter[T any](dst, src []T, offsets []int) {
	for k, offset := range offsets {
		dst[offset] = src[k]
	}
}

// Extent is the range that a row's scale must cover.
type Extent struct{ Lo, Hi float32 }

// Union covers both extents.
func (e Extent) Union(other Extent) Extent { return Extent{min(e.Lo, other.Lo), max(e.Hi, other.Hi)} }

// Finite reports whether no value was NaN or infinite.
func (e Extent) Finite() bool { return e.Lo >= -math.MaxFloat32 && e.Hi <= math.MaxFloat32 }

// ExtentOf returns the range of values, widened to hold zero.
func ExtentOf(values []float32) Extent {
	e := Extent{}.Union(Extent{kernels.Least(values), kernels.Greatest(values)})
	if i := kernels.NextOutside(values, e.Lo, e.Hi); i < len(values) {
		return Extent{values[i], values[i]} // NaN
	}
	return e
}

// PairExtent returns the range that a symmetric format must cover for no two neighbours of one sign in
// row to add up to more than limit steps. Neighbours start at even columns unless anyStart is set.
func (f Format) PairExtent(row []float32, limit int32, anyStart bool) Extent {
	step := 2
	if anyStart {
		step = 1
	}
	var largest float32
	for k := 0; k+1 < len(row); k += step {
		if sum := math.Float32frombits(math.Float32bits(row[k]+row[k+1]) &^ (1 << 31)); sum > largest {
			largest = sum
		}
	}
	// Rounding can add half a step to each of the two.
	bound := largest * float32(f.Max-f.middle()) / float32(limit-1)
	return Extent{-bound, bound}
}

// biasSteps is half of int32, which leaves the other half for the sum of products.
const biasSteps = 1 << 30

// HoldBias returns p, with its scale raised if bias would not otherwise fit in int32 beside the accumulator.
func (p Params) HoldBias(bias, inputScale float32) Params {
	needed := math.Abs(float64(bias)) / (float64(inputScale) * biasSteps)
	p.Scale = max(p.Scale, float32(min(needed, math.MaxFloat32)))
	return p
}

// QuantizeBias returns bias in steps of scale, which is the input's scale times the weight's.
func QuantizeBias(bias float64, scale float32) int32 {
	return int32(max(min(math.RoundToEven(bias/float64(scale)), math.MaxInt32), math.MinInt32))
}

// Tensor stores codes in the format's type.
func (f Format) Tensor(values []int32, shape ...int) *tensor.Tensor {
	if f.IsFloat() {
		bits := tensor.Cast(tensor.Of(values, shape...), tensor.Uint8)
		bits.Type = f.Type
		return bits
	}
	return tensor.Cast(tensor.Of(values, shape...), f.Type)
}
