package kernels

// gridTrial is one candidate grid for each column of a block. See Grids.Try.
type gridTrial struct {
	x, importance      []float32
	step, middle       []float32
	loss, scale, zero  []float32
	factor, centre     float32
	lo, hi, one, least float32
}

// gridPacking turns a block into words of integers. See Grids.Pack.
type gridPacking struct {
	words, x    []float32
	scale, zero []float32
	lo, hi      float32
	bits, count int
}
