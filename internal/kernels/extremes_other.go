//go:build !amd64 && !arm64

package kernels

func rowStats(x []float32, n int, lo, hi, sum []float32) { rowStatsGo(x, n, lo, hi, sum) }

func columnStatsVector(_ []float32, _ int, _, _, _ []float32) int { return 0 }

func skipInside(_ []float32, _, _ float32) int { return 0 }
