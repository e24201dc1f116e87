package engine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/ops"
)

// tapOp is the operator of a tap node, which is named after its value. It reads well in a message.
const tapOp = "the reader of"

// lowering copies a model's graph into a program, inlining functions and adding tap nodes.
type lowering struct {
	*program
	functions *functionTable
	// tapped holds each value's indices in Options.Taps, and tappedConstants the constants among them.
	tapped          map[*ir.Value][]int
	tappedConstants map[*ir.Graph][]*ir.Value
	// suppliedAs holds each value's index in Options.Supplied.
	suppliedAs map[*ir.Value]int
	// skipped are the nodes that a partial run leaves out.
	skipped map[*ir.Node]*ir.Node
	marking
}

// scope is the main graph or one call of a function.
type scope struct {
	// copies maps the model's values to the program's; a function's input that is left out maps to nil.
	copies map[*ir.Value]*ir.Value
	opsets ir.Opsets

	function *ir.Function
	call     *ir.Node
	caller   *scope
}

func newLowering(m *ir.Model, taps []*ir.Value) (*lowering, *scope) {
	l := &lowering{
		program:         &program{graph: &ir.Graph{}, imports: m.Opsets, rules: map[*ir.Node]rules{}, taps: map[*ir.Node]int{}},
		functions:       newFunctionTable(m),
		tapped:          map[*ir.Value][]int{},
		tappedConstants: map[*ir.Graph][]*ir.Value{},
	}
	for i, v := range taps {
		if (v.IsConst() || v.Default != nil) && l.tapped[v] == nil {
			l.tappedConstants[v.Graph()] = append(l.tappedConstants[v.Graph()], v)
		}
		l.tapped[v] = append(l.tapped[v], i)
	}
	return l, &scope{copies: map[*ir.Value]*ir.Value{}, opsets: m.Opsets}
}

func lower(m *ir.Model, opts Options, points ...Point) (*program, error) {
	if slices.Contains(slices.Concat(opts.Taps, opts.Supplied, opts.Inputs, opts.Outputs), nil) {
		return nil, errors.New("a value chosen as a tap, input or output is not in the model")
	}
	if opset := m.Opsets.Version(""); opset > ops.NewestOpset {
		return nil, fmt.Errorf("opset %d is not supported: the newest that qtool knows is %d", opset, ops.NewestOpset)
	}
	l, s := newLowering(m, opts.Taps)
	l.expect(points)
	l.suppliedAs, l.supplies = map[*ir.Value]int{}, map[*ir.Node]int{}
	for i, v := range opts.Supplied {
		l.suppliedAs[v] = i
	}
	if opts.Partial {
		l.skipped = Unreachable(m)
	}
	if opts.Inputs == nil && opts.Outputs == nil {
		l.copyGraph(s, l.graph, m.Graph)
	} else {
		l.copyPart(s, m.Graph, opts)
	}
	l.prune()
	return l.program, l.err
}

func (l *lowering) fail(format string, args ...any) {
	if l.err == nil {
		l.err = fmt.Errorf(format, args...)
	}
}

func (l *lowering) copyGraph(s *scope, dst, src *ir.Graph) {
	l.copyInputs(s, dst, src, src.Feeds())
	for n := range src.Nodes() {
		l.copyNode(s, dst, n)
	}
	l.copyOutputs(s, dst, src.Outputs())
}

// copyPart copies what lies between the chosen values, in time that depends on that part alone.
func (l *lowering) copyPart(s *scope, src *ir.Graph, opts Options) {
	inputs, outputs := opts.Inputs, opts.Outputs
	if inputs == nil {
		inputs = src.Feeds()
	}
	if outputs == nil {
		outputs = src.Outputs()
	}
	l.copyInputs(s, l.graph, src, inputs)
	for _, v := range slices.Concat(outputs, opts.Taps) {
		if v.Graph() == src {
			l.demand(s, v)
		}
	}
	if slices.ContainsFunc(opts.Taps, func(v *ir.Value) bool { return v.Graph() != src }) {
		l.demandHolders(s, src, opts.Taps)
	}
	l.copyOutputs(s, l.graph, outputs)
}

// demandHolders copies the nodes of src in whose subgraphs the values lie.
func (l *lowering) demandHolders(s *scope, src *ir.Graph, values []*ir.Value) {
	holders := src.Holders()
	for _, v := range values {
		n := holders[v.Graph()]
		for n != nil && n.Graph() != src {
			n = holders[n.Graph()]
		}
		if n != nil {
			l.demand(s, cmp.Or(n.Outputs()...))
		}
	}
}

// demand copies the nodes that lead to v.
func (l *lowering) demand(s *scope, v *ir.Value) {
	n := v.Producer()
	if _, have := s.copies[v]; have || n == nil || l.err != nil {
		return
	}
	for _, in := range slices.Concat(n.Inputs(), n.Captures()) {
		l.demand(s, in)
	}
	l.copyNode(s, l.graph, n)
}

func (l *lowering) copyInputs(s *scope, dst, src *ir.Graph, inputs []*ir.Value) {
	copies := make([]*ir.Value, len(inputs))
	for i, v := range inputs {
		copies[i] = &ir.Value{Name: v.Name, Type: v.Type}
		l.define(s, dst, v, copies[i])
	}
	dst.SetInputs(copies...)
	for _, v := range l.tappedConstants[src] {
		if !slices.Contains(inputs, v) {
			l.addTaps(dst, v, l.lookup(s, v))
		}
	}
}

func (l *lowering) copyOutputs(s *scope, dst *ir.Graph, outputs []*ir.Value) {
	outputs = slices.DeleteFunc(slices.Clone(outputs), func(v *ir.Value) bool { return l.skipped[v.Producer()] != nil })
	copies := l.lookupAll(s, outputs)
	if i := slices.Index(copies, nil); i >= 0 {
		l.fail("nothing computes output %d of a graph", i)
		return
	}
	dst.SetOutputs(copies...)
}

func (l *lowering) copyNode(s *scope, dst *ir.Graph, n *ir.Node) {
	if l.err != nil || l.skipped[n] != nil {
		return
	}
	if len(l.readerPoints[n]) > 0 {
		defer l.markInputs(s, dst, n)()
	}
	if f := l.functions.lookup(n); f != nil {
		l.inline(s, dst, n, f)
		return
	}
	if n.Domain == ops.FusedDomain {
		l.fail("%s is in a domain that the engine keeps for itself", n)
	}
	c := ir.NewNode(n.Name, n.Op, l.lookupAll(s, n.Inputs()), nil, l.copyAttrs(s, n)...)
	c.Domain = n.Domain
	l.rules[c] = rules{n.Op, s.opsets.Version(n.Domain)}
	dst.Append(c)
	for i, v := range n.Outputs() {
		if v == nil {
			c.SetOutput(i, nil)
			continue
		}
		c.SetOutput(i, &ir.Value{Name: v.Name, Type: v.Type})
		l.defineOutput(s, dst, v, c.Output(i))
	}
}

func (l *lowering) copyAttrs(s *scope, n *ir.Node) []ir.Attr {
	attrs := make([]ir.Attr, 0, len(n.Attrs))
	for _, a := range n.Attrs {
		source, home := s.resolve(&a)
		if source == nil {
			continue
		}
		value := source.Value
		if g, ok := value.(*ir.Graph); ok {
			sub := &ir.Graph{Name: g.Name}
			l.copyGraph(home, sub, g)
			value = sub
		} else if _, ok := value.([]*ir.Graph); ok {
			// No operator takes a list of graphs, and the copy must not reach the model's own.
			value = nil
		}
		attrs = append(attrs, ir.Attr{Name: a.Name, Value: value})
	}
	return attrs
}

// defineOutput is define for a node's output, which gives way to a value that the caller feeds.
func (l *lowering) defineOutput(s *scope, dst *ir.Graph, v, c *ir.Value) {
	if old := s.copies[v]; old == nil || dst != l.graph {
		l.define(s, dst, v, c)
	}
}

func (l *lowering) define(s *scope, dst *ir.Graph, v, c *ir.Value) {
	s.copies[v] = c
	l.addTaps(dst, v, c)
	if index, ok := l.suppliedAs[v]; ok {
		s.copies[v] = l.supply(dst, v, index)
	}
}

func (l *lowering) addTaps(dst *ir.Graph, v, c *ir.Value) {
	for _, index := range l.tapped[v] {
		l.taps[dst.Append(ir.NewNode(v.Name, tapOp, []*ir.Value{c}, nil))] = index
	}
}

func (l *lowering) lookup(s *scope, v *ir.Value) *ir.Value {
	c, ok := s.copies[v]
	switch {
	case ok || v == nil:
	case v.IsConst() || v.Default != nil:
		c = l.graph.AddInitializer(&ir.Value{Name: v.Name}, cmp.Or(v.Const, v.Default))
		s.copies[v] = c
	default:
		l.fail("the value %q is needed, but is neither fed nor computed", v.Name)
	}
	if index, ok := l.valuePoints[v]; ok && c != nil && !l.isMarked(c) {
		c = l.mark(c.Graph(), c, index)
		s.copies[v] = c
	}
	return c
}

func (l *lowering) lookupAll(s *scope, values []*ir.Value) []*ir.Value {
	copies := make([]*ir.Value, len(values))
	for i, v := range values {
		copies[i] = l.lookup(s, v)
	}
	return copies
}
