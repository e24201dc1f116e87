package kernels

// withTail completes a routine that handles whole groups of eight only. The two after it do so for any width.
func withTail[To, From any](whole, twin func(dst []To, src []From)) func(dst []To, src []From) {
	return func(dst []To, src []From) {
		n := len(src) &^ 7
		whole(dst, src)
		twin(dst[n:], src[n:])
	}
}

func withQuantizeTail(lanes int, whole quantizeRoutine) quantizeRoutine {
	return func(dst []byte, src []float32, scale, lo, hi float32, zero int32) {
		n := len(src) &^ (lanes - 1)
		whole(dst, src, scale, lo, hi, zero)
		quantizeTwin(dst[n:], src[n:], scale, lo, hi, zero)
	}
}

func withDequantizeTail(lanes int, whole dequantizeRoutine) dequantizeRoutine {
	return func(dst []float32, src []byte, scale float32, zero, flip int32) {
		n := len(src) &^ (lanes - 1)
		whole(dst, src, scale, zero, flip)
		dequantizeTwin(dst[n:], src[n:], scale, zero, flip)
	}
}

// byStrips makes a transpose from a routine that turns a row of blocks of 8 by 8. It goes by tiles that stay in
// cache. At an edge the last block overlaps the one before it.
func byStrips(strip func(dst *float32, dstStride int, src *float32, srcStride, blocks int)) transposeRoutine {
	return func(dst []float32, dstStride int, src []float32, srcStride, rows, cols int) {
		const block, tile = 8, 32
		if rows < block || cols < block {
			transposeTwin(dst, dstStride, src, srcStride, rows, cols)
			return
		}
		for left := 0; left < cols; {
			left = min(left, cols-block)
			blocks := min(tile, cols-left) / block
			for top := 0; top < rows; top += block {
				top = min(top, rows-block)
				strip(&dst[left*dstStride+top], dstStride, &src[top*srcStride+left], srcStride, blocks)
			}
			left += blocks * block
		}
	}
}
