package search

import "math"

// closure finds the lightest set of items that holds whatever its members require. That is a minimum cut between
// the items of negative weight and those of positive weight, which Dinic's method finds.
type closure struct {
	weights  []float64
	requires [][2]int
}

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
	n := &network{from: make([][]int, len(c.weights)+2), sink: sink}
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
		n.next = make([]int, len(n.from))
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
	n.depth = make([]int, len(n.from))
	n.depth[source] = 1
	for queue := []int{source}; len(queue) > 0; queue = queue[1:] {
		for _, i := range n.from[queue[0]] {
			if e := n.edges[i]; e.room > 0 && n.depth[e.to] == 0 {
				n.depth[e.to] = n.depth[queue[0]] + 1
				queue = append(queue, e.to)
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
