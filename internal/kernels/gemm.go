package kernels

// Epilogue is what is done to a result before it is stored, in the order of the fields.
type Epilogue struct {
	// Bias has one value for each column of a product, or each output channel of a convolution.
	Bias []float32
	// Residual is laid out like the result, and is added to it. It must not overlap the result.
	Residual []float32
	Clamp    bool
	Lo, Hi   float32
}

// finish adds the residual from an index on to some results that have their bias, and clamps them.
func (e *Epilogue) finish(results []float32, at int) {
	if len(e.Residual) > 0 {
		Add(results, results, e.Residual[at:][:len(results)])
	}
	if e.Clamp {
		Clamp(results, results, e.Lo, e.Hi)
	}
}

// Product is C = A*B. Every element is summed in the same order whatever the number of threads.
type Product struct {
	A, B Matrix
	// Packed, if set, is Pack(B), and then B.Data is not read.
	Packed *Packed
	C      []float32
	// Stride is the distance between the rows of C; 0 means B.Cols.
	Stride int
	// Accumulate adds the product to what C holds.
	Accumulate bool
	Epilogue

	// A convolution has its bias by row, and len(taps) rows of B for each RowStride.
	rowBias []float32
	taps    []int
	// dots lets a few columns beyond the last whole vector go to a dot tile, which sums in another order.
	dots bool
	// sparse is set by SkipZeros.
	sparse bool
	integerSums
}

// workPerThread is the number of multiplications below which waking another thread costs more than it saves.
const workPerThread = 1 << 21

// Run computes the product. On one thread it allocates nothing once warm.
func (p Product) Run(threads int) {
	w := acquireWorkspace()
	defer w.release()
	p.runIn(w, threads)
}

// runIn serves a caller with many small products, whose workers would contend for the workspaces.
func (p *Product) runIn(w *workspace, threads int) {
	if p.Stride == 0 {
		p.Stride = p.B.Cols
	}
	if p.A.Rows == 0 || p.B.Cols == 0 {
		return
	}
	p.check()
	threads = min(threads, p.A.Rows*p.A.Cols*p.B.Cols/workPerThread)
	if threads > 1 {
		p.runParallel(threads)
	} else {
		p.runPart(w, 0, p.A.Rows, 0, p.B.Cols)
	}
}

func (p *Product) check() {
	rows, cols := p.A.Rows, p.B.Cols
	if p.A.Cols != p.B.Rows || p.Packed != nil && (p.Packed.rows != p.B.Rows || p.Packed.cols != cols) {
		panic("kernels: the sizes of a product's operands do not match")
	}
	p.A.check()
	if p.Packed == nil && p.taps == nil {
		p.B.check()
	}
	Matrix{p.C, rows, cols, p.Stride, 1}.check()
	for _, addend := range [...]Matrix{{p.Residual, rows, cols, p.Stride, 1}, Dense(p.Bias, 1, cols), Dense(p.rowBias, rows, 1)} {
		if len(addend.Data) > 0 {
			addend.check()
		}
	}
}

// runParallel shares out columns if there are enough, since then no thread repeats another's packing.
func (p Product) runParallel(threads int) {
	shape, rows, cols := tilings[active], p.A.Rows, p.B.Cols
	run := func(rowLo, rowHi, colLo, colHi int) {
		w := acquireWorkspace()
		defer w.release()
		p.runPart(w, rowLo, min(rowHi, rows), colLo, min(colHi, cols))
	}
	if panels := divideUp(cols, shape.width); panels >= 4*threads || cols > rows {
		Parallel(threads, panels, func(_, lo, hi int) { run(0, rows, lo*shape.width, hi*shape.width) })
		return
	}
	Parallel(threads, divideUp(rows, shape.rows), func(_, lo, hi int) { run(lo*shape.rows, hi*shape.rows, 0, cols) })
}

// runPart computes a rectangle of C, one cache-sized block of B at a time.
func (p *Product) runPart(w *workspace, rowLo, rowHi, colLo, colHi int) {
	if p.A.Cols == 0 {
		p.finishEmpty()
		return
	}
	if p.sparse {
		p.runSparsePart(w, rowLo, rowHi, colLo, colHi)
		return
	}
	shape, total := tilings[active], p.A.Cols
	depth := divideUp(total, divideUp(total, maxDepth))
	panels := divideUp(colHi-colLo, shape.width)
	span := shape.width * divideUp(panels, divideUp(panels, shape.block/max(depth, 64)/shape.width))
	for col := colLo; col < colHi; col += span {
		for k := 0; k < total; k += depth {
			at := block{k, min(depth, total-k), col, min(span, colHi-col)}
			p.multiplyBlock(w, at, p.panelsOf(w, at), rowLo, rowHi)
		}
	}
}

// finishEmpty handles a product without terms, which is its epilogue alone.
func (p *Product) finishEmpty() {
	t := tile{c: p.C, cStride: p.Stride, rows: p.A.Rows, cols: p.B.Cols, accumulate: p.Accumulate, integerSums: p.integerSums,
		clamp: p.Clamp, lo: p.Lo, hi: p.Hi}
	p.setEpilogue(&t, 0, 0)
	tileGo(&t, tilings[active].width)
}

// panelSet is a block of B in panels of so many rows, and the distance from each of them to the one that is needed next.
type panelSet struct {
	data       []float32
	rows, next int
}

func (p *Product) panelsOf(w *workspace, at block) panelSet {
	width := tilings[active].width
	cols := divideUp(at.cols, width) * width
	if p.Packed == nil {
		size := cols * at.depth
		set := panelSet{data: aligned(sized(&w.panels, size+lineWords), size), rows: at.depth}
		w.pack(set.data, at.depth*width, &p.B, p.taps, at)
		return set
	}
	set := panelSet{data: p.Packed.panels[at.col*p.B.Rows+at.k*width:], rows: p.B.Rows, next: at.depth * width}
	if at.k+at.depth == p.B.Rows {
		set.next = cols*set.rows - at.k*width
	}
	return set
}

// multiplyBlock takes a few rows of A at a time across all the panels of a block. Meanwhile it prefetches
// whichever operand holds the weights, since those come from main memory.
func (p *Product) multiplyBlock(w *workspace, at block, b panelSet, rowLo, rowHi int) {
	shape, last := tilings[active], at.k+at.depth == p.A.Cols
	t := tile{cStride: p.Stride, rows: shape.rows, depth: at.depth, panelRows: b.rows, accumulate: p.Accumulate || at.k > 0,
		clamp: last && p.Clamp, lo: p.Lo, hi: p.Hi}
	t.encoding, t.vnni, t.byRow = p.encoding, p.vnni, p.byRow
	aim := func(row, col, cols int, b []float32) {
		if t.b, t.c, t.cols = b, p.C[row*p.Stride+col:], cols; last {
			p.setEpilogue(&t, row, col)
		}
	}
	stray, columns := p.strayColumns(w, at, b)
	for row := rowLo; row < rowHi; row += t.rows {
		for t.rows > rowHi-row {
			t.rows, stray = t.rows/2, 0
		}
		t.a, t.aStride = p.rowsOfA(w, row, rowLo, rowHi, at)
		if ahead := b.next + (row-rowLo)*at.depth; b.next > 0 && row-rowLo < shape.width && ahead < len(b.data) {
			t.ahead, t.aheadStride, t.aheadStep, t.aheadRows = b.data[ahead:], lineWords, t.rows*lineWords, b.rows
		} else if t.rows*t.aStride < len(t.a) {
			t.ahead, t.aheadStride, t.aheadStep, t.aheadRows = t.a[t.rows*t.aStride:], t.aStride, lineWords, 0
		} else {
			t.ahead, t.aheadStride, t.aheadStep, t.aheadRows = t.a, 0, 0, 0
		}
		if cols := at.cols - stray; cols > 0 {
			aim(row, at.col, cols, b.data)
			runTile(&t)
		}
		if stray > 0 {
			aim(row, at.col+at.cols-stray, stray, columns)
			dotTile(&t)
		}
	}
}

// strayColumns returns the number of columns that a dot tile should take from the end of a block, and a copy of
// them. A map of 7x7 has one, for which an ordinary tile would spend a quarter of its time.
func (p *Product) strayColumns(w *workspace, at block, b panelSet) (int, []float32) {
	width := tilings[active].width
	stray := at.cols % (width / 3)
	if !p.dots || stray == 0 || stray > tilings[active].strays || at.depth < 2*lineWords*min(stray, 2) {
		return 0, nil
	}
	columns, first := aligned(sized(&w.columns, dotColumns*maxDepth+lineWords), dotColumns*maxDepth), at.cols-stray
	Transpose(columns, maxDepth, b.data[(first-first%width)*b.rows+first%width:], width, at.depth, dotColumns)
	return stray, columns
}

func (p *Product) setEpilogue(t *tile, row, col int) {
	t.rowBias, t.colBias, t.residual = rest(p.rowBias, row), rest(p.Bias, col), rest(p.Residual, row*p.Stride+col)
	if p.byRow {
		col = row
	}
	t.offsets, t.scales = rest(p.offsets, col), rest(p.scales, col)
}

// rowsOfA returns contiguous rows from one on, and their stride. A is read where it lies unless it is transposed. Then it
// is copied a cache line's worth of rows at a time, which must be asked for in order from first.
func (p *Product) rowsOfA(w *workspace, row, first, end int, at block) ([]float32, int) {
	data := p.A.Data[row*p.A.RowStride+at.k*p.A.ColStride:]
	if p.A.ColStride == 1 {
		return data, p.A.RowStride
	}
	copied, done := sized(&w.rows, lineWords*at.depth), (row-first)%lineWords
	if done == 0 {
		gather(copied, at.depth, Matrix{data, min(lineWords, end-row), at.depth, p.A.RowStride, p.A.ColStride})
	}
	return copied[done*at.depth:], at.depth
}

// rest skips n elements of an optional slice.
func rest[T any](optional []T, n int) []T { return optional[min(n, len(optional)):] }
