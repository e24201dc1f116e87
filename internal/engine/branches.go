package engine

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/ops"
	"qtool/internal/tensor"
)

// A backward pass needs the values of the branch that ran, so a gradient program has no If. The nodes of both
// branches stand in the main graph, each with a guard. Where a guard is absent its nodes are skipped, and their
// results are absent too, as are the gradients that they would have passed back.

// absent is the value of what was skipped.
var absent = &tensor.Tensor{}

func isAbsent(t *tensor.Tensor) bool { return t != nil && t.Type == tensor.Undefined }

// flattenBranches replaces each If that is in no loop, and notes the guard of every node that it moves.
func flattenBranches(p *program) {
	p.guards, p.merges = map[*ir.Node]*ir.Value{}, map[*ir.Node]bool{}
	for n := range p.graph.Nodes() {
		p.flatten(n)
	}
}

// flatten leaves a malformed If for the scheduler to refuse.
func (p *program) flatten(n *ir.Node) {
	branches := []*ir.Graph{ir.AttrOr[*ir.Graph](n, "then_branch", nil), ir.AttrOr[*ir.Graph](n, "else_branch", nil)}
	malformed := func(g *ir.Graph) bool { return g == nil || len(g.Inputs()) > 0 || len(g.Outputs()) != len(n.Outputs()) }
	if !n.Is("If") || n.Input(0) == nil || slices.ContainsFunc(branches, malformed) {
		return
	}
	insert := func(node *ir.Node, guard *ir.Value) *ir.Node {
		p.guards[p.graph.InsertBefore(n, node)] = guard
		return node
	}
	results := make([][]*ir.Value, len(n.Outputs()))
	for i, g := range branches {
		test := insert(ir.NewNode(n.Name, n.Op, n.Inputs()[:1], []*ir.Value{{Name: n.Name}}), p.guards[n])
		p.actions[test] = guardAction(i == 0)
		guard := test.Output(0)
		for inner := range g.Nodes() {
			g.Unlink(inner)
			p.flatten(insert(inner, guard))
		}
		// A branch may give a value from outside it, which is there whichever branch runs.
		for k, v := range g.Outputs() {
			result := &ir.Value{Name: v.Name, Type: v.Type}
			insert(ir.NewNode(n.Name, "Identity", []*ir.Value{v}, []*ir.Value{result}), guard)
			results[k] = append(results[k], result)
		}
	}
	for k, v := range slices.Clone(n.Outputs()) {
		if v != nil {
			merge := insert(ir.NewNode(n.Name, "Add", results[k], []*ir.Value{v}), p.guards[n])
			p.merges[merge] = true
		}
	}
	p.graph.Remove(n)
}

// guardAction gives a value that is present if the condition is as wanted. It has no buffer, so it outlives its slot's release.
func guardAction(wanted bool) action {
	present := &tensor.Tensor{Type: tensor.Bool}
	return func(w *Worker, s *step) error {
		holds, err := truth(w.tensor(s.in[0]))
		guard := absent
		if holds == wanted {
			guard = present
		}
		w.slots[s.out[0]].borrow(guard)
		return err
	}
}

// skip makes the results of s absent if its guard is.
func (w *Worker) skip(s *step) bool {
	if !s.guarded || !isAbsent(w.tensor(s.guard)) {
		return false
	}
	for _, slot := range s.out {
		w.slots[slot].borrow(absent)
	}
	return true
}

// mergeKernel is add for two values of which either may be absent.
func mergeKernel(add ops.Kernel) ops.Kernel {
	return func(c *ops.Call) error {
		gone := slices.IndexFunc(c.In, isAbsent)
		if gone < 0 {
			return add(c)
		}
		c.Out[0] = c.Memory.View(0, 1-gone, c.In[1-gone].Shape)
		return nil
	}
}

// unlessAbsent runs a rule, whose last operands are gradients, if any of those is there.
func unlessAbsent(rule ops.Kernel, gradients int) ops.Kernel {
	return func(c *ops.Call) error {
		c.Out[0] = absent
		for i := len(c.In) - gradients; i < len(c.In); i++ {
			if isAbsent(c.In[i]) {
				c.In[i] = nil
			} else if c.In[i] != nil {
				c.Out[0] = nil
			}
		}
		if c.Out[0] == absent {
			return nil
		}
		return rule(c)
	}
}
