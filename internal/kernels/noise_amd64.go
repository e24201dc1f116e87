package kernels

// differencesVector sums the leading whole vectors, and returns the number of elements that it took.
func differencesVector(want, got []float32, l *noiseLanes) int {
	n, lanes := len(want)&^15, (*[5][16]float32)(l)
	switch {
	case n == 0 || active < AVX2:
		return 0
	case active == AVX512:
		differencesAVX512(want[:n], got, lanes)
	default:
		differencesAVX2(want[:n], got, lanes)
	}
	return n
}

// roundTripVector rounds the leading whole vectors, and returns the number of elements that it took.
func roundTripVector(bounded, rounded, src []float32, g Grid, l *noiseLanes) int {
	n, lanes := len(src)&^15, (*[5][16]float32)(l)
	grid := [5]float32{g.Step, g.Lo, g.Hi, g.Floor, g.Ceiling}
	switch {
	case n == 0 || active < AVX2:
		return 0
	case active == AVX512:
		roundTripAVX512(bounded, rounded, src[:n], &grid, lanes)
	default:
		roundTripAVX2(bounded, rounded, src[:n], &grid, lanes)
	}
	return n
}
