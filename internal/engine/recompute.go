package engine

import (
	"math"
	"slices"

	"qtool/internal/ir"
)

// recomputation lets a forward pass free most of what the backward pass reads. It cuts the n forward nodes into about
// sqrt(n) stretches, and keeps only the values that pass from one to another. The rest are computed once more, each
// when the backward pass first asks for it.
type recomputation struct {
	*program
	// again holds the values that are not kept, each with its second self once there is one.
	again map[*ir.Value]*ir.Value
}

// recompute rewrites a differentiated program, whose first nodes up to turn are the forward pass. It leaves
// alone what those after a share of them compute.
func recompute(p *program, turn int, share float64) {
	nodes := slices.Collect(p.graph.Nodes())
	r := &recomputation{program: p, again: map[*ir.Value]*ir.Value{}}
	p.repeats = map[*ir.Node]*ir.Node{}
	stretch, length := map[*ir.Node]int{}, max(1, int(math.Sqrt(float64(turn))))
	for i, n := range nodes[:turn] {
		stretch[n] = i / length
	}
	for _, n := range nodes[:int(share*float64(turn))] {
		leaves := func(u ir.Use) bool { s, forward := stretch[u.Node]; return forward && s != stretch[n] }
		for _, v := range n.Outputs() {
			if v != nil && r.repeatable(n) && !v.IsConst() && !v.IsOutput() && !slices.ContainsFunc(v.Uses(), leaves) {
				r.again[v] = nil
			}
		}
	}
	for _, n := range nodes[turn:] {
		for i, v := range slices.Clone(n.Inputs()) {
			if second := r.before(n, v); second != v {
				n.SetInput(i, second)
			}
		}
	}
}

func (r *recomputation) repeatable(n *ir.Node) bool {
	return r.actions[n] == nil && r.guards[n] == nil && !r.merges[n] && len(n.Subgraphs()) == 0
}

// before returns a value that equals v by the time that reader runs.
func (r *recomputation) before(reader *ir.Node, v *ir.Value) *ir.Value {
	second, dropped := r.again[v]
	if !dropped {
		return v
	}
	if second != nil {
		return second
	}
	n := v.Producer()
	inputs, outputs := make([]*ir.Value, len(n.Inputs())), make([]*ir.Value, len(n.Outputs()))
	for i, in := range n.Inputs() {
		inputs[i] = r.before(reader, in)
	}
	for i, out := range n.Outputs() {
		if out == nil {
			continue
		}
		outputs[i] = &ir.Value{Name: out.Name, Type: out.Type}
		if _, dropped := r.again[out]; dropped {
			r.again[out] = outputs[i]
		}
	}
	r.repeats[r.graph.InsertBefore(reader, ir.NewNode(n.Name, n.Op, inputs, outputs))] = n
	return r.again[v]
}

// releaseAfterLastRead frees slots that would outlive a backward pass as soon as it is done with them.
func releaseAfterLastRead(backward *block, slots []int) {
	for _, slot := range slots {
		for i, s := range slices.Backward(backward.steps) {
			if i == 0 || slices.Contains(s.in, slot) {
				s.dying = append(s.dying, slot)
				break
			}
		}
	}
}
