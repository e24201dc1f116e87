package kernels

// RowStats writes the minimum, maximum and sum of each row of n > 0 elements of x.
// Where a sum is not finite, the extremes beside it mean nothing.
func RowStats(x []float32, n int, lo, hi, sum []float32) {
	if rows := len(x) / n; rows > 0 {
		rowStats(x[:rows*n], n, lo[:rows], hi[:rows], sum[:rows])
	}
}

// ColumnStats folds each row of x, of len(lo) > 0 elements, into the columns' minima, maxima and sums.
// Where a sum is not finite, the extremes beside it mean nothing.
func ColumnStats(x, lo, hi, sum []float32) {
	if width := len(lo); len(x) >= width {
		columnStats(x[:len(x)/width*width], lo, hi[:width], sum[:width])
	}
}

// NextOutside returns the index of the first element that is NaN or outside [lo, hi], or else len(x). lo <= hi.
func NextOutside(x []float32, lo, hi float32) int {
	i := skipInside(x, lo, hi)
	return i + nextOutsideGo(x[i:], lo, hi)
}

func columnStats(x, lo, hi, sum []float32) {
	// Few rows at a time keep the strided reads in streams that the prefetcher follows.
	const blockRows = 8
	width, done := len(lo), 0
	for start := 0; start < len(x); start += blockRows * width {
		done = columnStatsVector(x[start:], min(blockRows, (len(x)-start)/width), lo, hi, sum)
	}
	if done < width {
		columnStatsGo(x[done:], width, lo[done:], hi[done:], sum[done:])
	}
}

// rowTails holds 16 lanes of zeros and 16 of ones; a window on it selects the last lanes of a vector.
var rowTails = func() (lanes [32]uint32) {
	for i := range 16 {
		lanes[16+i] = 1<<32 - 1
	}
	return lanes
}()

// rowTail selects, in the last vector of a row of n, the lanes that the whole vectors before it do not cover.
func rowTail(n, lanes int) *uint32 { return &rowTails[16-lanes+(n-1)%lanes+1] }

func rowStatsGo(x []float32, n int, lo, hi, sum []float32) {
	for r := range lo {
		least, most, total := x[r*n], x[r*n], float32(0)
		for _, v := range x[r*n:][:n] {
			if v < least {
				least = v
			}
			if v > most {
				most = v
			}
			total += v
		}
		lo[r], hi[r], sum[r] = least, most, total
	}
}

// columnStatsGo covers the first len(lo) columns of rows that are stride apart.
func columnStatsGo(x []float32, stride int, lo, hi, sum []float32) {
	for start := 0; start < len(x); start += stride {
		for c, v := range x[start:][:len(lo)] {
			if v < lo[c] {
				lo[c] = v
			}
			if v > hi[c] {
				hi[c] = v
			}
			sum[c] += v
		}
	}
}

func nextOutsideGo(x []float32, lo, hi float32) int {
	for i, v := range x {
		if v >= lo && v <= hi {
			continue
		}
		return i
	}
	return len(x)
}
