package kernels

import (
	"math"
	"slices"
	"testing"
)

// A CPU with VNNI reaches the loops for narrow bytes only here.
func TestByteTilesMatchTheirTwin(t *testing.T) {
	if !slices.Contains(Available(), AVX512) {
		t.Skip("only AVX-512 multiplies bytes")
	}
	defer Use(AVX512)()
	if !byteTilesAgree(false, 0x3f3f3f3f, signedRows, signedColumns) {
		t.Error("the tiles differ from their twin on narrow bytes")
	}
	if byteTilesAgree(false, 0xffffffff, signedRows, signedColumns) {
		t.Error("the comparison misses sums that saturate")
	}
	if hasVNNI() && !byteTilesAgree(true, 0xffffffff, signedRows, signedColumns) {
		t.Error("the VNNI tiles differ from their twin")
	}
}

func TestDotTileMatchesItsTwin(t *testing.T) {
	rows, words := tilings[active].rows, make([]float32, dotColumns*maxDepth)
	for i := range words {
		words[i] = float32(i*i%13 - 6)
	}
	for depth := 1; depth <= 50; depth++ {
		cols := 1 + depth%max(1, tilings[active].strays)
		got, want := make([]float32, rows*cols), make([]float32, rows*cols)
		dots := tile{a: words, b: words, c: got, aStride: depth + 1, cStride: cols, rows: rows, cols: cols, depth: depth, rowBias: words}
		dotTile(&dots)
		dots.c = want
		if dotTileGo(&dots, maxDepth); !slices.Equal(got, want) {
			t.Errorf("depth %d: got %v, want %v", depth, got, want)
		}
	}
}

// byteTilesAgree compares every size of tile with its twin, on bytes that keep only the bits in mask.
func byteTilesAgree(vnni bool, mask uint32, encodings ...uint8) bool {
	const depth = lineWords + 3
	shape := tilings[active]
	words := make([]float32, depth*shape.width)
	for i := range words {
		words[i] = math.Float32frombits(uint32(i+1) * 0x9e3779b1 & mask)
	}
	sameBits := func(a, b float32) bool { return math.Float32bits(a) == math.Float32bits(b) }
	for _, e := range encodings {
		for rows := shape.rows; rows > 0; rows /= 2 {
			for cols := shape.width; cols > 0; cols -= shape.width / 3 {
				got, want := make([]float32, rows*cols), make([]float32, rows*cols)
				t := tile{a: words, b: words, c: got, aStride: depth, cStride: cols, rows: rows, cols: cols, depth: depth,
					integerSums: integerSums{encoding: e, vnni: vnni}, ahead: words}
				runTile(&t)
				t.c = want
				if integerTileGo(&t, shape.width); !slices.EqualFunc(got, want, sameBits) {
					return false
				}
			}
		}
	}
	return true
}
