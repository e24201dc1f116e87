// Package remainder chooses the nodes that stay float32 when the rest of a model gets 16 bits.
//
// With data it finds the values that overflow, and those whose rounding harms the outputs. Without, it goes by the
// operators. It changes only the plan.
package remainder

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"qtool/internal/collect"
	"qtool/internal/dataset"
	"qtool/internal/engine"
	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/plan"
	"qtool/internal/rewrite"
	"qtool/internal/tensor"
)

// Options say what to go by.
type Options struct {
	collect.Options
	// Data is nil when there are no samples.
	Data *dataset.Set
	// Asked returns the recipe's word on whether a node stays float32, or nil.
	Asked func(*ir.Node) *bool
	// Aim, unless nil, is the SQNR to reach at any cost.
	Aim *float64
}

// headroom is how many times larger than on any sample a value may be and still fit.
const headroom = 4

type chooser struct {
	Options
	model *ir.Model
	plan  *plan.Plan
	elem  tensor.DType
	masks map[*ir.Value]bool
	// reasons holds the nodes that stay float32, and wide the values that are never rounded.
	reasons map[*ir.Node]string
	wide    map[*ir.Value]bool
}

// Choose fills in the Remainder of p, which is the plan of m.
func Choose(ctx context.Context, m *ir.Model, p *plan.Plan, opts Options) error {
	infer.Types(m)
	c := &chooser{
		Options: opts, model: m, plan: p, elem: p.Remainder.Type, masks: rewrite.Masks(m),
		reasons: map[*ir.Node]string{}, wide: map[*ir.Value]bool{},
	}
	peaks, err := c.findPeaks(ctx)
	if err != nil {
		return err
	}
	c.keepOverflows(peaks)
	c.keepByStructure(peaks)
	c.keepAsked()
	if c.Data != nil && engine.Unsupported(m) == nil {
		if err := c.keepHarmful(ctx); err != nil {
			return err
		}
	}
	if c.Data == nil && c.elem == tensor.Float16 {
		p.Warnings = append(p.Warnings, "without --data, nothing shows whether a value overflows float16; only sums, powers and exponentials stay float32 for that")
	}
	c.record()
	return nil
}

// findPeaks leaves out the values that no sample reaches.
func (c *chooser) findPeaks(ctx context.Context) (map[*ir.Value]float32, error) {
	if c.Data == nil || c.elem != tensor.Float16 {
		return nil, nil
	}
	computed := slices.DeleteFunc(c.singles(), (*ir.Value).IsConst)
	opts := c.Options.Options
	opts.Label = "looking for overflow"
	return collect.Peaks(ctx, c.model, computed, c.Data, opts, func(v *ir.Value) float32 {
		if c.masks[v] {
			return rewrite.MaskMagnitude
		}
		return tensor.Float32.Range().Largest
	})
}

func (c *chooser) singles() []*ir.Value {
	return slices.DeleteFunc(slices.Collect(c.model.Values()), func(v *ir.Value) bool { return v.Type.Elem != tensor.Float32 || v.Unused() })
}

func (c *chooser) limit() float32 { return c.elem.Range().Largest / headroom }

func (c *chooser) keepOverflows(peaks map[*ir.Value]float32) {
	for _, v := range c.singles() {
		if peaks[v] > c.limit() {
			c.keepValue(v, fmt.Sprintf("a value there is too large for %s, or nearly", c.elem))
		}
	}
}

// keepValue keeps the nodes that write and read v. The masks that they read must stay larger than v.
func (c *chooser) keepValue(v *ir.Value, reason string) {
	if c.wide[v] {
		return
	}
	c.wide[v] = true
	for _, n := range nodesAt(v) {
		c.keep(n, reason)
		for _, in := range n.Inputs() {
			if c.masks[in] {
				c.keepValue(in, reason)
			}
		}
	}
}

func (c *chooser) keep(n *ir.Node, reason string) {
	if asked := c.Asked(n); asked == nil || *asked {
		c.reasons[n] = cmp.Or(c.reasons[n], reason)
	}
}

// nodesAt returns the nodes that must all be float32 for v not to be rounded.
func nodesAt(v *ir.Value) (nodes []*ir.Node) {
	if n := v.Producer(); n != nil {
		nodes = append(nodes, n)
	}
	for _, use := range v.Uses() {
		if !use.Node.Is("Shape", "Size") && !rewrite.TakesSingle(use) {
			nodes = append(nodes, use.Node)
		}
	}
	return nodes
}

// keepAsked keeps what the recipe names, and the integer kernels that need float32 around them.
func (c *chooser) keepAsked() {
	nodes := c.model.NodesByName()
	for _, l := range c.plan.Layers {
		for _, name := range l.Nodes {
			n := nodes[name]
			if asked := c.Asked(n); asked != nil && *asked {
				c.reasons[n] = "the recipe says so"
			} else if l.Mode.QuantizesActivations() && !c.plan.Remainder.Quantizers {
				c.reasons[n] = "the target's integer kernels need float32 scales"
			}
		}
	}
}

func (c *chooser) staysWide(n *ir.Node) bool {
	return c.reasons[n] != "" || !rewrite.CanNarrow(n, c.elem)
}

func (c *chooser) record() {
	r, counted, total := c.plan.Remainder, map[*ir.Value]bool{}, float64(max(c.model.ConstantBytes(), 1))
	for n := range c.model.Nodes() {
		if reason := c.reasons[n]; reason != "" && rewrite.CanNarrow(n, c.elem) {
			r.Wide = append(r.Wide, plan.WideNode{Node: n.Name, Name: n.Root().Name, Op: n.Root().Op, Reason: reason})
			for _, v := range n.Inputs() {
				if v.IsConst() && !counted[v] {
					counted[v], r.WideShare = true, r.WideShare+float64(len(v.Const.Bytes))/total
				}
			}
		}
	}
	// A layer in float32 may need scales that 16 bits cannot hold.
	nodes := c.model.NodesByName()
	for _, l := range c.plan.Layers {
		for _, w := range l.Weights() {
			if f := &w.Scheme.Format; c.reasons[nodes[l.Root]] != "" && f.Scales.IsHalf() && w.Rounded == nil && !w.InBlocks() {
				if f.MinScale == f.Scales.Range().Least() {
					f.MinScale = 0
				}
				f.Scales = tensor.Undefined
			}
		}
	}
}
