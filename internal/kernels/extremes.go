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
func NextOutside(x []float32, lo, hi float32) int { return nextOutside(x, lo, hi) }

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
