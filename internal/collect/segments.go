package collect

import (
	"slices"

	"qtool/internal/engine"
	"qtool/internal/ir"
)

// Segment is a run of the main graph's nodes. Only its inputs need be kept for each sample in order to run it.
type Segment struct {
	// Stops are the indices of the walk's stops that lie in the segment, in graph order.
	Stops           []int
	Inputs, Outputs []*ir.Value

	nodes []*ir.Node
	// holders are the outputs of the nodes whose subgraphs hold a stop. A tap inside one fires only if it runs.
	holders  []*ir.Value
	walk     *walk
	finished bool
}

// stopsPerSegment is a little more than a block of a transformer has, so that a cut between blocks is within reach.
const stopsPerSegment = 5

// timeline knows where in the main graph each value is made and last read.
type timeline struct {
	nodes []*ir.Node
	// position also holds the nodes of subgraphs, at the position of the node that holds them.
	position   map[*ir.Node]int
	values     []*ir.Value
	born, dies map[*ir.Value]int
	// computed counts the values, other than feeds, that are made before a position and read from it on.
	computed []int
}

// newTimeline covers the nodes that lead to the stops or to the graph's first output, if a run can reach that.
func newTimeline(m *ir.Model, stops [][]*ir.Node) *timeline {
	g := m.Graph
	t := &timeline{nodes: slices.Collect(g.Nodes()), position: map[*ir.Node]int{}, born: map[*ir.Value]int{}, dies: map[*ir.Value]int{}}
	at := -1
	for n := range g.Walk() {
		if n.Graph() == g {
			at++
		}
		t.position[n] = at
	}
	needed := make([]bool, len(t.nodes))
	for _, stop := range stops {
		for _, n := range stop {
			needed[t.position[n]] = true
		}
	}
	if first := g.Outputs()[0]; engine.Unreachable(m)[first.Producer()] == nil {
		t.dies[first] = len(t.nodes)
	}
	for i, n := range slices.Backward(t.nodes) {
		if needed[i] || slices.ContainsFunc(n.Outputs(), func(v *ir.Value) bool { return v != nil && t.dies[v] > i }) {
			for _, v := range slices.Concat(n.Inputs(), n.Captures()) {
				t.dies[v] = max(t.dies[v], i)
			}
		}
	}
	t.countLive(g)
	return t
}

func (t *timeline) countLive(g *ir.Graph) {
	t.computed = make([]int, len(t.nodes)+2)
	for v := range g.Values() {
		if _, read := t.dies[v]; !read || v.IsConst() || v.Default != nil {
			continue
		}
		t.values, t.born[v] = append(t.values, v), -1
		if n := v.Producer(); n != nil {
			t.born[v] = t.position[n]
			t.computed[t.born[v]+1]++
			t.computed[t.dies[v]+1]--
		}
	}
	for i := 1; i < len(t.computed); i++ {
		t.computed[i] += t.computed[i-1]
	}
}

func (t *timeline) liveAt(position int) []*ir.Value {
	return slices.DeleteFunc(append([]*ir.Value{}, t.values...), func(v *ir.Value) bool { return t.born[v] >= position || t.dies[v] < position })
}

func (t *timeline) span(stop []*ir.Node) (first, last int) {
	first = len(t.nodes)
	for _, n := range stop {
		first, last = min(first, t.position[n]), max(last, t.position[n])
	}
	return first, last
}

// segmentsOf divides the main graph where the fewest values cross, which in a residual network is between blocks.
func segmentsOf(m *ir.Model, stops [][]*ir.Node) []*Segment {
	t := newTimeline(m, stops)
	order := make([]int, len(stops))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int {
		x, _ := t.span(stops[a])
		y, _ := t.span(stops[b])
		return x - y
	})
	var segments []*Segment
	start, inputs := 0, m.Graph.Feeds()
	for len(order) > 0 {
		end, count := t.cut(stops, order)
		s := &Segment{Stops: order[:count], Inputs: inputs, Outputs: t.liveAt(end), nodes: t.nodes[start:end]}
		s.holders = t.holders(stops, s.Stops)
		segments = append(segments, s)
		order = order[count:]
		start, inputs = end, s.Outputs
	}
	return segments
}

// cut returns where the next segment ends, and how many of the stops that are left it holds.
func (t *timeline) cut(stops [][]*ir.Node, left []int) (end, count int) {
	reach := 0
	for i, stop := range left[:len(left)-1] {
		_, last := t.span(stops[stop])
		next, _ := t.span(stops[left[i+1]])
		reach = max(reach, last)
		for at := reach + 1; at <= next; at++ {
			if count == 0 || t.computed[at] <= t.computed[end] {
				end, count = at, i+1
			}
		}
		if count > 0 && i+1 >= stopsPerSegment {
			return end, count
		}
	}
	return len(t.nodes), len(left)
}

// holders returns the outputs of the main graph's nodes whose subgraphs hold one of the chosen stops. It is never nil.
func (t *timeline) holders(stops [][]*ir.Node, chosen []int) []*ir.Value {
	outputs := []*ir.Value{}
	for _, stop := range chosen {
		inner := stops[stop][0]
		outer := t.nodes[t.position[inner]]
		for _, v := range outer.Outputs() {
			if outer != inner && v != nil && !slices.Contains(outputs, v) {
				outputs = append(outputs, v)
			}
		}
	}
	return slices.Clip(outputs)
}
