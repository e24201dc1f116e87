// Package cost estimates how long a target takes to run a model, from the backend's table of costs.
//
// The total is a sum of one time for each layer, which depends on that layer's mode alone, and one for each value that
// is quantized or dequantized between layers. Times are nanoseconds for one sample on one thread.
package cost

import (
	"slices"

	"qtool/internal/backend"
	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/rewrite"
)

// Model prices the layers of one graph. Many goroutines may use it at once.
type Model struct {
	graph  *ir.Model
	shapes *Shapes
	table  *backend.CostTable
	nodes  map[string]*ir.Node
	works  map[string]work
	// spatial holds the feature maps, which a runtime keeps in a layout of its own between convolutions.
	spatial map[*ir.Value]bool
}

// New describes the nodes of m, whose ranks must be inferred and whose constants must be initializers.
func New(m *ir.Model, shapes *Shapes, table *backend.CostTable) *Model {
	c := &Model{
		graph: m, shapes: shapes, table: table,
		nodes: m.NodesByName(), works: map[string]work{}, spatial: map[*ir.Value]bool{},
	}
	c.findFeatureMaps()
	for n := range m.Nodes() {
		c.works[n.Name] = c.describe(n)
	}
	for g := range m.Graphs() {
		for _, group := range rewrite.Composites(g) {
			c.fuse(group)
		}
	}
	return c
}

func (c *Model) findFeatureMaps() {
	for n := range c.graph.Nodes() {
		convolves := opinfo.Is(n, opinfo.Convolution, opinfo.TransposedConvolution)
		if convolves && n.Input(0) != nil {
			c.spatial[n.Input(0)] = true
		}
		for _, v := range n.Outputs() {
			continues := func(in *ir.Value) bool { return c.spatial[in] && len(c.shapes.Of(in)) == len(c.shapes.Of(v)) }
			if v != nil && (convolves || !n.Is("Transpose", "MatMul") && slices.ContainsFunc(n.Inputs(), continues)) {
				c.spatial[v] = true
			}
		}
	}
}

// fuse prices a normalisation or a Gelu that is written out as the one operator that a runtime makes of it.
func (c *Model) fuse(group []*ir.Node) {
	op := "LayerNormalization"
	for _, n := range group {
		if n.Is("Erf", "Tanh") {
			op = "Gelu"
		}
		delete(c.works, n.Name)
	}
	last := group[len(group)-1]
	c.works[last.Name] = c.pass(op, last.Output(0))
}

// Nominal reports whether the times come from no measurement, so that no speed may be reported from them.
func (c *Model) Nominal() bool { return c.table.Nominal }

// Layer returns the time of l in its mode, without the conversions around it.
func (c *Model) Layer(l *plan.Layer) float64 {
	b := bill{table: c.table}
	c.addLayer(&b, l)
	return b.time
}

// Quantize returns the time to make integers of v, with any change of layout that comes with it.
func (c *Model) Quantize(v *ir.Value) float64 { return c.conversion("QuantizeLinear", v) }

// Dequantize returns the time to make floats of v, likewise.
func (c *Model) Dequantize(v *ir.Value) float64 { return c.conversion("DequantizeLinear", v) }

func (c *Model) conversion(op string, v *ir.Value) float64 {
	b := bill{table: c.table}
	b.add(c.converting(op, v), plan.Float, false)
	return b.time
}

// Total returns the time of the layers, which are all of the model's, and of the conversions between them.
func (c *Model) Total(layers []plan.Layer) float64 {
	b := bill{table: c.table}
	c.addAll(&b, layers)
	return b.time
}

// Amounts returns the work behind Total that each row of the table prices.
func (c *Model) Amounts(layers []plan.Layer) []backend.Terms {
	b := bill{table: c.table, amounts: make([]backend.Terms, len(c.table.Rows))}
	c.addAll(&b, layers)
	return b.amounts
}

// Float returns the time of the layers if all were float.
func (c *Model) Float(layers []plan.Layer) float64 {
	b := bill{table: c.table}
	for i := range layers {
		c.addLayer(&b, &plan.Layer{Nodes: layers[i].Nodes, Mode: plan.Float})
	}
	return b.time
}

// Unplanned returns the time of every node in float. It needs no plan, so it can price a model before its rewrites.
func (c *Model) Unplanned() float64 {
	b := bill{table: c.table}
	for n := range c.graph.Nodes() {
		b.add(c.works[n.Name], plan.Float, false)
	}
	return b.time
}

// WritesIntegers reports whether l's output needs no Quantize for a static reader, and a Dequantize for any other.
func WritesIntegers(l *plan.Layer) bool { return l.Mode == plan.Static && l.Output.Required() }

func (c *Model) addLayer(b *bill, l *plan.Layer) {
	wide := l.Mode == plan.Static && l.Activation.Format.Type.Bits() > 8
	for _, name := range l.Nodes {
		b.add(c.works[name], l.Mode, wide)
	}
}

func (c *Model) addAll(b *bill, layers []plan.Layer) {
	written, wanted := map[*ir.Value]bool{}, map[ir.Use]bool{}
	for i := range layers {
		l := &layers[i]
		c.addLayer(b, l)
		for _, o := range l.OperandsIn(plan.ActivationRole) {
			wanted[o.Use(c.nodes)] = l.Mode == plan.Static
		}
		for _, v := range c.nodes[l.Last()].Outputs() {
			written[v] = WritesIntegers(l)
		}
	}
	asIntegers := func(use ir.Use) bool { return wanted[use] }
	asFloats := func(use ir.Use) bool { return !wanted[use] }
	for v := range c.graph.Values() {
		switch {
		case written[v] && (v.IsOutput() || slices.ContainsFunc(v.Uses(), asFloats)):
			b.add(c.converting("DequantizeLinear", v), plan.Float, false)
		case !written[v] && slices.ContainsFunc(v.Uses(), asIntegers):
			b.add(c.converting("QuantizeLinear", v), plan.Float, false)
		}
	}
}

// bill adds up the time of pieces of work, and their amounts by row unless those are nil.
type bill struct {
	table   *backend.CostTable
	time    float64
	amounts []backend.Terms
}

func (b *bill) add(w work, mode plan.Mode, wide bool) {
	i := w.row(b.table.Rows, mode, wide)
	if i < 0 {
		return
	}
	row := &b.table.Rows[i]
	amounts := w.tiled(row.Tile)
	b.time += float64(w.runs * row.Nanoseconds.Dot(amounts))
	if b.amounts != nil {
		b.amounts[i].Add(amounts, w.runs)
	}
}
