package search

import "math"

// closure finds the lightest set of items that holds whatever its members require. That is a minimum cut between
// the items of negative weight and those of positive weight, which Dinic's method finds.
type closure struct {
	weights  []float64
	requires [][2]int
	network  network
}

// reset empties the closure, and keeps its storage for the next cut.
func (c *closure) reset() { c.weights, c.requires = c.weights[:0], c.requires[:0] }

// add returns the index of a new item.
func (c *closure) add(weight float64) int {
	c.weights = append(c.weights, weight)
	return len(c.weights) - 1
}

func (c *closure) require(item, required int) {
	c.requires = append(c.requires, [2]int{item, required})
}

// lightest reports for each item whether it is in the largest of the lightest sets.
func (c *closure) lightest() []bool {
	// The flow runs backwards, so that what the source still reaches in the end is the least that must be left out.
	source, sink := len(c.weights), len(c.weights)+1
	n := &c.network
	n.reset(sink)
	for i, w := range c.weights {
		if w > 0 {
			n.join(source, i, w)
		} else {
			n.join(i, sink, -w)
		}
	}
	for _, r := range c.requires {
		n.join(r[1], r[0], math.Inf(1))
	}
	for n.layer(source) {
		clear(n.next)
		for n.push(source, math.Inf(1)) > 0 {
		}
	}
	in := make([]bool, len(c.weights))
	for i := range in {
		in[i] = n.depth[i] == 0
	}
	return in
}

type network struct {
	// Edge e^1 is the reverse of edge e.
	edges []edge
	from  [][]int
	sink  int
	// depth counts from 1 at the source, and is 0 where no flow can reach. next is each vertex's first open edge.
	depth, next []int
	queue       []int
}

// reset leaves the vertices up to the sink without edges.
func (n *network) reset(sink int) {
	if n.sink != sink {
		*n = network{from: make([][]int, sink+1), sink: sink, depth: make([]int, sink+1), next: make([]int, sink+1)}
	}
	n.edges = n.edges[:0]
	for v := range n.from {
		n.from[v] = n.from[v][:0]
	}
}

type edge struct {
	to   int
	room float64
}

func (n *network) join(from, to int, capacity float64) {
	n.from[from] = append(n.from[from], len(n.edges))
	n.from[to] = append(n.from[to], len(n.edges)+1)
	n.edges = append(n.edges, edge{to, capacity}, edge{from, 0})
}

// layer finds every vertex's depth, and reports whether the sink has one.
func (n *network) layer(source int) bool {
	clear(n.depth)
	n.depth[source], n.queue = 1, append(n.queue[:0], source)
	for k := 0; k < len(n.queue); k++ {
		v := n.queue[k]
		for _, i := range n.from[v] {
			if e := n.edges[i]; e.room > 0 && n.depth[e.to] == 0 {
				n.depth[e.to] = n.depth[v] + 1
				n.queue = append(n.queue, e.to)
			}
		}
	}
	return n.depth[n.sink] > 0
}

// push sends as much as one shortest path from a vertex to the sink can take, up to a limit.
func (n *network) push(from int, limit float64) float64 {
	if from == n.sink {
		return limit
	}
	for ; n.next[from] < len(n.from[from]); n.next[from]++ {
		i := n.from[from][n.next[from]]
		e := &n.edges[i]
		if !(e.room > 0) || n.depth[e.to] != n.depth[from]+1 {
			continue
		}
		if sent := n.push(e.to, min(limit, e.room)); sent > 0 {
			e.room -= sent
			n.edges[i^1].room += sent
			return sent
		}
	}
	return 0
}
