package kernels

// layout is a padded copy of an input in which every tap of a window finds its values for successive outputs
// side by side, so that they can be loaded as vectors. It is much smaller than a copy for each tap.
//
// Each channel becomes several planes. Along a shared axis there is one plane for each phase of the stride,
// and the taps of that phase read it at different shifts. Along any other axis each tap has its own plane,
// exactly as long as the output, which makes the outputs contiguous across the axis before it too.
type layout struct {
	window Window
	shared [3]bool
	// variants and length are the number of planes along each axis, and their size.
	variants, length [3]int
	plane, channel   int
}

// newLayout keeps all of a tap's values contiguous, or with byRow only those for one row of the output.
func newLayout(w *Window, byRow bool) layout {
	l := layout{window: *w, plane: 1, channel: 1}
	for i, a := range w {
		l.variants[i], l.length[i] = a.Kernel, a.Out
		if l.plane == 1 || byRow && i == len(w)-1 {
			phases := min(a.Kernel, a.Stride/gcd(a.Stride, a.Dilation))
			length := a.Out + (a.Kernel-1)*a.Dilation/a.Stride
			if length <= a.Kernel*a.Out/phases {
				l.shared[i], l.variants[i], l.length[i] = true, phases, length
			}
		}
		l.plane *= l.length[i]
		l.channel *= l.variants[i] * l.length[i]
	}
	return l
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// tapOffsets returns where in a channel each tap finds its value for the first output.
func (l *layout) tapOffsets(w *workspace) []int {
	offsets := sized(&w.taps, l.window.Taps())
	for tap := range offsets {
		plane, shift, later := 0, 0, len(offsets)
		for i, a := range l.window {
			later /= a.Kernel
			t := tap / later % a.Kernel
			plane, shift = plane*l.variants[i]+t%l.variants[i], shift*l.length[i]
			if l.shared[i] {
				shift += t * a.Dilation / a.Stride
			}
		}
		offsets[tap] = plane*l.plane + shift
	}
	return offsets
}

// fill copies channels of x into dst. It leaves the padding alone, so that one preparation of dst serves many fills.
func (l *layout) fill(dst, x []float32, channels int) {
	w := &l.window
	if channels == 0 {
		return
	}
	dst, x = dst[:channels*l.channel], x[:channels*w.Inputs()]
	b := box{channels: channels, step: w[2].Stride, dstChannel: l.channel, dstRow: l.length[2],
		srcChannel: w.Inputs(), srcRow: w[1].Stride * w[2].In}
	for v0 := range l.variants[0] {
		lo0, hi0, from0 := l.span(0, v0)
		for v1 := range l.variants[1] {
			lo1, hi1, from1 := l.span(1, v1)
			for v2 := range l.variants[2] {
				lo2, hi2, from2 := l.span(2, v2)
				plane := dst[((v0*l.variants[1]+v1)*l.variants[2]+v2)*l.plane:]
				b.rows, b.cols = hi1-lo1, hi2-lo2
				for i0 := lo0; i0 < hi0 && b.rows > 0 && b.cols > 0; i0++ {
					b.dst = plane[(i0*l.length[1]+lo1)*l.length[2]+lo2:]
					b.src = x[((from0+(i0-lo0)*w[0].Stride)*w[1].In+from1)*w[2].In+from2:]
					copyBox(&b)
				}
			}
		}
	}
}

// wordsPerThread is the number of elements below which waking another thread to copy them costs more than it saves.
const wordsPerThread = 128 << 10

// fillOnThreads is fill, which first writes the padding if dst is fresh.
func (l *layout) fillOnThreads(threads int, dst, x []float32, channels int, padding float32, fresh bool) {
	if threads = min(threads, channels*l.channel/wordsPerThread); threads > 1 {
		shared := *l
		Parallel(threads, channels, func(_, lo, hi int) {
			shared.fillOnThreads(1, dst[lo*shared.channel:], x[lo*shared.window.Inputs():], hi-lo, padding, fresh)
		})
		return
	}
	if fresh {
		setAll(dst[:channels*l.channel], padding)
	}
	l.fill(dst, x, channels)
}

// span returns the part of a plane along one axis that is not padding, and the input position where it starts.
func (l *layout) span(axis, variant int) (lo, hi, from int) {
	a := &l.window[axis]
	start := variant * a.Dilation
	if l.shared[axis] {
		start %= a.Stride
	}
	start -= a.Pad
	lo, hi = a.inside(start, l.length[axis])
	return lo, hi, start + lo*a.Stride
}
