package kernels

// Winograd's F(4x4, 3x3) makes a square of 16 outputs from a patch of 36 inputs with 36 multiplications for each
// channel and filter, in place of 144. Patches and filters are transformed, each of the 36 points is then one
// matrix product over the channels, and the sums are transformed back. In between, channels are the last axis, so
// that a transform is plain vector arithmetic.
const (
	squareSide = 4
	patchSide  = 6
	points     = patchSide * patchSide
	// biasPoint is the point that every output of a square takes once.
	biasPoint = patchSide + 1
	// bandSquares is about how many squares go through the products together: enough to pay for reading the filters.
	bandSquares = 48
)

// WinogradFilters are constant filters, transformed once for many convolutions.
type WinogradFilters struct{ panels []float32 }

// TakesWinograd reports whether c runs by Winograd's method. It depends on sizes alone, and so does the result.
func (c *Conv) TakesWinograd() bool {
	// With fewer squares the time goes into reading filters that are four times the size.
	const fewestSquares = 12
	// What transforming a channel or a filter costs at each point, in multiplications.
	const transformCost = 24
	plain := func(a Axis) bool { return a.Kernel == 3 && a.Stride == 1 && a.Dilation == 1 && a.Pad >= 0 }
	w := &c.Window
	if c.encoding != plainFloats || c.Groups != 1 || w[0] != UnitAxis || !plain(w[1]) || !plain(w[2]) {
		return false
	}
	squares, pairs := divideUp(w[1].Out, squareSide)*divideUp(w[2].Out, squareSide), c.Channels*c.Filters
	return squares >= fewestSquares && pairs > 0 &&
		points*squares*(pairs+transformCost*(c.Channels+c.Filters)) < w.Outputs()*w.Taps()*pairs
}

// PackWinograd transforms 3x3 filters. Like Pack, it may return nil.
func PackWinograd(weights []float32, filters, channels int) *WinogradFilters {
	f := new(WinogradFilters)
	if f.panels = reserve(f, points*packedSize(channels, filters)); f.panels == nil {
		return nil
	}
	transformFilters(f.panels, weights, filters, channels)
	return f
}

// transformFilters writes, for each point, a packed matrix with a row for each channel and a column for each filter.
func transformFilters(dst, weights []float32, filters, channels int) {
	const taps = 3
	w := acquireWorkspace()
	defer w.release()
	width, size := tilings[active].width, packedSize(channels, filters)
	run := wholeLines(channels * width)
	buffer := sized(&w.panels, (taps*taps+patchSide*taps+patchSide)*run+taps*taps*channels*width)
	byTap, half, whole, byChannel := buffer, buffer[taps*taps*run:], buffer[(taps+patchSide)*taps*run:], buffer[len(buffer)-taps*taps*channels*width:]
	for first := 0; first < filters; first += width {
		clear(byChannel)
		Transpose(byChannel, width, weights[first*channels*taps*taps:], channels*taps*taps, min(width, filters-first), channels*taps*taps)
		copyBox(&box{dst: byTap, src: byChannel, channels: taps * taps, rows: channels, cols: width, step: 1,
			dstChannel: run, dstRow: width, srcChannel: width, srcRow: taps * taps * width})
		mix(ofFilters, &mixing{dst: half, src: byTap, length: taps * run, dstStep: taps * run, srcStep: taps * run, groups: 1})
		for i := range patchSide {
			mix(ofFilters, &mixing{dst: whole, src: half[i*taps*run:], length: run, dstStep: run, srcStep: run, groups: 1})
			for j := range patchSide {
				copy(dst[(i*patchSide+j)*size+first*channels:], whole[j*run:][:channels*width])
			}
		}
	}
}

// winograd is a convolution cut into bands, which are whole rows of squares.
type winograd struct {
	Conv
	panels []float32
	// down and across count an image's squares, and bandRows the most rows of them in a band.
	down, across, bandRows int
	// inLine and outLine are the numbers of channels and of filters, filled up to whole cache lines.
	inLine, outLine int
}

// band holds the buffers of one band. Patches and sums have a plane for each point, with a line for each square.
type band struct {
	image, rows, patches, sums []float32
	patchPlane, sumPlane       int
}

func (c *Conv) winograd(threads int, scratch Scratch) {
	g := winograd{Conv: *c, down: divideUp(c.Window[1].Out, squareSide), across: divideUp(c.Window[2].Out, squareSide),
		inLine: wholeLines(c.Channels), outLine: wholeLines(c.Filters)}
	if c.Winograd != nil {
		g.panels = c.Winograd.panels
	} else {
		g.panels = scratch(points * packedSize(c.Channels, c.Filters))
		transformFilters(g.panels, c.Weights, c.Filters, c.Channels)
	}
	threads = max(1, min(threads, len(c.Y)*c.Channels/workPerThread))
	g.bandRows = divideUp(g.down, max(g.down*g.across/bandSquares, divideUp(threads, c.Batch)))
	bands := c.Batch * divideUp(g.down, g.bandRows)
	if threads == 1 {
		g.runBands(g.newBand(scratch), 0, bands)
	} else {
		shared, buffers := g, make([]band, min(threads, bands))
		for i := range buffers {
			buffers[i] = g.newBand(scratch)
		}
		Parallel(threads, bands, func(part, lo, hi int) { shared.runBands(buffers[part], lo, hi) })
	}
	c.finish(c.Y[:c.Batch*c.Filters*c.Window.Outputs()], 0)
}

func (g *winograd) newBand(scratch Scratch) band {
	line, squares := max(g.inLine, g.outLine), g.bandRows*g.across
	// The extra line keeps the planes from sharing cache sets.
	b := band{patchPlane: squares*g.inLine + lineWords, sumPlane: squares*g.outLine + lineWords}
	b.image, b.rows = scratch((g.bandRows*squareSide+2)*g.paddedWidth()*line), scratch(patchSide*g.paddedWidth()*line)
	b.patches, b.sums = scratch(points*b.patchPlane), scratch(points*b.sumPlane)
	return b
}

func (g *winograd) paddedWidth() int { return g.across*squareSide + 2 }

func (g *winograd) runBands(b band, lo, hi int) {
	perImage := divideUp(g.down, g.bandRows)
	for i := lo; i < hi; i++ {
		image, first := i/perImage, i%perImage*g.bandRows
		rows := min(g.bandRows, g.down-first)
		g.transformInputs(&b, g.X[image*g.Channels*g.Window.Inputs():], first, rows)
		g.multiplyPoints(&b, rows*g.across)
		g.transformOutputs(&b, g.Y[image*g.Filters*g.Window.Outputs():], first, rows)
	}
}

func (g *winograd) transformInputs(b *band, x []float32, first, rows int) {
	vertical, horizontal, line := g.Window[1], g.Window[2], g.inLine
	row, height := g.paddedWidth()*line, rows*squareSide+2
	clear(b.image[:height*row])
	cols := min(horizontal.In, g.paddedWidth()-horizontal.Pad)
	for r := range height {
		if at := first*squareSide + r - vertical.Pad; at >= 0 && at < vertical.In && cols > 0 {
			Transpose(b.image[r*row+horizontal.Pad*line:], line, x[at*horizontal.In:], g.Window.Inputs(), g.Channels, cols)
		}
	}
	for r := range rows {
		mix(ofInputs, &mixing{dst: b.rows, src: b.image[r*squareSide*row:], length: row, dstStep: row, srcStep: row, groups: 1})
		for i := range patchSide {
			mix(ofInputs, &mixing{dst: b.patches[i*patchSide*b.patchPlane+r*g.across*line:], src: b.rows[i*row:], length: line,
				dstStep: b.patchPlane, srcStep: line, groups: g.across, dstGroup: line, srcGroup: squareSide * line})
		}
	}
}

func (g *winograd) multiplyPoints(b *band, squares int) {
	w := acquireWorkspace()
	defer w.release()
	for point := range points {
		filters := Packed{g.panels[point*packedSize(g.Channels, g.Filters):], g.Channels, g.Filters}
		p := Product{A: Matrix{b.patches[point*b.patchPlane:], squares, g.Channels, g.inLine, 1}, B: Dense(nil, g.Channels, g.Filters),
			Packed: &filters, C: b.sums[point*b.sumPlane:], Stride: g.outLine}
		if point == biasPoint {
			p.Bias = g.Bias
		}
		p.runIn(w, 1)
	}
}

func (g *winograd) transformOutputs(b *band, y []float32, first, rows int) {
	height, width, line := g.Window[1].Out, g.Window[2].Out, g.outLine
	row := g.across * squareSide * line
	for r := range rows {
		for i := range patchSide {
			mix(ofOutputs, &mixing{dst: b.rows[i*row:], src: b.sums[i*patchSide*b.sumPlane+r*g.across*line:], length: line,
				dstStep: line, srcStep: b.sumPlane, groups: g.across, dstGroup: squareSide * line, srcGroup: line})
		}
		mix(ofOutputs, &mixing{dst: b.image, src: b.rows, length: width * line, dstStep: width * line, srcStep: row, groups: 1})
		top := (first + r) * squareSide
		Transpose(y[top*width:], height*width, b.image, line, min(squareSide, height-top)*width, g.Filters)
	}
}

func wholeLines(n int) int { return divideUp(n, lineWords) * lineWords }
