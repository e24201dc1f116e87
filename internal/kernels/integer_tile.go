package kernels

import (
	"math"
	"slices"
	"sync"

	"golang.org/x/sys/cpu"
)

func tileGo(t *tile, width int) {
	if t.encoding == plainFloats {
		floatTileGo(t, width)
	} else {
		integerTileGo(t, width)
	}
}

func integerTileGo(t *tile, width int) {
	for r := range t.rows {
		for col := range t.cols {
			var sum int32
			for k, a := range t.a[r*t.aStride:][:t.depth] {
				sum += dotWords(t.encoding, math.Float32bits(a), math.Float32bits(t.b[k*width+col]))
			}
			t.finishInteger(r, col, sum)
		}
	}
}

func dotWords(encoding uint8, a, b uint32) int32 {
	switch encoding {
	case int16Pairs:
		return int32(int16(a))*int32(int16(b)) + int32(a)>>16*(int32(b)>>16)
	case signedColumns:
		a, b = b, a
	}
	var sum int32
	for shift := 0; shift < 32; shift += 8 {
		sum += int32(int8(a>>shift)) * int32(uint8(b>>shift))
	}
	return sum
}

func (t *tile) finishInteger(r, col int, sum int32) {
	result, channel := &t.c[r*t.cStride+col], col
	if t.byRow {
		channel = r
	}
	if t.accumulate {
		sum += int32(math.Float32bits(*result))
	}
	if len(t.offsets) > 0 {
		sum += t.offsets[channel]
	}
	if len(t.scales) == 0 {
		*result = math.Float32frombits(uint32(sum))
		return
	}
	t.finish(r, col, []float32{float32(sum) * t.scales[channel]})
}

// hasVNNI reports whether the tier in use can sum four products of bytes in one instruction.
func hasVNNI() bool { return active == AVX512 && cpu.X86.HasAVX512VNNI && vnniAgrees() }

// vnniAgrees tries the VNNI loops before they are trusted, since the tests reach them only on such a CPU.
var vnniAgrees = sync.OnceValue(func() bool { return byteTilesAgree(true, 0xffffffff) })

// byteTilesAgree compares every size of tile with its twin, on bytes that keep only the bits in mask.
func byteTilesAgree(vnni bool, mask uint32) bool {
	const depth = lineWords + 3
	shape := tilings[active]
	words := make([]float32, depth*shape.width)
	for i := range words {
		words[i] = math.Float32frombits(uint32(i+1) * 0x9e3779b1 & mask)
	}
	sameBits := func(a, b float32) bool { return math.Float32bits(a) == math.Float32bits(b) }
	for _, e := range []uint8{signedRows, signedColumns} {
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
