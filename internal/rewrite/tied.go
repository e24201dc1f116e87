package rewrite

import (
	"cmp"
	"slices"

	"qtool/internal/ir"
)

// TiedInputs are linear inputs, each in a graph of its own, whose readers have the same weights: the two branches of a
// merged decoder, or an output layer that is tied to the embeddings. If the inputs and the lookups are all scaled
// alike, the weights stay twins, and the file holds them once.
type TiedInputs struct {
	Inputs []*LinearInput

	// lookups are the Gathers that take rows from those weights.
	lookups []*ir.Node
}

// TiedInputs finds the inputs that have a shared weight, where nothing else reads any weight of theirs.
func (c *Context) TiedInputs(only Eligible) []*TiedInputs {
	var groups []*TiedInputs
	byWeight := map[*ir.Value]*TiedInputs{}
	for v := range c.Model.Values() {
		in := c.linearInputAt(v, only, c.linearOf)
		if in == nil || !slices.ContainsFunc(in.Readers, func(l *Linear) bool { return c.isShared(l.node.Input(1)) }) {
			continue
		}
		var group *TiedInputs
		for _, l := range in.Readers {
			group = cmp.Or(group, byWeight[c.twins.First(l.node.Input(1))])
		}
		if group == nil {
			group = &TiedInputs{}
			groups = append(groups, group)
		}
		group.Inputs = append(group.Inputs, in)
		for _, l := range in.Readers {
			byWeight[c.twins.First(l.node.Input(1))] = group
		}
	}
	uses := map[*ir.Value][]ir.Use{}
	for v := range c.Model.Values() {
		if v.IsConst() {
			uses[c.twins.First(v)] = append(uses[c.twins.First(v)], readers(v)...)
		}
	}
	return slices.DeleteFunc(groups, func(t *TiedInputs) bool { return !t.claim(c, uses) })
}

// claim finds the lookups, and reports whether those and the inputs' readers are all that read the weights, and all
// take the same axis of them for the channels.
func (t *TiedInputs) claim(c *Context, uses map[*ir.Value][]ir.Use) bool {
	var linears []*Linear
	strides, graphs := map[ir.Use]int{}, map[*ir.Graph]bool{}
	for _, in := range t.Inputs {
		if graphs[in.Value.Graph()] || in.Channels() != t.Inputs[0].Channels() {
			return false
		}
		graphs[in.Value.Graph()] = true
		for _, l := range in.Readers {
			if l.weight().Rank() != 2 {
				return false
			}
			use := ir.Use{Node: l.node, Index: 1}
			strides[use] = c.twins.Stride(use.Value(), 1-outputAxis(use))
			linears = append(linears, l)
		}
	}
	for _, l := range linears {
		own := strides[ir.Use{Node: l.node, Index: 1}]
		for _, use := range uses[c.twins.First(l.node.Input(1))] {
			if _, known := strides[use]; !known && c.picksRows(use, l.Inputs()) {
				strides[use] = c.twins.Stride(use.Value(), 1)
				t.lookups = append(t.lookups, use.Node)
			}
			if strides[use] != own {
				return false
			}
		}
	}
	return true
}

func (c *Context) picksRows(use ir.Use, width int) bool {
	n, table := use.Node, use.Value().Const
	return n.Is("Gather") && use.Index == 0 && wellFormed(n, 2) && n.Int("axis", 0) == 0 && !c.kept(n) &&
		table.Rank() == 2 && table.Shape[1] == width
}

// ScaleLookups divides the tables' columns as scaling an input by the factors divides its readers' weights. A Mul after
// each lookup undoes that.
func (t *TiedInputs) ScaleLookups(factors []float32) {
	c, m := t.Inputs[0].context, scaling(-1, factors...)
	for _, n := range t.lookups {
		table := n.Input(0).Const
		l := &Linear{node: n, groups: 1, rows: table.Shape[0], columns: table.Shape[1], taps: 1, inAxis: -1, outAxis: -1}
		l.mapInput(m.inverse())
		if !representable(m.scale, table.Type) || !c.storeAll([]*Linear{l}) {
			continue
		}
		mul := c.after(n, "Mul", c.constant(n, "scale", m.operand(m.scale, table.Type)))
		rows := n.Output(0)
		rows.Name, rows.Origin = mul.Output(0).Name, mul.Output(0).Origin
		c.rescaled(rows, m.inverse())
	}
}
