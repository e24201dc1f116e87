package kernels

// rowTails holds 16 lanes of zeros and 16 of ones; a window on it selects the last lanes of a vector.
var rowTails = func() (lanes [32]uint32) {
	for i := range 16 {
		lanes[16+i] = 1<<32 - 1
	}
	return lanes
}()

// rowTail selects, in the last vector of a row of n, the lanes that the whole vectors before it do not cover.
func rowTail(n, lanes int) *uint32 { return &rowTails[16-lanes+(n-1)%lanes+1] }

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

func columnStats(x, lo, hi, sum []float32) {
	// Few rows at a time keep the strided reads in streams that the prefetcher follows.
	const blockRows = 8
	width, done := len(lo), 0
	for start := 0; start < len(x); start += blockRows * width {
		rows := min(blockRows, (len(x)-start)/width)
		switch {
		case Active() >= AVX512 && width >= 16:
			columnStatsAVX512(&x[start], rows, width, width/16, &lo[0], &hi[0], &sum[0])
			done = width &^ 15
		case Active() >= AVX2 && width >= 8:
			columnStatsAVX2(&x[start], rows, width, width/8, &lo[0], &hi[0], &sum[0])
			done = width &^ 7
		}
	}
	if done < width {
		columnStatsGo(x[done:], width, lo[done:], hi[done:], sum[done:])
	}
}

func nextOutside(x []float32, lo, hi float32) int {
	i := 0
	switch {
	case Active() >= AVX512 && len(x) >= 16:
		i = nextOutsideAVX512(&x[0], len(x)&^15, lo, hi)
	case Active() >= AVX2 && len(x) >= 8:
		i = nextOutsideAVX2(&x[0], len(x)&^7, lo, hi)
	}
	return i + nextOutsideGo(x[i:], lo, hi)
}
