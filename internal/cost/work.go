package cost

import (
	"slices"

	"qtool/internal/backend"
	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/tensor"
)

// cachedElements is how many float32 values fill half of a core's cache of 1 MiB.
const cachedElements = 1 << 17

// work is what a table's rows ask of a node, or of a conversion.
type work struct {
	op string
	// runs is how often it is done for one sample, and amounts are those of one run.
	runs    float64
	amounts backend.Terms
	// layout has the channel counts, with or without a weight.
	layout             opinfo.Layout
	spatial, broadcast bool
	tensors            int
	after, before      []string
}

// pass describes an operator that reads v and writes as many elements.
func (c *Model) pass(op string, v *ir.Value) work {
	w := c.writing(op, v)
	w.tensors, w.amounts.Input = 1, w.amounts.Output
	return w
}

// converting describes a QuantizeLinear or DequantizeLinear of v.
func (c *Model) converting(op string, v *ir.Value) work {
	w := c.pass(op, v)
	if n := v.Producer(); n != nil {
		w.after = []string{n.FullOp()}
	}
	return w
}

// writing describes an operator by its result v alone.
func (c *Model) writing(op string, v *ir.Value) work {
	shape, channels := c.shapes.Of(v), 1
	switch {
	case c.spatial[v] && len(shape) > 1:
		channels = max(shape[1], 1)
	case len(shape) > 0:
		channels = max(shape[len(shape)-1], 1)
	}
	elements := float64(c.shapes.elements(v))
	var before []string
	for _, use := range v.Uses() {
		before = append(before, use.Node.FullOp())
	}
	return work{
		op: op, runs: c.shapes.Runs(v), spatial: c.spatial[v], before: before,
		layout:  opinfo.Layout{Inputs: channels, Outputs: channels, Groups: 1, Taps: 1},
		amounts: backend.Terms{Call: 1, Output: elements, Position: elements / float64(channels)},
	}
}

func (c *Model) describe(n *ir.Node) work {
	first := slices.IndexFunc(n.Outputs(), func(v *ir.Value) bool { return v != nil })
	if first < 0 {
		return work{}
	}
	result := n.Output(first)
	w := c.writing(n.FullOp(), result)
	for _, v := range n.Outputs()[first+1:] {
		w.amounts.Output += float64(c.shapes.elements(v))
	}
	for _, v := range n.Inputs() {
		elements := c.shapes.elements(v)
		w.broadcast = w.broadcast || elements > 1 && elements < c.shapes.elements(result)
		if v == nil || v.IsConst() {
			continue
		}
		w.tensors++
		w.amounts.Input += float64(elements)
		w.spatial = w.spatial || c.spatial[v]
		if v.Producer() != nil && v.SoleReader() == n {
			w.after = append(w.after, v.Producer().FullOp())
		}
	}
	if w.runs > 0 && !opinfo.Is(n, opinfo.Lookup) {
		c.addProducts(&w, n, result)
	}
	return w
}

// addProducts counts the arithmetic with each of n's weights, be it a constant or computed.
func (c *Model) addProducts(w *work, n *ir.Node, result *ir.Value) {
	inputs, outputs := float64(c.shapes.elements(n.Input(0))), float64(c.shapes.elements(result))
	for i, v := range n.Inputs() {
		shape := c.shapes.Of(v)
		if opinfo.Of(n).Weights[i] == nil || len(shape) == 0 {
			continue
		}
		if v.IsConst() {
			w.amounts.Weight += float64(tensor.Count(shape))
		}
		if opinfo.Is(n, opinfo.MatrixProduct) {
			// Each output comes from one matrix of a batch, and a vector is a matrix of one column.
			shape = slices.Concat(shape[max(len(shape)-2, 0):], []int{1})[:2]
		}
		w.layout = opinfo.LayoutOf(ir.Use{Node: n, Index: i}, shape)
		w.amounts.MultiplyAdd += opinfo.MultiplyAdds(n, w.layout, inputs, outputs)
		w.amounts.Tap = w.amounts.Position * float64(w.layout.Taps)
	}
}

func (w *work) matches(row *backend.CostRow, wide bool) bool {
	when := &row.When
	switch {
	case len(row.Ops) > 0 && !slices.Contains(row.Ops, w.op),
		when.Wide && !wide,
		when.Depthwise && !w.layout.Depthwise(),
		when.Spatial && !w.spatial,
		when.Broadcast && !w.broadcast,
		when.Tensors > 0 && when.Tensors != w.tensors,
		when.Multiple > 0 && w.layout.Inputs%when.Multiple != 0,
		!anyAllowed(w.after, when.After),
		!anyAllowed(w.before, when.Before):
		return false
	}
	return when.Channels.Holds(w.layout.Inputs) && when.Taps.Holds(w.layout.Taps) && when.Positions.Holds(int(w.amounts.Position))
}

// anyAllowed reports whether one of ops is in the list. An empty list asks for nothing.
func anyAllowed(ops, list []string) bool {
	return len(list) == 0 || slices.ContainsFunc(ops, func(op string) bool { return slices.Contains(list, op) })
}

// row returns the index of the first row of the mode that matches, or else of the first without a mode, or -1.
func (w *work) row(rows []backend.CostRow, mode plan.Mode, wide bool) int {
	for i := range rows {
		if slices.Contains(rows[i].Modes, mode) && w.matches(&rows[i], wide) {
			return i
		}
	}
	for i := range rows {
		if len(rows[i].Modes) == 0 && w.matches(&rows[i], wide) {
			return i
		}
	}
	return -1
}

// tiled returns the amounts of one run on a kernel that computes tile channels at a time.
func (w *work) tiled(tile int) backend.Terms {
	amounts := w.amounts
	amounts.Uncached = max(amounts.Input+amounts.Output-cachedElements, 0)
	if tile <= 1 {
		return amounts
	}
	padding := func(channels int) float64 { return float64((channels+tile-1)/tile*tile) / float64(max(channels, 1)) }
	amounts.Output *= padding(w.layout.Outputs)
	amounts.MultiplyAdd *= padding(w.layout.Outputs)
	// Inputs that fill less than one tile are read as they are.
	if w.layout.Groups == 1 && w.layout.Inputs > tile {
		amounts.MultiplyAdd *= padding(w.layout.Inputs)
	}
	return amounts
}
