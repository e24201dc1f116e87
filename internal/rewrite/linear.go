package rewrite

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/onnxio"
	"qtool/internal/opinfo"
	"qtool/internal/tensor"
)

// Linear is a node with constant weights and an optional bias, seen as a linear map from input channels to
// output channels. The passes change working copies, which store writes to the graph.
type Linear struct {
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

// linearOf recognises the products of opinfo's table. It returns nil for other nodes, and for kept ones.
func (c *Context) linearOf(n *ir.Node) *Linear {
	if !opinfo.IsProduct(n) || !wellFormed(n, 2) || !isWeight(n.Input(1)) {
		return nil
	}
	shape := n.Input(1).Const.Shape
	layout := opinfo.LayoutOf(ir.Use{Node: n, Index: 1}, shape)
	if layout.Axis < 0 || n.Int("group", 1) != layout.Groups || shape[0]%layout.Groups != 0 || n.Float("alpha", 1) != 1 || n.Float("beta", 1) != 1 {
		return nil
	}
	l := &Linear{
		node: n, weightAt: 1, groups: layout.Groups, rows: shape[0] / layout.Groups, columns: shape[1], taps: layout.Taps,
		transposed: layout.Axis == 1, inAxis: layout.InputAxis, outAxis: 1 - len(shape),
	}
	if l.inAxis >= 0 {
		l.inAxis -= len(shape)
	}
	return c.withBias(l)
}

// rescalable is linearOf for the passes that change weights only to quantize them better. That is not worth
// a second copy of a shared weight.
func (c *Context) rescalable(n *ir.Node) *Linear {
	if l := c.linearOf(n); l != nil && !c.isShared(n.Input(1)) {
		return l
	}
	return nil
}

// gainOf recognises a normalisation, or a Mul, that ends by multiplying the last axis by a constant vector.
// Only the output side of such a linear node can be changed.
func (c *Context) gainOf(n *ir.Node) *Linear {
	if !n.Is("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization", "Mul") || !wellFormed(n, 2) {
		return nil
	}
	l := &Linear{node: n, weightAt: 1, rows: 1, columns: 1, taps: 1, inAxis: -1, outAxis: -1}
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

func isWeight(v *ir.Value) bool {
	return v.IsConst() && isFloat(v.Const.Type) && v.Const.Len() > 0 && !IsCompact(v)
}

// withBias finds l's bias, and returns nil if that is not a plain vector or if the linear node is kept.
func (c *Context) withBias(l *Linear) *Linear {
	l.inner = scaling(l.outAxis, 1)
	if next := soleReader(l.node.Output(0)); !l.hasBiasInput() && next.Is("Add") {
		if a := affineOf(next); a != nil && a.axis == l.outAxis && len(a.shift) == l.Outputs() {
			l.add = next
		}
	}
	bias := l.node.Input(2)
	if c.kept(l.node, l.add) || bias != nil && (!isWeight(bias) || !slices.Equal(bias.Const.Shape, []int{l.Outputs()})) {
		return nil
	}
	return l
}

// producerOf returns the linear node, found by recognise, whose output is v.
func producerOf(v *ir.Value, recognise func(*ir.Node) *Linear) *Linear {
	n := v.Producer()
	if a := affineOf(n); a != nil && n.Is("Add") {
		n = a.in.Producer()
	}
	if l := recognise(n); l != nil && l.Output() == v {
		return l
	}
	return nil
}

func (l *Linear) hasBiasInput() bool {
	return opinfo.Of(l.node).Bias > 0 || l.node.Is("LayerNormalization")
}

func (l *Linear) last() *ir.Node {
	if l.add != nil {
		return l.add
	}
	return l.node
}

// Node returns the node that holds the weights.
func (l *Linear) Node() *ir.Node { return l.node }

// Input returns the value that the weights multiply.
func (l *Linear) Input() *ir.Value { return l.node.Input(0) }

// Groups returns the number of groups of channels that do not mix.
func (l *Linear) Groups() int { return l.groups }

// Taps returns the number of weights that join two channels.
func (l *Linear) Taps() int { return l.taps }

// Release drops the pages of the weights, if they are mapped.
func (l *Linear) Release() { onnxio.Release(l.weight()) }

// Output returns the result, after the bias.
func (l *Linear) Output() *ir.Value { return l.last().Output(0) }

func (l *Linear) weight() *tensor.Tensor { return l.node.Input(l.weightAt).Const }

// Outputs returns the number of output channels.
func (l *Linear) Outputs() int {
	if l.transposed {
		return l.groups * l.columns
	}
	return l.groups * l.rows
}

// Inputs returns the number of input channels.
func (l *Linear) Inputs() int { return l.groups * l.rows * l.columns * l.groups / l.Outputs() }

// biasInput returns where the bias is or would be. The node is nil if an Add is needed first.
func (l *Linear) biasInput() (*ir.Node, int) {
	switch {
	case l.hasBiasInput():
		return l.node, 2
	case l.add != nil && l.add.Input(0).IsConst():
		return l.add, 0
	}
	return l.add, 1
}

func (l *Linear) hasBias() bool {
	n, i := l.biasInput()
	return l.bias != nil || n != nil && n.Input(i) != nil
}

// Weights returns the weights, which must not be written to.
func (l *Linear) Weights() []float32 {
	if l.weights != nil {
		return l.weights
	}
	return l.weight().Floats()
}

// Bias returns a value for each output channel, which must not be written to.
func (l *Linear) Bias() []float32 {
	switch n, i := l.biasInput(); {
	case l.bias != nil:
		return l.bias
	case l.hasBias():
		return floats(n.Input(i))
	}
	return make([]float32, l.Outputs())
}

// Each visits the taps that join one input channel to one output channel.
func (l *Linear) Each(visit func(out, in int, taps []float32)) {
	weights := l.Weights()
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
func (l *Linear) scaleWeights(m channelMap, byRow bool) {
	from, length := l.Weights(), l.columns*l.taps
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
func (l *Linear) responseTo(m channelMap) []float64 {
	sums, shifts, weights := make([]float64, l.Outputs()), make([]float64, l.Inputs()), l.Weights()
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

// mapOutput makes the linear node compute m of what it did.
func (l *Linear) mapOutput(m channelMap) {
	if m.scales() {
		l.scaleWeights(m, !l.transposed)
		l.inner, _ = l.inner.then(scaling(m.axis, m.scale...))
	}
	if m.shifts() || l.hasBias() {
		l.bias = slices.Clone(l.Bias())
		for i, b := range l.bias {
			scale, shift := m.at(i)
			l.bias[i] = b*scale + shift
		}
	}
}

// mapInput makes the linear node apply m to its input first. If m shifts, the linear node must takeShift.
func (l *Linear) mapInput(m channelMap) {
	if m.shifts() {
		sums := l.responseTo(m)
		l.bias = slices.Clone(l.Bias())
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
func (l *Linear) takesShift() bool {
	mode := l.node.Text("auto_pad", "NOTSET")
	return !opinfo.Is(l.node, opinfo.TransposedConvolution) && allEqual(l.node.Ints("pads"), 0) && (mode == "NOTSET" || mode == "VALID" || l.taps == 1)
}

// fits reports whether the changed constants can be stored in the linear node's type.
func (l *Linear) fits() bool {
	elem := l.weight().Type
	return representable(l.weights, elem) && representable(l.bias, elem)
}

// mapOutput changes a linear node in the graph, if its constants can hold the result, and reports whether it did.
func (c *Context) mapOutput(l *Linear, m channelMap) bool {
	l.mapOutput(m)
	return c.storeAll([]*Linear{l})
}

// store writes a linear node's changes to the graph. It does not rename the linear node's output.
func (c *Context) store(l *Linear) {
	old := l.weight()
	if l.weights != nil {
		c.setConstant(l.node, l.weightAt, "weight", tensor.Cast(tensor.Of(l.weights, old.Shape...), old.Type))
		onnxio.Release(old)
	}
	if l.add != nil {
		between := l.node.Output(0)
		c.rescaled(between, l.inner)
		if l.inner.shifts() {
			between.Origin = nil // nobody compares a linear node before its bias, and the shifts are many
		}
	}
	if l.bias != nil {
		if l.add == nil && !l.hasBiasInput() {
			l.add = c.after(l.node, "Add")
			l.node.Output(0).Type.Shape = l.Output().Type.Shape
		}
		n, i := l.biasInput()
		c.setConstant(n, i, "bias", tensor.Cast(tensor.Vector(l.bias...), old.Type))
	}
}

// Offset returns where in Weights the taps that join two channels of one group start.
func (l *Linear) Offset(out, in int) int {
	if l.transposed {
		out, in = in, out
	}
	return (out*l.columns + in%l.columns) * l.taps
}

// storeAll stores the linear nodes' changes if all fit, and otherwise drops them. It reports whether they were stored.
func (c *Context) storeAll(linears []*Linear) bool {
	fit := !slices.ContainsFunc(linears, func(l *Linear) bool { return !l.fits() })
	for _, l := range linears {
		if fit {
			c.store(l)
		}
		l.weights, l.bias, l.inner = nil, nil, scaling(l.outAxis, 1)
	}
	return fit
}
