package kernels

// box copies channels of rows of cols elements, which lie step apart in src and side by side in dst.
// No count is zero.
type box struct {
	dst, src                   []float32
	channels, rows, cols, step int
	dstChannel, dstRow         int
	srcChannel, srcRow         int
}

func copyBoxGo(b *box) {
	for c := range b.channels {
		for r := range b.rows {
			dst, src := b.dst[c*b.dstChannel+r*b.dstRow:][:b.cols], b.src[c*b.srcChannel+r*b.srcRow:]
			if b.step == 1 {
				copy(dst, src)
				continue
			}
			for i := range dst {
				dst[i] = src[i*b.step]
			}
		}
	}
}

// stencil computes dense channels of rows of cols outputs, each from the elements of src at the offsets from
// its own position. No count is zero, dst ends with the last output, and src may be read up to lineWords beyond the last element used.
//
// A weighted sum starts from the channel's bias and ends clamped to [lo, hi]. A maximum starts from lo.
//
// The first stacked offsets are stacks of stackRows rows of across taps, each row srcRow beyond the one before. A kernel
// may take a stack's taps by columns, in which one load serves several rows of outputs.
type stencil struct {
	dst, src             []float32
	offsets              []int
	channels, rows, cols int
	srcChannel, srcRow   int
	weights, bias        []float32
	weightStride         int
	lo, hi               float32
	stacked, across      int
}

const stackRows = 3

func (s *stencil) eachRow(do func(channel int, dst, src []float32)) {
	for c := range s.channels {
		for r := range s.rows {
			do(c, s.dst[(c*s.rows+r)*s.cols:][:s.cols], s.src[c*s.srcChannel+r*s.srcRow:])
		}
	}
}

func weighTapsGo(s *stencil) {
	s.eachRow(func(c int, dst, src []float32) {
		weights := s.weights[c*s.weightStride:][:len(s.offsets)]
		for i := range dst {
			sum := s.bias[c]
			for t, offset := range s.offsets {
				sum += weights[t] * src[offset+i]
			}
			dst[i] = min(max(sum, s.lo), s.hi)
		}
	})
}

func maxTapsGo(s *stencil) {
	s.eachRow(func(_ int, dst, src []float32) {
		for i := range dst {
			best := s.lo
			for _, offset := range s.offsets {
				if v := src[offset+i]; v > best {
					best = v
				}
			}
			dst[i] = best
		}
	})
}
