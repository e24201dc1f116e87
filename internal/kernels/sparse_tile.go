package kernels

const (
	// sparseDepth is the number of terms that a sparse tile sums in one go: one for each bit of a column's mask.
	sparseDepth = 64
	// A sparse tile has one of two heights. Its part of A then stays in the first-level cache, and a column's sums in registers.
	shortStrip, tallStrip = 64, 96
)

// marking sets bit k of each mask if element k of its column is not zero. b holds sparseDepth elements for each mask,
// of which there is one at least.
type marking struct {
	masks []uint64
	b     []float32
}

func markNonzerosGo(m *marking) {
	for col := range m.masks {
		var mask uint64
		for k, v := range m.b[col*sparseDepth:][:sparseDepth] {
			if v != 0 {
				mask |= 1 << k
			}
		}
		m.masks[col] = mask
	}
}

// sparseTile multiplies a strip of A with the marked elements of some columns of B. Its vectors run down the strip, so all
// three matrices are transposed: a has height elements for each of the sparseDepth in a column of b, and sums for each column.
type sparseTile struct {
	a, b, sums []float32
	// masks has one more element than there are columns, of any value.
	masks        []uint64
	height, cols int
	// The sums of column j start from the elements at start[j*startStride:].
	start       []float32
	startStride int

	// Each column prefetches two runs of sparseDepth elements, aheadStride apart, until aheadRuns are done.
	// These may lie outside ahead.
	ahead                  []float32
	aheadStride, aheadRuns int
}

func sparseTileGo(t *sparseTile) {
	for col, mask := range t.masks[:t.cols] {
		sums := t.sums[col*t.height:][:t.height]
		copy(sums, t.start[col*t.startStride:])
		for k, factor := range t.b[col*sparseDepth:][:sparseDepth] {
			if mask>>k&1 == 0 {
				continue
			}
			for i, a := range t.a[k*t.height:][:len(sums)] {
				sums[i] += a * factor
			}
		}
	}
}
