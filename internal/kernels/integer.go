package kernels

import "math"

// Integers are the 8-bit operands of a product or a convolution, and what becomes of its exact int32 sums.
// A channel is one line of the weights.
type Integers struct {
	X, Weights Bytes
	// Packed, if set, was made from Weights.
	Packed *IntegerWeights
	// Offsets, if any, are added to the sums, one for each channel.
	Offsets []int32
	// Scales, one for each channel, turn the sums into float32, to which the epilogue is then applied.
	// Without them the result holds the bits of the int32 sums, and there must be no epilogue.
	Scales []float32
}

// plan returns the weights to use, or nil if they must be converted now, the form for X, and the tiles' settings.
func (n *Integers) plan(w *workspace, quads uint8) (*IntegerWeights, wordForm, integerSums) {
	if len(n.Offsets) > 0 && len(n.Offsets) < n.Weights.Lines || len(n.Scales) > 0 && len(n.Scales) < n.Weights.Lines {
		panic("kernels: fewer offsets or scales than channels")
	}
	sums := integerSums{encoding: int16Pairs, byRow: quads == signedRows, offsets: n.Offsets, scales: n.Scales}
	switch {
	case n.Packed == nil || n.Packed.form == centredPairs:
		return n.Packed, centredPairs, sums
	case !n.X.oneZero():
		return nil, centredPairs, sums
	}
	form := unsignedQuads
	_, zero := n.X.unsigned(0)
	if hasDotProduct() {
		quads, form, zero = signedBytes, signedQuads, zero-128
	}
	sums.encoding, sums.vnni, sums.offsets = quads, hasVNNI(), sized(&w.corrections, n.Weights.Lines)
	for i, sum := range n.Packed.sums {
		if sums.offsets[i] = -zero * sum; len(n.Offsets) > 0 {
			sums.offsets[i] += n.Offsets[i]
		}
	}
	return n.Packed, form, sums
}

// Multiply writes the dense matrix with a row for each line of X and a column for each line of Weights.
func (n *Integers) Multiply(y []float32, e Epilogue, threads int, scratch Scratch) {
	w := acquireWorkspace()
	defer w.release()
	weights, form, sums := n.plan(w, signedColumns)
	depth := n.X.wordDepth(form)
	p := Product{A: n.X.words(scratch(n.X.Lines*depth), form), C: y, Epilogue: e, integerSums: sums}
	if weights != nil {
		p.B, p.Packed = Dense(nil, depth, n.Weights.Lines), weights.packed
	} else {
		p.B = n.Weights.words(scratch(n.Weights.Lines*depth), form).T()
	}
	p.Run(threads)
}

// Convolve runs c with these operands in place of its X and Weights. Of X, only Data, Signed and one zero point count.
func (n *Integers) Convolve(c Conv, threads int, scratch Scratch) {
	w := acquireWorkspace()
	defer w.release()
	weights, form, sums := n.plan(w, signedRows)
	x := Bytes{Signed: n.X.Signed, Lines: c.Window.Inputs(), Depth: c.Channels / c.Groups, Across: true, Zeros: n.X.Zeros[:1]}
	channels := x.wordDepth(form)
	c.integerSums, c.Channels, c.X = sums, channels*c.Groups, scratch(c.Batch*c.Groups*channels*x.Lines)
	for i := range c.Batch * c.Groups {
		x.Data = n.X.Data[i*x.Depth*x.Lines:]
		x.words(c.X[i*channels*x.Lines:], form)
	}
	if _, zero := x.unsigned(0); form != centredPairs {
		c.padding = math.Float32frombits(uint32(zero)*0x01010101 ^ form.signBits())
	}
	if weights == nil {
		c.Weights = n.Weights.words(scratch(c.Filters*n.Weights.wordDepth(form)), form).Data
	} else {
		c.Weights = weights.words.Data
	}
	c.Run(threads, scratch)
}
