package kernels

func rowStats(x []float32, n int, lo, hi, sum []float32) {
	if active == NEON && n >= 4 {
		rowStatsNEON(&x[0], len(lo), n, rowTail(n, 4), &lo[0], &hi[0], &sum[0])
	} else {
		rowStatsGo(x, n, lo, hi, sum)
	}
}

func columnStatsVector(x []float32, rows int, lo, hi, sum []float32) int {
	width := len(lo)
	if active != NEON || width < 4 {
		return 0
	}
	columnStatsNEON(&x[0], rows, width, width/4, &lo[0], &hi[0], &sum[0])
	return width &^ 3
}

func skipInside(x []float32, lo, hi float32) int {
	if active != NEON || len(x) < 16 {
		return 0
	}
	return nextOutsideNEON(&x[0], len(x)&^15, lo, hi)
}
