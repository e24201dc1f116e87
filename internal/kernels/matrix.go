package kernels

import (
	"runtime"
	"sync/atomic"

	"qtool/internal/memory"
)

// Matrix is a view in which element (i, j) is Data[i*RowStride+j*ColStride]. Strides are not negative.
type Matrix struct {
	Data                 []float32
	Rows, Cols           int
	RowStride, ColStride int
}

// Dense views data as a row-major matrix.
func Dense(data []float32, rows, cols int) Matrix {
	return Matrix{Data: data, Rows: rows, Cols: cols, RowStride: cols, ColStride: 1}
}

// T returns the transpose, without a copy.
func (m Matrix) T() Matrix {
	return Matrix{Data: m.Data, Rows: m.Cols, Cols: m.Rows, RowStride: m.ColStride, ColStride: m.RowStride}
}

// check panics unless Data holds the whole matrix, since assembly checks no bounds.
func (m Matrix) check() {
	if m.Rows > 0 && m.Cols > 0 && (min(m.RowStride, m.ColStride) < 0 || (m.Rows-1)*m.RowStride+(m.Cols-1)*m.ColStride >= len(m.Data)) {
		panic("kernels: a matrix does not fit its storage")
	}
}

// Packed is a copy of a right operand in the order that the tiles read it: panel by panel, then row by row.
type Packed struct {
	panels     []float32
	rows, cols int
}

func packedSize(rows, cols int) int {
	width := tilings[active].width
	return divideUp(cols, width) * width * rows
}

// packBudget bounds the bytes of all live copies of weights, so that a model that is mapped because it is
// huge does not become resident after all.
func packBudget() int64 { return memory.Share(1 << 30) }

var packedBytes atomic.Int64

// CanPack reports whether there is room, at present, to pack so many elements.
func CanPack(elements int) bool { return packedBytes.Load()+4*int64(elements) <= packBudget() }

// reserve returns n aligned elements for a copy of weights, which count against the budget until owner is collected, or nil.
func reserve[T any](owner *T, n int) []float32 {
	bytes := int64(4 * n)
	if packedBytes.Add(bytes) > packBudget() {
		packedBytes.Add(-bytes)
		return nil
	}
	memory.NoteShared(bytes)
	runtime.AddCleanup(owner, func(bytes int64) { packedBytes.Add(-bytes) }, bytes)
	return aligned(make([]float32, n+lineWords), n)
}

// Pack copies a right operand that many products will use. It returns nil when too much is packed already;
// products give the same result without it.
func Pack(b Matrix) *Packed {
	b.check()
	width := tilings[active].width
	p := &Packed{rows: b.Rows, cols: b.Cols}
	if p.panels = reserve(p, packedSize(b.Rows, b.Cols)); len(p.panels) == 0 {
		return nil
	}
	w := acquireWorkspace()
	defer w.release()
	for k := 0; k < b.Rows; k += maxDepth {
		w.pack(p.panels[k*width:], b.Rows*width, &b, nil, block{k, min(maxDepth, b.Rows-k), 0, b.Cols})
	}
	return p
}

// block is a rectangle of a right operand.
type block struct{ k, depth, col, cols int }

// pack copies a block of b into panels. With taps, row k starts at taps[k%len(taps)] from row k/len(taps).
func (w *workspace) pack(dst []float32, panelStride int, b *Matrix, taps []int, at block) {
	if b.ColStride != 1 {
		packColumns(dst, panelStride, b, at)
		return
	}
	if taps == nil {
		taps = []int{0}
	}
	offsets := sized(&w.offsets, at.depth+packLookahead)
	row, tap := at.k/len(taps), at.k%len(taps)
	for i := range offsets {
		offsets[i] = row*b.RowStride + taps[tap]
		if tap++; tap == len(taps) {
			row, tap = row+1, 0
		}
	}
	packRows(&rowPacking{dst: dst, src: b.Data[at.col:], offsets: offsets, depth: at.depth, cols: at.cols, panelStride: panelStride})
}

// packColumns packs an operand whose rows are not contiguous, such as a transposed one.
func packColumns(dst []float32, panelStride int, b *Matrix, at block) {
	width := tilings[active].width
	for col := 0; col < at.cols; col += width {
		panel, cols := dst[col/width*panelStride:][:at.depth*width], min(width, at.cols-col)
		if cols < width {
			clear(panel)
		}
		gather(panel, width, Matrix{b.Data[at.k*b.RowStride+(at.col+col)*b.ColStride:], at.depth, cols, b.RowStride, b.ColStride})
	}
}

// gather copies m into rows that are contiguous and stride apart.
func gather(dst []float32, stride int, m Matrix) {
	if m.RowStride == 1 {
		Transpose(dst, stride, m.Data, m.ColStride, m.Cols, m.Rows)
		return
	}
	if m.ColStride == 1 && m.Rows*m.Cols > 0 {
		copyBox(&box{dst: dst, src: m.Data, channels: 1, rows: m.Rows, cols: m.Cols, step: 1, dstRow: stride, srcRow: m.RowStride})
		return
	}
	for j := range m.Cols {
		to, from := j, j*m.ColStride
		for range m.Rows {
			dst[to] = m.Data[from]
			to, from = to+stride, from+m.RowStride
		}
	}
}
