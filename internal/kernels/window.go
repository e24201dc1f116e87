package kernels

// Axis says how a window slides along one axis: tap t of output o reads position o*Stride+t*Dilation-Pad.
// Positions outside [0, In) are padding.
type Axis struct {
	In, Out                       int
	Kernel, Stride, Dilation, Pad int
}

// Position returns the input position that a tap of an output reads.
func (a Axis) Position(out, tap int) int { return out*a.Stride + tap*a.Dilation - a.Pad }

// inside returns the range of i below n for which start+i*Stride is not padding.
func (a Axis) inside(start, n int) (lo, hi int) {
	return divideUp(max(-start, 0), a.Stride), min(n, divideUp(max(a.In-start, 0), a.Stride))
}

// Window is the geometry of a convolution or a pool. One with fewer than three axes starts with unit axes.
type Window [3]Axis

// UnitAxis is an axis that a window does not have.
var UnitAxis = Axis{In: 1, Out: 1, Kernel: 1, Stride: 1, Dilation: 1}

// Inputs returns the number of elements in one channel of the input.
func (w *Window) Inputs() int { return w[0].In * w[1].In * w[2].In }

// Outputs returns the number of elements in one channel of the output.
func (w *Window) Outputs() int { return w[0].Out * w[1].Out * w[2].Out }

// Taps returns the number of elements in the window.
func (w *Window) Taps() int { return w[0].Kernel * w[1].Kernel * w[2].Kernel }

// pointwise reports whether every output reads just the input at its own position.
func (w *Window) pointwise() bool {
	for _, a := range w {
		if a.Kernel != 1 || a.Pad != 0 || a.In != a.Out || a.Stride != 1 {
			return false
		}
	}
	return true
}

// Each calls visit for every tap of one output that is not padding, with the input's index in its channel.
func (w *Window) Each(out int, visit func(tap, in int)) {
	o0, o1, o2 := out/(w[1].Out*w[2].Out), out/w[2].Out%w[1].Out, out%w[2].Out
	for t0 := range w[0].Kernel {
		i0 := w[0].Position(o0, t0)
		for t1 := range w[1].Kernel {
			i1 := w[1].Position(o1, t1)
			if i0 < 0 || i0 >= w[0].In || i1 < 0 || i1 >= w[1].In {
				continue
			}
			for t2 := range w[2].Kernel {
				if i2 := w[2].Position(o2, t2); i2 >= 0 && i2 < w[2].In {
					visit((t0*w[1].Kernel+t1)*w[2].Kernel+t2, (i0*w[1].In+i1)*w[2].In+i2)
				}
			}
		}
	}
}

// Patch writes what one output reads from each channel of x, in the order of a filter's weights, with zeros
// for padding. It fills dst, whose length is a multiple of Taps.
func (w *Window) Patch(dst, x []float32, out int) {
	clear(dst)
	taps, inputs := w.Taps(), w.Inputs()
	w.Each(out, func(tap, in int) {
		for to, from := tap, in; to < len(dst); to, from = to+taps, from+inputs {
			dst[to] = x[from]
		}
	})
}

// Scatter is the transpose of taking patches. It adds to one channel of the input the matrix that has a row
// for each tap and a column for each output.
func (w *Window) Scatter(channel, matrix []float32) {
	if n := w.Inputs(); w.pointwise() {
		Add(channel[:n], channel[:n], matrix[:n])
		return
	}
	for tap := range w.Taps() {
		t0, t1, t2 := tap/(w[1].Kernel*w[2].Kernel), tap/w[2].Kernel%w[1].Kernel, tap%w[2].Kernel
		lo0, hi0 := w[0].inside(w[0].Position(0, t0), w[0].Out)
		lo1, hi1 := w[1].inside(w[1].Position(0, t1), w[1].Out)
		lo2, hi2 := w[2].inside(w[2].Position(0, t2), w[2].Out)
		for o0 := lo0; o0 < hi0 && lo2 < hi2; o0++ {
			for o1 := lo1; o1 < hi1; o1++ {
				to := (w[0].Position(o0, t0)*w[1].In+w[1].Position(o1, t1))*w[2].In + w[2].Position(lo2, t2)
				for _, v := range matrix[((tap*w[0].Out+o0)*w[1].Out+o1)*w[2].Out:][lo2:hi2] {
					channel[to] += v
					to += w[2].Stride
				}
			}
		}
	}
}
