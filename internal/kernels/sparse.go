package kernels

import "math"

// About half of what a Relu gives is zero, and as much of its gradient. A sparse product spends nothing on those elements
// of B. Its result differs from a dense one's by the order of the sums, and where zero meets a factor that is not finite.

const (
	// What a sparse product spends besides its multiplications, in those of a dense one: on passing an element of B,
	// and on moving one of A, B or C.
	passCost, aCost, bCost, cCost = 0.12, 8, 8, 10
	// sparseWords bounds the copy of B, and mostSparseCols its columns, whose sums then stay in the second-level cache.
	sparseWords, mostSparseCols = 256 << 10, 400
	// fewestSparseCols at a time are needed to pay for transposing A.
	fewestSparseCols = 48
	// probes put the share of zeros within a few hundredths.
	probes = 256
)

// SkipZeros makes the product sparse if that is quicker. All its fields must be set, and B's elements come from source.
func (p *Product) SkipZeros(source []float32) { p.sparse = p.sparsePays(source) }

func (p *Product) sparsePays(source []float32) bool {
	rows, depth, cols := float64(p.A.Rows), float64(p.A.Cols), float64(p.B.Cols)
	if p.encoding != plainFloats || p.Packed != nil || p.Accumulate || len(p.Bias) > 0 || p.A.Cols*fewestSparseCols > sparseWords {
		return false
	}
	spared := 1 - passCost - aCost/min(cols, float64(p.sparseCols())) - bCost/rows - cCost/depth
	return spared > 0 && len(source) > 0 && tilings[active].sparseTerm*density(source)*float64(inStrips(p.A.Rows))/rows < spared
}

// inStrips returns the height of all the strips that cover some rows.
func inStrips(rows int) int {
	const step = tallStrip - shortStrip
	return max(divideUp(rows, step)*step, shortStrip)
}

// density estimates the share of x that is not zero. Steps of the golden ratio fall in with no period of the data.
func density(x []float32) float64 {
	nonzeros, at, step := 0, 0, int(float64(len(x))/math.Phi)|1
	for range probes {
		if x[at] != 0 {
			nonzeros++
		}
		if at += step; at >= len(x) {
			at -= len(x)
		}
	}
	return float64(nonzeros) / probes
}

func (p *Product) sparseCols() int { return min(sparseWords/max(p.A.Cols, 1), mostSparseCols) }

// runSparsePart computes a rectangle of C, a run of columns at a time.
func (p *Product) runSparsePart(w *workspace, rowLo, rowHi, colLo, colHi int) {
	span := divideUp(colHi-colLo, divideUp(colHi-colLo, p.sparseCols()))
	for col := colLo; col < colHi; col += span {
		cols := min(span, colHi-col)
		b := p.markColumns(w, col, cols)
		for row := rowLo; row < rowHi; {
			height := stripHeight(rowHi - row)
			rows := min(height, rowHi-row)
			p.storeStrip(p.multiplyStrip(w, b, row, rows, height), row, rows, height, col, cols)
			row += rows
		}
	}
}

// stripHeight prefers the tall strip, which loads less for each multiplication, unless too few rows would be left for a short one.
func stripHeight(rows int) int {
	if rows <= shortStrip || rows > tallStrip && rows <= 2*shortStrip {
		return shortStrip
	}
	return tallStrip
}

// markedColumns are some columns of B as sparse tiles take them, in one block after another of sparseDepth rows.
type markedColumns struct {
	marking
	cols int
}

func (p *Product) markColumns(w *workspace, col, cols int) markedColumns {
	count := divideUp(p.A.Cols, sparseDepth) * cols
	b := markedColumns{marking{sized(&w.masks, count+1), aligned(sized(&w.panels, count*sparseDepth+lineWords), count*sparseDepth)}, cols}
	for k := 0; k < p.A.Cols; k += sparseDepth {
		at, m := block{k, min(sparseDepth, p.A.Cols-k), col, cols}, b.from(k)
		m.masks, m.b = m.masks[:cols], m.b[:cols*sparseDepth]
		if at.depth < sparseDepth {
			clear(m.b)
		}
		p.transposeBlock(w, m.b, at)
		markNonzeros(&m)
	}
	return b
}

// from returns the blocks from row k on.
func (b *markedColumns) from(k int) marking {
	return marking{b.masks[k/sparseDepth*b.cols:], b.b[k*b.cols:]}
}

// transposeBlock writes the columns of a block of B, sparseDepth apart.
func (p *Product) transposeBlock(w *workspace, dst []float32, at block) {
	if b := &p.B; p.taps == nil {
		gather(dst, sparseDepth, Matrix{b.Data[at.k*b.RowStride+at.col*b.ColStride:], at.cols, at.depth, b.ColStride, b.RowStride})
		return
	}
	width := tilings[active].width
	panels := sized(&w.columns, packedSize(at.depth, at.cols))
	w.pack(panels, at.depth*width, &p.B, p.taps, at)
	for col := 0; col < at.cols; col += width {
		Transpose(dst[col*sparseDepth:], sparseDepth, panels[col*at.depth:], width, at.depth, min(width, at.cols-col))
	}
}

// multiplyStrip returns the transposed product of some rows of A with b, from their bias on.
func (p *Product) multiplyStrip(w *workspace, b markedColumns, row, rows, height int) []float32 {
	size := (sparseDepth + 1 + b.cols) * height
	buffer := aligned(sized(&w.rows, size+lineWords), size)
	t := sparseTile{a: buffer[:sparseDepth*height], start: buffer[sparseDepth*height:][:height], sums: buffer[(sparseDepth+1)*height:],
		height: height, cols: b.cols, aheadStride: max(p.A.RowStride, p.A.ColStride), aheadRuns: height}
	if rows < height {
		clear(t.a)
	}
	clear(t.start)
	copy(t.start, rest(p.rowBias, row))
	from := func(row, k int) []float32 { return rest(p.A.Data, row*p.A.RowStride+k*p.A.ColStride) }
	for k := 0; k < p.A.Cols; k += sparseDepth {
		gather(t.a, height, Matrix{from(row, k), min(sparseDepth, p.A.Cols-k), rows, p.A.ColStride, p.A.RowStride})
		if t.ahead = from(row, k+sparseDepth); k+sparseDepth >= p.A.Cols {
			t.ahead = from(row+rows, 0)
		}
		block := b.from(k)
		t.b, t.masks = block.b, block.masks[:b.cols+1]
		runSparseTile(&t)
		t.start, t.startStride = t.sums, height
	}
	return t.sums
}

// storeStrip turns the sums back, and applies the rest of the epilogue.
func (p *Product) storeStrip(sums []float32, row, rows, height, col, cols int) {
	at := row*p.Stride + col
	Transpose(p.C[at:], p.Stride, sums, height, cols, rows)
	if cols == p.Stride {
		rows, cols = 1, rows*cols
	}
	for range rows {
		p.finish(p.C[at:][:cols], at)
		at += p.Stride
	}
}
