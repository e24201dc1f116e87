package kernels

// patchWords is how much of the matrix of patches is written out at a time: it fits the second-level cache.
const patchWords = 128 << 10

// WeightGradient overwrites Weights with their gradient, taking Y as the gradient of the result.
func (c *Conv) WeightGradient(threads int, scratch Scratch) {
	if c.Batch*c.Window.Outputs() == 0 || len(c.Weights) == 0 {
		clear(c.Weights)
		return
	}
	w := acquireWorkspace()
	defer w.release()
	if c.Depthwise() {
		l := newLayout(&c.Window, false)
		c.depthwiseWeightGradient(&l, l.tapOffsets(w), scratch)
	} else {
		c.denseWeightGradient(w, threads, scratch)
	}
}

func (c *Conv) denseWeightGradient(w *workspace, threads int, scratch Scratch) {
	channels, filters := c.Channels/c.Groups, c.Filters/c.Groups
	inputs, outputs, depth := c.Window.Inputs(), c.Window.Outputs(), channels*c.Window.Taps()
	bands, width, rows := newBands(&c.Window, channels), tilings[active].width, depth
	var laidOut, patches []float32
	if !c.Window.pointwise() {
		longest, _ := bands.layout(0)
		rows = min(depth, max(patchWords/longest.window.Outputs()/width, 1)*width)
		laidOut, patches = scratch(bands.words), scratch(rows*longest.window.Outputs())
	}
	for band := range bands.count {
		l, start := bands.layout(band)
		taps, length := l.tapOffsets(w), l.window.Outputs()
		for i := range c.Batch * c.Groups {
			x := c.X[i*channels*inputs:]
			if laidOut != nil {
				l.fillOnThreads(threads, laidOut, x, channels, 0, i == 0)
				x = patches
			}
			for first := 0; first < depth; first += rows {
				count := min(rows, depth-first)
				for row := 0; row < count && laidOut != nil; row++ {
					k := first + row
					copy(patches[row*length:][:length], laidOut[k/len(taps)*l.channel+taps[k%len(taps)]:])
				}
				p := Product{A: Matrix{c.Y[i*filters*outputs+start:], filters, length, outputs, 1}, B: Dense(x, count, length).T(),
					C: c.Weights[i%c.Groups*filters*depth+first:], Stride: depth, Accumulate: band > 0 || i >= c.Groups}
				p.SkipZeros(x[:count*length])
				p.Run(threads)
			}
		}
	}
}

func (c *Conv) depthwiseWeightGradient(l *layout, taps []int, scratch Scratch) {
	step, outputs := max(slidingWords/l.channel, 1), c.Window.Outputs()
	laidOut := scratch(step * l.channel)
	clear(laidOut)
	clear(c.Weights)
	for first, total := 0, c.Batch*c.Channels; first < total; first += step {
		count := min(step, total-first)
		l.fill(laidOut, c.X[first*c.Window.Inputs():], count)
		for i := range count {
			g, sums := c.Y[(first+i)*outputs:][:outputs], c.Weights[(first+i)%c.Channels*len(taps):]
			for tap, offset := range taps {
				sums[tap] += Dot(g, laidOut[i*l.channel+offset:])
			}
		}
	}
}
