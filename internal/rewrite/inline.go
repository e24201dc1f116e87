package rewrite

import (
	"cmp"
	"fmt"
	"slices"

	"qtool/internal/ir"
)

// Limits on inlining, far above what real models need.
const (
	maxCallDepth    = 64
	maxInlinedNodes = 1 << 19
)

// InlineFunctions replaces each call of a model-local function by its body, unless the call is kept.
// The new nodes and values are named caller/inner.
func InlineFunctions(c *Context) error {
	if len(c.Model.Functions) == 0 {
		return nil
	}
	opset := c.opset()
	for _, f := range c.Model.Functions {
		opset = max(opset, f.Opsets.Version(""))
	}
	if err := UpgradeOpset(c, opset); err != nil {
		return err
	}
	in := &inliner{Context: c, functions: map[[3]string]*ir.Function{}}
	for _, f := range c.Model.Functions {
		in.functions[[3]string{f.Domain, f.Name, f.Overload}] = f
	}
	for n := range c.Model.Nodes() {
		for _, s := range n.Sources {
			in.handle = max(in.handle, s.Handle+1)
		}
	}
	if err := in.graph(c.Model.Graph, 0); err != nil {
		return err
	}
	used := map[*ir.Function]bool{}
	in.markUsed(c.Model.Graph, used)
	c.Model.Functions = slices.DeleteFunc(c.Model.Functions, func(f *ir.Function) bool { return !used[f] })
	return nil
}

type inliner struct {
	*Context
	functions map[[3]string]*ir.Function
	handle    int // the next free debug handle
	nodes     int // how many were made so far
}

func (in *inliner) callee(n *ir.Node) *ir.Function {
	return in.functions[[3]string{n.Domain, n.Op, n.Overload}]
}

func (in *inliner) markUsed(g *ir.Graph, used map[*ir.Function]bool) {
	for n := range g.Walk() {
		if f := in.callee(n); f != nil && !used[f] {
			used[f] = true
			in.markUsed(f.Body, used)
		}
	}
}

func (in *inliner) graph(g *ir.Graph, depth int) error {
	for n := range g.Nodes() {
		if f := in.callee(n); f != nil && !in.kept(n) {
			if err := in.call(n, f, depth); err != nil {
				return err
			}
			continue
		}
		for _, sub := range n.Subgraphs() {
			if err := in.graph(sub, depth); err != nil {
				return err
			}
		}
	}
	return nil
}

func (in *inliner) call(n *ir.Node, f *ir.Function, depth int) error {
	switch {
	case depth >= maxCallDepth:
		return fmt.Errorf("the function %s calls itself, or calls are nested more than %d deep", f.Name, maxCallDepth)
	case in.nodes > maxInlinedNodes:
		return fmt.Errorf("the model's functions expand to more than %d nodes", maxInlinedNodes)
	case len(n.Inputs()) > len(f.Body.Inputs()) || len(n.Outputs()) > len(f.Body.Outputs()):
		return fmt.Errorf("%s has more inputs or outputs than its function", n)
	}
	for _, o := range f.Opsets {
		if in.Model.Opsets.Version(o.Domain) == 0 {
			in.Model.Opsets.Set(o.Domain, o.Version)
		}
	}
	body := f.Body.Clone()
	in.instantiate(body, n, f)
	for i, formal := range body.Inputs() {
		if formal.IsOutput() && n.Input(i) == nil {
			return fmt.Errorf("%s leaves out an input that its function returns", n)
		}
		formal.ReplaceUses(n.Input(i))
	}
	results := slices.Clone(body.Outputs())
	for i, v := range results {
		if at := slices.Index(body.Inputs(), v); at >= 0 {
			results[i] = n.Input(at)
		}
	}
	body.SetOutputs(results...)
	if err := in.graph(body, depth+1); err != nil {
		return err
	}
	in.splice(n, body)
	return nil
}

// instantiate names a copy of f's body after the call, and fills in the call's attributes.
func (in *inliner) instantiate(body *ir.Graph, call *ir.Node, f *ir.Function) {
	for n := range body.Walk() { // this also enters graphs that arrive as attributes
		in.nodes++
		n.Name = in.Names.Fresh(call.Name + "/" + cmp.Or(n.Name, n.Op))
		n.Sources = []ir.Source{{Handle: in.handle, Name: n.Name, Op: n.Op}}
		in.handle++
		n.Absorb(call)
		n.Attrs = bindAttrs(n.Attrs, slices.Concat(call.Attrs, f.Defaults))
	}
	for v := range (&ir.Model{Graph: body}).Values() {
		v.Name = in.Names.Fresh(call.Name + "/" + v.Name)
		v.Type.Inferred = v.Producer() != nil // it may hold for another call only
	}
}

// bindAttrs replaces each reference by the first of the given attributes that it names, or drops it.
func bindAttrs(attrs, given []ir.Attr) []ir.Attr {
	var bound []ir.Attr
	for _, a := range attrs {
		if a.Ref == "" {
			bound = append(bound, a)
		} else if i := slices.IndexFunc(given, func(g ir.Attr) bool { return g.Name == a.Ref }); i >= 0 {
			value := given[i]
			if g, ok := value.Value.(*ir.Graph); ok {
				value.Value = g.Clone()
			}
			value.Name = a.Name
			bound = append(bound, value)
		}
	}
	return bound
}

// splice replaces n by the content of body, whose outputs become n's.
func (c *Context) splice(n *ir.Node, body *ir.Graph) {
	g, results := n.Graph(), body.Outputs()
	body.SetOutputs()
	for _, v := range body.Initializers() {
		g.AddInitializer(v, v.Const)
	}
	own := map[*ir.Node]bool{}
	for inner := range body.Nodes() {
		body.Unlink(inner)
		own[g.InsertBefore(n, inner)] = true
	}
	taken := map[*ir.Value]*ir.Value{}
	for i, out := range slices.Clone(n.Outputs()) {
		if out == nil {
			continue
		}
		result := cmp.Or(taken[results[i]], results[i])
		if !own[results[i].Producer()] || result.IsOutput() {
			result = c.before(n, "Identity", values(result))
		} else {
			taken[result] = out
		}
		producer := result.Producer()
		producer.SetOutput(slices.Index(producer.Outputs(), result), out)
		result.ReplaceUses(out)
	}
	g.Remove(n)
}
