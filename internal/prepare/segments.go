package prepare

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/rounding"
)

// site is an input with the layers that see the same rows of it.
type site struct {
	layers []*weightLayer
	// nodes are the layers' roots in the model that is run.
	nodes   []*ir.Node
	hessian *rounding.Hessian
}

func (s *site) input() *ir.Value { return s.nodes[0].Input(0) }

func (s *site) roots() []*ir.Node {
	roots := make([]*ir.Node, len(s.layers))
	for i, l := range s.layers {
		roots[i] = l.root
	}
	return roots
}

// sitesOf groups layers by their input in m. Each convolution has a site of its own, because it has its own window.
func sitesOf(m *ir.Model, layers []*weightLayer) []*site {
	var sites []*site
	nodes, byInput := m.NodesByName(), map[*ir.Value]*site{}
	for _, l := range layers {
		n := nodes[l.Root]
		s := byInput[n.Input(0)]
		if s == nil || n.Is("Conv") {
			s = &site{}
			if sites = append(sites, s); !n.Is("Conv") {
				byInput[n.Input(0)] = s
			}
		}
		s.layers, s.nodes = append(s.layers, l), append(s.nodes, n)
	}
	return sites
}

// segment is a run of the main graph's nodes. Only its inputs need be kept for each sample in order to run it.
type segment struct {
	nodes           []*ir.Node
	sites           []*site
	inputs, outputs []*ir.Value
}

// sitesPerSegment is a little more than a block of a transformer has.
const sitesPerSegment = 5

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

// newTimeline covers the nodes that lead to the sites or to the graph's first output.
func newTimeline(g *ir.Graph, sites []*site) *timeline {
	t := &timeline{nodes: slices.Collect(g.Nodes()), position: map[*ir.Node]int{}, born: map[*ir.Value]int{}, dies: map[*ir.Value]int{}}
	at := -1
	for n := range g.Walk() {
		if n.Graph() == g {
			at++
		}
		t.position[n] = at
	}
	needed := make([]bool, len(t.nodes))
	for _, s := range sites {
		for _, n := range s.nodes {
			needed[t.position[n]] = true
		}
	}
	t.dies[g.Outputs()[0]] = len(t.nodes)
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
		if _, read := t.dies[v]; !read || v.IsConst() {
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

func (t *timeline) span(s *site) (first, last int) {
	first = len(t.nodes)
	for _, n := range s.nodes {
		first, last = min(first, t.position[n]), max(last, t.position[n])
	}
	return first, last
}

// segmentsOf divides g where the fewest values cross, which in a residual network is between blocks.
func segmentsOf(g *ir.Graph, sites []*site) []*segment {
	t := newTimeline(g, sites)
	slices.SortStableFunc(sites, func(a, b *site) int {
		x, _ := t.span(a)
		y, _ := t.span(b)
		return x - y
	})
	var segments []*segment
	for start, inputs := 0, g.Feeds(); len(sites) > 0; {
		end, count := t.cut(sites)
		s := &segment{nodes: t.nodes[start:end], sites: sites[:count], inputs: inputs, outputs: t.liveAt(end)}
		segments, sites, start, inputs = append(segments, s), sites[count:], end, s.outputs
	}
	return segments
}

// cut returns where the next segment ends, and how many of the sites it holds.
func (t *timeline) cut(sites []*site) (end, count int) {
	reach := 0
	for i, s := range sites[:len(sites)-1] {
		_, last := t.span(s)
		next, _ := t.span(sites[i+1])
		reach = max(reach, last)
		for at := reach + 1; at <= next; at++ {
			if count == 0 || t.computed[at] <= t.computed[end] {
				end, count = at, i+1
			}
		}
		if count > 0 && i+1 >= sitesPerSegment {
			return end, count
		}
	}
	return len(t.nodes), len(sites)
}

// holders returns the outputs of the segment's nodes that have subgraphs. A tap inside one fires only if it runs.
func (s *segment) holders() []*ir.Value {
	outputs := []*ir.Value{}
	for _, n := range s.nodes {
		if n.Subgraphs() != nil && slices.ContainsFunc(s.sites, func(x *site) bool { return holds(n, x.nodes[0]) }) {
			outputs = append(outputs, n.Outputs()...)
		}
	}
	return slices.DeleteFunc(outputs, func(v *ir.Value) bool { return v == nil })
}

func holds(outer, inner *ir.Node) bool {
	return slices.ContainsFunc(outer.Subgraphs(), func(g *ir.Graph) bool { return slices.Contains(slices.Collect(g.Walk()), inner) })
}
