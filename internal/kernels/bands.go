package kernels

// bandWords bounds the laid-out copy of a convolution's input, which for a whole image is several times its size.
const bandWords = 1 << 20

// bands cuts a convolution's outputs along their first axis into runs whose inputs are laid out one after another.
type bands struct {
	window Window
	// size is the length of a band along axis, and count the number of bands.
	axis, size, count int
	// words is the most that the layout of one band takes.
	words int
}

func newBands(w *Window, channels int) bands {
	b := bands{window: *w}
	for b.axis < len(w)-1 && w[b.axis].Out == 1 {
		b.axis++
	}
	length := w[b.axis].Out
	if b.size, b.count = length, 1; w.pointwise() {
		return b
	}
	b.size = divideUp(length, max(1, divideUp(channels*newLayout(w, false).channel, bandWords)))
	b.count = divideUp(length, b.size)
	first, _ := b.layout(0)
	last, _ := b.layout(b.count - 1)
	b.words = channels * max(first.channel, last.channel)
	return b
}

// layout returns that of band i, and the index of its first output.
func (b *bands) layout(i int) (l layout, first int) {
	w := b.window
	a, start := &w[b.axis], i*b.size
	first = start * (w.Outputs() / a.Out)
	a.Out, a.Pad = min(b.size, a.Out-start), a.Pad-start*a.Stride
	return newLayout(&w, false), first
}
