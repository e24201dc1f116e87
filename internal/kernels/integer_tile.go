package kernels

import (
	"math"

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
			first := t.columnStart(col, width)
			for k, a := range t.a[r*t.aStride:][:t.depth] {
				sum += dotWords(t.encoding, math.Float32bits(a), math.Float32bits(t.b[first+k*width]))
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
		if encoding == signedBytes {
			sum += int32(int8(a>>shift)) * int32(int8(b>>shift))
		} else {
			sum += int32(int8(a>>shift)) * int32(uint8(b>>shift))
		}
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
func hasVNNI() bool { return active == AVX512 && cpu.X86.HasAVX512VNNI }

// hasDotProduct is hasVNNI for arm64, whose instruction wants both operands signed.
func hasDotProduct() bool { return active == NEON && cpu.ARM64.HasASIMDDP }
