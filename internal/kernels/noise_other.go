//go:build !amd64 && !arm64

package kernels

func differencesVector(_, _ []float32, _ *noiseLanes) int { return 0 }

func roundTripVector(_, _, _ []float32, _ Grid, _ *noiseLanes) int { return 0 }
