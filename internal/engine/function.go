package engine

import (
	"slices"

	"qtool/internal/ir"
)

// maxInlinedNodes bounds the nodes that function calls expand to. A few nested functions can ask for billions.
const maxInlinedNodes = 1_000_000

type functionKey struct{ domain, name, overload string }

// functionTable finds a model's functions and keeps count of what they expand to.
type functionTable struct {
	byKey   map[functionKey]*ir.Function
	sizes   map[*ir.Function]int
	inlined int
}

func newFunctionTable(m *ir.Model) *functionTable {
	t := &functionTable{byKey: map[functionKey]*ir.Function{}, sizes: map[*ir.Function]int{}}
	for _, f := range slices.Backward(m.Functions) {
		t.byKey[functionKey{f.Domain, f.Name, f.Overload}] = f
	}
	return t
}

func (t *functionTable) lookup(n *ir.Node) *ir.Function {
	return t.byKey[functionKey{n.Domain, n.Op, n.Overload}]
}

// endless is the size of a function that calls itself, or calls one that does.
const endless = -1

// size returns the number of nodes that a call of f expands to, counting no further than just past the limit.
func (t *functionTable) size(f *ir.Function) int {
	if size, known := t.sizes[f]; known {
		return size
	}
	t.sizes[f] = endless
	total := 0
	for n := range f.Body.Walk() {
		size := 0
		if callee := t.lookup(n); callee != nil {
			if size = t.size(callee); size == endless {
				return endless
			}
		}
		total = min(total+1+size, maxInlinedNodes+1)
	}
	t.sizes[f] = total
	return total
}

// inline copies the body of f in place of call.
func (l *lowering) inline(caller *scope, dst *ir.Graph, call *ir.Node, f *ir.Function) {
	params, results := f.Body.Inputs(), f.Body.Outputs()
	switch size := l.functions.size(f); {
	case size == endless:
		l.fail("%s leads to a function that calls itself", call)
	case l.functions.inlined+size > maxInlinedNodes:
		l.fail("%s expands beyond the limit of %d nodes", call, maxInlinedNodes)
	case len(call.Inputs()) > len(params) || len(call.Outputs()) > len(results):
		l.fail("%s has more inputs or outputs than its function", call)
	}
	if l.err != nil {
		return
	}
	s := &scope{copies: map[*ir.Value]*ir.Value{}, function: f, call: call, caller: caller}
	s.opsets = slices.Concat(f.Opsets, caller.opsets)
	for i, v := range params {
		s.copies[v] = l.lookup(caller, call.Input(i))
	}
	for n := range f.Body.Nodes() {
		l.functions.inlined++
		l.copyNode(s, dst, n)
	}
	for i, v := range call.Outputs() {
		if v == nil {
			continue
		}
		result := l.lookup(s, results[i])
		if result == nil {
			l.fail("%s does not compute its output %q", call, v.Name)
			return
		}
		l.defineOutput(caller, dst, v, result)
	}
}

// resolve follows a reference to the attribute that it stands for, and returns that with the scope in which
// it was written. The attribute is nil when the caller leaves it out and there is no default.
func (s *scope) resolve(a *ir.Attr) (*ir.Attr, *scope) {
	if a.Ref == "" || s.function == nil {
		return a, s
	}
	if given := s.call.Attr(a.Ref); given != nil {
		if source, home := s.caller.resolve(given); source != nil {
			return source, home
		}
	}
	if i := slices.IndexFunc(s.function.Defaults, func(d ir.Attr) bool { return d.Name == a.Ref }); i >= 0 {
		return &s.function.Defaults[i], s
	}
	return nil, nil
}
