package kernels

func differencesVector(want, got []float32, l *noiseLanes) int {
	if active != NEON {
		return 0
	}
	n := len(want) &^ 7
	differencesNEON(want[:n], got, (*[5][16]float32)(l))
	return n
}

func roundTripVector(bounded, rounded, src []float32, g Grid, l *noiseLanes) int {
	if active != NEON {
		return 0
	}
	n := len(src) &^ 7
	roundTripNEON(bounded, rounded, src[:n], &[5]float32{g.Step, g.Lo, g.Hi, g.Floor, g.Ceiling}, (*[5][16]float32)(l))
	return n
}
