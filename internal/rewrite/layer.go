package rewrite

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/onnxio"
	"qtool/internal/tensor"
)

// layer is a node with constant weights and an optional bias, seen as a linear map from input channels to
// output channels. Its methods change working copies, which store writes to the graph.
type layer struct {
	node *ir.Node
	// add is the Add after the node that supplies the bias, for operators that have no input for one.
	add      *ir.Node
	weightAt int
	// The weights are [groups][rows][columns][taps]. Rows are output channels, unless transposed.
	groups, rows, columns, taps int
	transposed                  bool
	// The channel axes, counted from the end.
	inAxis, outAxis int

	weights, bias []float32 // nil until changed
	// inner is what has happened to the value between node and add.
	inner channelMap
}

// layerOf recognises Conv, ConvTranspose, Gemm and MatMul. It returns nil for other nodes, and for kept ones.
func (c *Context) layerOf(n *ir.Node) *layer {
	if !n.Is("Conv", "ConvTranspose", "Gemm", "MatMul") || !wellFormed(n, 2) || !isWeight(n.Input(1)) {
		return nil
	}
	shape := n.Input(1).Const.Shape
	l := &layer{node: n, weightAt: 1, groups: n.Int("group", 1), inAxis: 1 - len(shape), outAxis: 1 - len(shape)}
	if len(shape) < 2 || n.Is("Gemm", "MatMul") != (len(shape) == 2) || l.groups < 1 || shape[0]%l.groups != 0 ||
		n.Float("alpha", 1) != 1 || n.Float("beta", 1) != 1 {
		return nil
	}
	l.rows, l.columns, l.taps = shape[0]/l.groups, shape[1], tensor.Count(shape[2:])
	l.transposed = !n.Is("Conv") && n.Int("transB", 0) == 0
	if n.Int("transA", 0) != 0 {
		l.inAxis = -2
	}
	return c.withBias(l)
}

// maxWeightCopies is the most layers that may each get their own rescaled copy of a weight that they share.
// Two copies in 8 bits are still half the size of the original.
const maxWeightCopies = 2

// rescalable is layerOf for the passes that change weights only to quantize them better.
func (c *Context) rescalable(n *ir.Node) *layer {
	if l := c.layerOf(n); l != nil && n.Input(1).NumUses() <= maxWeightCopies {
		return l
	}
	return nil
}

// gainOf recognises a normalisation, or a Mul, that ends by multiplying the last axis by a constant vector.
// Only the output side of such a layer can be changed.
func (c *Context) gainOf(n *ir.Node) *layer {
	if !n.Is("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization", "Mul") || !wellFormed(n, 2) {
		return nil
	}
	l := &layer{node: n, weightAt: 1, rows: 1, columns: 1, taps: 1, inAxis: -1, outAxis: -1}
	if n.Is("Mul") && n.Input(0).IsConst() {
		l.weightAt = 0
	}
	gain := n.Input(l.weightAt)
	if !isWeight(gain) || gain.Const.Rank() != 1 || gain.Const.Len() == 1 {
		return nil
	}
	l.groups = gain.Const.Len()
	return c.withBias(l)
}

func isWeight(v *ir.Value) bool { return v.IsConst() && isFloat(v.Const.Type) && v.Const.Len() > 0 }

// withBias finds l's bias, and returns nil if that is not a plain vector or if the layer is kept.
func (c *Context) withBias(l *layer) *layer {
	l.inner = scaling(l.outAxis, 1)
	if next := soleReader(l.node.Output(0)); !l.hasBiasInput() && next.Is("Add") {
		if a := affineOf(next); a != nil && a.axis == l.outAxis && len(a.shift) == l.outputs() {
			l.add = next
		}
	}
	bias := l.node.Input(2)
	if c.kept(l.node, l.add) || bias != nil && (!isWeight(bias) || !slices.Equal(bias.Const.Shape, []int{l.outputs()})) {
		return nil
	}
	return l
}

// producerOf returns the layer, found by recognise, whose output is v.
func producerOf(v *ir.Value, recognise func(*ir.Node) *layer) *layer {
	n := v.Producer()
	if a := affineOf(n); a != nil && n.Is("Add") {
		n = a.in.Producer()
	}
	if l := recognise(n); l != nil && l.output() == v {
		return l
	}
	return nil
}

func (l *layer) hasBiasInput() bool {
	return l.node.Is("Conv", "ConvTranspose", "Gemm", "LayerNormalization")
}

func (l *layer) last() *ir.Node {
	if l.add != nil {
		return l.add
	}
	return l.node
}

func (l *layer) output() *ir.Value { return l.last().Output(0) }

func (l *layer) weight() *tensor.Tensor { return l.node.Input(l.weightAt).Const }

func (l *layer) outputs() int {
	if l.transposed {
		return l.groups * l.columns
	}
	return l.groups * l.rows
}

func (l *layer) inputs() int { return l.groups * l.rows * l.columns * l.groups / l.outputs() }

// biasInput returns where the bias is or would be. The node is nil if an Add is needed first.
func (l *layer) biasInput() (*ir.Node, int) {
	switch {
	case l.hasBiasInput():
		return l.node, 2
	case l.add != nil && l.add.Input(0).IsConst():
		return l.add, 0
	}
	return l.add, 1
}

func (l *layer) hasBias() bool {
	n, i := l.biasInput()
	return l.bias != nil || n != nil && n.Input(i) != nil
}

// currentWeights and currentBias must not be written to.
func (l *layer) currentWeights() []float32 {
	if l.weights != nil {
		return l.weights
	}
	return l.weight().Floats()
}

func (l *layer) currentBias() []float32 {
	switch n, i := l.biasInput(); {
	case l.bias != nil:
		return l.bias
	case l.hasBias():
		return floats(n.Input(i))
	}
	return make([]float32, l.outputs())
}

// each visits the taps that join one input channel to one output channel.
func (l *layer) each(weights []float32, visit func(out, in int, taps []float32)) {
	for g := range l.groups {
		for row := g * l.rows; row < (g+1)*l.rows; row++ {
			for column := g * l.columns; column < (g+1)*l.columns; column++ {
				if l.transposed {
					visit(column, row, weights[:l.taps])
				} else {
					visit(row, column, weights[:l.taps])
				}
				weights = weights[l.taps:]
			}
		}
	}
}

// scaleWeights multiplies each row of the weights, or else each column, by its channel's scale.
func (l *layer) scaleWeights(m channelMap, byRow bool) {
	from, length := l.currentWeights(), l.columns*l.taps
	if l.weights == nil {
		l.weights = make([]float32, len(from))
	}
	factors := make([]float32, length)
	for row := range l.groups * l.rows {
		if byRow {
			factors = factors[:1]
			factors[0], _ = m.at(row)
		} else if row%l.rows == 0 {
			for i := range factors {
				factors[i], _ = m.at(row/l.rows*l.columns + i/l.taps)
			}
		}
		kernels.Mul(l.weights[row*length:][:length], from[row*length:][:length], factors)
	}
}

// responseTo returns what each output gains when m's shifts are added to the inputs.
func (l *layer) responseTo(m channelMap) []float64 {
	sums, shifts, weights := make([]float64, l.outputs()), make([]float64, l.inputs()), l.currentWeights()
	for in := range shifts {
		_, shift := m.at(in)
		shifts[in] = float64(shift)
	}
	for row := range l.groups * l.rows {
		first := row / l.rows * l.columns
		for tap := range l.taps {
			from := weights[row*l.columns*l.taps+tap:]
			if l.transposed {
				for j := range l.columns {
					sums[first+j] += float64(from[j*l.taps]) * shifts[row]
				}
				continue
			}
			var sum float64
			for j, shift := range shifts[first:][:l.columns] {
				sum += float64(from[j*l.taps]) * shift
			}
			sums[row] += sum
		}
	}
	return sums
}

// mapOutput makes the layer compute m of what it did.
func (l *layer) mapOutput(m channelMap) {
	if m.scales() {
		l.scaleWeights(m, !l.transposed)
		l.inner, _ = l.inner.then(scaling(m.axis, m.scale...))
	}
	if m.shifts() || l.hasBias() {
		l.bias = slices.Clone(l.currentBias())
		for i, b := range l.bias {
			scale, shift := m.at(i)
			l.bias[i] = b*scale + shift
		}
	}
}

// mapInput makes the layer apply m to its input first. If m shifts, the layer must takeShift.
func (l *layer) mapInput(m channelMap) {
	if m.shifts() {
		sums := l.responseTo(m)
		l.bias = slices.Clone(l.currentBias())
		for i, sum := range sums {
			l.bias[i] += float32(sum)
		}
		l.inner, _ = l.inner.then(shifting(l.outAxis, negated(sums)...))
	}
	if m.scales() {
		l.scaleWeights(m, l.transposed)
	}
}

func negated(list []float64) []float32 {
	out := make([]float32, len(list))
	for i, v := range list {
		out[i] = float32(-v)
	}
	return out
}

// takesShift reports whether every output sees every tap on real input, so that a shift of the input is a bias.
func (l *layer) takesShift() bool {
	mode := l.node.Text("auto_pad", "NOTSET")
	return !l.node.Is("ConvTranspose") && allEqual(l.node.Ints("pads"), 0) && (mode == "NOTSET" || mode == "VALID" || l.taps == 1)
}

// fits reports whether the changed constants can be stored in the layer's type.
func (l *layer) fits() bool {
	elem := l.weight().Type
	return representable(l.weights, elem) && representable(l.bias, elem)
}

// mapOutput changes a layer in the graph, if its constants can hold the result, and reports whether it did.
func (c *Context) mapOutput(l *layer, m channelMap) bool {
	l.mapOutput(m)
	return c.storeAll([]*layer{l})
}

// store writes a layer's changes to the graph. It does not rename the layer's output.
func (c *Context) store(l *layer) {
	old := l.weight()
	if l.weights != nil {
		c.setConstant(l.node, l.weightAt, "weight", tensor.Cast(tensor.Of(l.weights, old.Shape...), old.Type))
		onnxio.Release(old)
	}
	if l.add != nil {
		between := l.node.Output(0)
		if c.rescaled(between, l.inner); l.inner.shifts() {
			between.Origin = nil // nobody compares a layer before its bias, and the shifts are many
		}
	}
	if l.bias != nil {
		if l.add == nil && !l.hasBiasInput() {
			l.add = c.after(l.node, "Add")
			l.node.Output(0).Type.Shape = l.output().Type.Shape
		}
		n, i := l.biasInput()
		c.setConstant(n, i, "bias", tensor.Cast(tensor.Vector(l.bias...), old.Type))
	}
}

// offset returns where the taps that join two channels of one group start.
func (l *layer) offset(out, in int) int {
	if l.transposed {
		out, in = in, out
	}
	return (out*l.columns + in%l.columns) * l.taps
}

// storeAll stores the layers' changes if all fit, and otherwise drops them. It reports whether they were stored.
func (c *Context) storeAll(layers []*layer) bool {
	fit := !slices.ContainsFunc(layers, func(l *layer) bool { return !l.fits() })
	for _, l := range layers {
		if fit {
			c.store(l)
		}
		l.weights, l.bias, l.inner = nil, nil, scaling(l.outAxis, 1)
	}
	return fit
}
