package kernels

import "math"

// MaxPool writes the largest value in each window of each channel of x, passing over NaN.
func MaxPool(y, x []float32, channels int, w *Window, threads int, scratch Scratch) {
	s := sliding{layout: newLayout(w, true), channels: channels, x: x, y: y}
	s.run(1, threads, scratch)
}

// SumPool writes the sum of each window of each channel of x.
func SumPool(y, x []float32, channels int, w *Window, threads int, scratch Scratch) {
	s := sliding{layout: newLayout(w, true), channels: channels, x: x, y: y, weights: scratch(w.Taps())}
	setAll(s.weights, 1)
	s.run(1, threads, scratch)
}

// sliding moves a window over each channel on its own. Without weights it takes the maximum.
type sliding struct {
	layout
	channels      int
	x, y, weights []float32
	weightStride  int
	Epilogue
}

// slidingWords is how much input is laid out at a time: little enough to stay in the first-level cache.
const slidingWords = 4 << 10

var infinity32 = float32(math.Inf(1))

func (s *sliding) run(batch, threads int, scratch Scratch) {
	total := batch * s.channels
	work := total * s.window.Outputs() * s.window.Taps()
	if work == 0 {
		return
	}
	// An element costs several times what it does in a matrix product.
	threads = max(1, min(threads, 8*work/workPerThread))
	size := max(1, min(slidingWords/s.channel, s.channels))*s.channel + lineWords
	buffer := scratch(threads * size)
	if threads == 1 {
		s.runPart(buffer, 0, total)
		return
	}
	shared := *s
	Parallel(threads, total, func(part, lo, hi int) { shared.runPart(buffer[part*size:][:size], lo, hi) })
}

// runPart computes a range of the channels of the whole batch, as many at a time as fit the buffer.
func (s *sliding) runPart(buffer []float32, lo, hi int) {
	w := acquireWorkspace()
	defer w.release()
	step, outputs := (len(buffer)-lineWords)/s.channel, s.window.Outputs()
	t := stencil{src: buffer, offsets: s.tapOffsets(w), rows: outputs / s.window[2].Out, cols: s.window[2].Out,
		srcChannel: s.channel, srcRow: s.length[2], weightStride: s.weightStride, lo: -infinity32, hi: infinity32}
	if down := s.window[1]; s.window[0].Kernel == 1 && s.shared[1] && down.Stride == down.Dilation {
		t.across = s.window[2].Kernel
		t.stacked = down.Kernel / stackRows * stackRows * t.across
	}
	if s.weights == nil {
		setAll(buffer, -infinity32)
	} else {
		clear(buffer)
	}
	if s.Clamp && len(s.Residual) == 0 {
		t.lo, t.hi = s.Lo, s.Hi
	}
	bias := s.Bias
	if len(bias) == 0 {
		bias = sized(&w.bias, s.channels)
		clear(bias)
	}
	for at := lo; at < hi; at += t.channels {
		first := at % s.channels
		t.channels = min(step, hi-at, s.channels-first)
		t.dst = s.y[at*outputs:][:t.channels*outputs]
		s.fill(buffer, s.x[at*s.window.Inputs():], t.channels)
		if s.weights == nil {
			maxTaps(&t)
			continue
		}
		t.weights, t.bias = s.weights[first*s.weightStride:][:(t.channels-1)*s.weightStride+len(t.offsets)], bias[first:][:t.channels]
		weighTaps(&t)
		if len(s.Residual) > 0 {
			s.finish(t.dst, at*outputs)
		}
	}
}

func setAll(dst []float32, value float32) {
	if math.Float32bits(value) == 0 || len(dst) == 0 {
		clear(dst)
		return
	}
	dst[0] = value
	for n := 1; n < len(dst); n *= 2 {
		copy(dst[n:], dst[:n])
	}
}
