package kernels

// tile is a product of a few rows of A with panels of B, which follow each other and have panelRows rows each.
// The rest is its epilogue, applied in the order of the fields; an empty slice is left out.
type tile struct {
	a, b, c           []float32
	aStride, cStride  int
	rows, cols, depth int
	panelRows         int

	accumulate bool
	integerSums
	rowBias, colBias, residual []float32
	clamp                      bool
	lo, hi                     float32

	// For every lineWords of depth, the tile prefetches one line for each of its rows, aheadStride apart,
	// and then moves on by aheadStep. Each panel starts aheadRows of its rows further on. These may lie outside ahead.
	ahead                             []float32
	aheadStride, aheadStep, aheadRows int
}

// An encoding says what the 32-bit words of a product's operands hold. The generator cannot read a named type.
const (
	plainFloats uint8 = iota
	// int16Pairs is two int16 in each word of both operands.
	int16Pairs
	// signedRows is four bytes in each word, signed in A and unsigned in B; signedColumns is the reverse.
	signedRows
	signedColumns
	// signedBytes is four signed bytes in each word of both, as Arm's dot product takes them.
	signedBytes
)

// integerSums is the part of an epilogue that only integer products have. Their sums are int32, and so is
// what they accumulate. They gain the offsets, and only if there are scales become float32 and go on.
type integerSums struct {
	encoding uint8
	// vnni selects the instruction that sums four products of bytes. Without it, pairs of products must fit int16.
	vnni bool
	// byRow says that there is an offset and a scale for each row, not for each column.
	byRow   bool
	offsets []int32
	scales  []float32
}

// columnStart returns the index in b of a column's first element.
func (t *tile) columnStart(col, width int) int { return (col-col%width)*t.panelRows + col%width }

func floatTileGo(t *tile, width int) {
	for r := range t.rows {
		a := t.a[r*t.aStride:][:t.depth]
		for col := 0; col < t.cols; col += 4 {
			var s0, s1, s2, s3 float32
			at := t.columnStart(col, width)
			for _, factor := range a {
				b := t.b[at : at+4 : at+4]
				s0, s1, s2, s3 = s0+factor*b[0], s1+factor*b[1], s2+factor*b[2], s3+factor*b[3]
				at += width
			}
			sums := [...]float32{s0, s1, s2, s3}
			t.finish(r, col, sums[:min(4, t.cols-col)])
		}
	}
}

// dotTileGo is the tile for a few columns that are contiguous in b, and stride apart.
func dotTileGo(t *tile, stride int) {
	for r := range t.rows {
		for col := range t.cols {
			var sum [1]float32
			for k, factor := range t.a[r*t.aStride:][:t.depth] {
				sum[0] += factor * t.b[col*stride+k]
			}
			t.finish(r, col, sum[:])
		}
	}
}

// finish applies the epilogue to sums that start at a column of row r, and stores them.
func (t *tile) finish(r, col int, sums []float32) {
	at := r*t.cStride + col
	for i, sum := range sums {
		if t.accumulate && t.encoding == plainFloats {
			sum += t.c[at+i]
		}
		if len(t.rowBias) > 0 {
			sum += t.rowBias[r]
		}
		if len(t.colBias) > 0 {
			sum += t.colBias[col+i]
		}
		if len(t.residual) > 0 {
			sum += t.residual[at+i]
		}
		if t.clamp {
			sum = min(max(sum, t.lo), t.hi)
		}
		t.c[at+i] = sum
	}
}

// rowPacking copies depth rows, each found at an offset into src, into panels. It fills up the last panel
// with zeros. Offsets has packLookahead more entries than are used, of any value.
type rowPacking struct {
	dst, src                 []float32
	offsets                  []int
	depth, cols, panelStride int
}

func packRowsGo(p *rowPacking, width int) {
	for k, offset := range p.offsets[:p.depth] {
		row := p.src[offset:][:p.cols]
		for to := k * width; len(row) > 0; to += p.panelStride {
			n := copy(p.dst[to:to+width], row)
			clear(p.dst[to+n : to+width])
			row = row[n:]
		}
	}
}

// interleaving makes count words, each from bytes that lie apart in src: two if pairs is set, else four.
// Each word is XORed with flip, and then each half of a pair loses its half of zero.
type interleaving struct {
	dst          []float32
	src          []byte
	count, apart int
	pairs        bool
	flip, zero   uint32
}
