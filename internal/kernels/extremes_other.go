//go:build !amd64

package kernels

func rowStats(x []float32, n int, lo, hi, sum []float32) { rowStatsGo(x, n, lo, hi, sum) }

func columnStats(x, lo, hi, sum []float32) { columnStatsGo(x, len(lo), lo, hi, sum) }

func nextOutside(x []float32, lo, hi float32) int { return nextOutsideGo(x, lo, hi) }
