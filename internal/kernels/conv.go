package kernels

// Scratch returns n elements of arbitrary content that last as long as the operation that asks for them.
type Scratch func(n int) []float32

// Conv is a convolution over a batch in which channels come before positions.
type Conv struct {
	Window Window
	// Channels and Filters count the input and output channels of all groups together.
	Batch, Groups, Channels, Filters int
	X, Weights, Y                    []float32
	// Winograd, if set, was made from Weights.
	Winograd *WinogradFilters
	Epilogue

	// For integers, X and Weights hold words of several channels, and padding is such a word.
	integerSums
	padding float32
}

// Depthwise reports whether each of several channels has one filter of its own.
func (c *Conv) Depthwise() bool {
	return c.Groups > 1 && c.Groups == c.Channels && c.Groups == c.Filters
}

// Run computes Y. Every element is summed in the same order whatever the number of threads.
func (c *Conv) Run(threads int, scratch Scratch) {
	switch {
	case c.Batch*c.Filters*c.Window.Outputs() == 0:
	case c.encoding == plainFloats && c.Depthwise():
		c.depthwise(threads, scratch)
	case c.TakesWinograd():
		c.winograd(threads, scratch)
	default:
		c.multiply(threads, scratch)
	}
}

// multiply takes each group as the product of its filters, read where they lie, with the input's patches.
func (c *Conv) multiply(threads int, scratch Scratch) {
	channels, filters := c.Channels/c.Groups, c.Filters/c.Groups
	inputs, outputs, depth := c.Window.Inputs(), c.Window.Outputs(), channels*c.Window.Taps()
	p := Product{Stride: outputs, Epilogue: Epilogue{Clamp: c.Clamp, Lo: c.Lo, Hi: c.Hi}, integerSums: c.integerSums}
	p.dots = c.encoding == plainFloats
	w := acquireWorkspace()
	defer w.release()
	bands := newBands(&c.Window, channels)
	laidOut := scratch(bands.words)
	for band := range bands.count {
		l, start := bands.layout(band)
		if p.B = Dense(nil, depth, l.window.Outputs()); !c.Window.pointwise() {
			p.B.Data, p.B.RowStride, p.taps = laidOut[:channels*l.channel], l.channel, l.tapOffsets(w)
		}
		for i := range c.Batch * c.Groups {
			if x := c.X[i*channels*inputs:]; p.taps == nil {
				p.B.Data = x
			} else {
				l.fillOnThreads(threads, p.B.Data, x, channels, c.padding, i == 0)
			}
			first, at := i%c.Groups*filters, i*filters*outputs+start
			p.A, p.rowBias = Dense(c.Weights[first*depth:], filters, depth), rest(c.Bias, first)
			p.C, p.Residual = c.Y[at:], rest(c.Residual, at)
			p.offsets, p.scales = rest(c.offsets, first), rest(c.scales, first)
			p.SkipZeros(c.X[i*channels*inputs:][:channels*inputs])
			p.runIn(w, threads)
		}
	}
}

func (c *Conv) depthwise(threads int, scratch Scratch) {
	s := sliding{layout: newLayout(&c.Window, true), channels: c.Channels, x: c.X, y: c.Y,
		weights: c.Weights, weightStride: c.Window.Taps(), Epilogue: c.Epilogue}
	s.run(c.Batch, threads, scratch)
}
