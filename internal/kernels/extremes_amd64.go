package kernels

func rowStats(x []float32, n int, lo, hi, sum []float32) {
	switch {
	case Active() >= AVX512 && n >= 16:
		rowStatsAVX512(&x[0], len(lo), n, rowTail(n, 16), &lo[0], &hi[0], &sum[0])
	case Active() >= AVX2 && n >= 8:
		rowStatsAVX2(&x[0], len(lo), n, rowTail(n, 8), &lo[0], &hi[0], &sum[0])
	default:
		rowStatsGo(x, n, lo, hi, sum)
	}
}

// columnStatsVector folds some rows into the columns that fill whole vectors, and returns how many those are.
func columnStatsVector(x []float32, rows int, lo, hi, sum []float32) int {
	switch width := len(lo); {
	case Active() >= AVX512 && width >= 16:
		columnStatsAVX512(&x[0], rows, width, width/16, &lo[0], &hi[0], &sum[0])
		return width &^ 15
	case Active() >= AVX2 && width >= 8:
		columnStatsAVX2(&x[0], rows, width, width/8, &lo[0], &hi[0], &sum[0])
		return width &^ 7
	}
	return 0
}

// skipInside returns an index before which every element is inside [lo, hi].
func skipInside(x []float32, lo, hi float32) int {
	switch {
	case Active() >= AVX512 && len(x) >= 16:
		return nextOutsideAVX512(&x[0], len(x)&^15, lo, hi)
	case Active() >= AVX2 && len(x) >= 8:
		return nextOutsideAVX2(&x[0], len(x)&^7, lo, hi)
	}
	return 0
}
