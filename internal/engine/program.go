package engine

import (
	"math"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/ops"
)

// program is the engine's private copy of a graph, which it is free to rewrite. A tap is a node that reads
// its value, so a rewrite that respects a value's readers cannot hide it.
type program struct {
	graph *ir.Graph
	// imports are the model's opsets, and rules those of each copied node: functions import their own.
	imports ir.Opsets
	rules   map[*ir.Node]rules
	// taps holds each tap node's index in Options.Taps.
	taps map[*ir.Node]int
	// supplies holds the index in Options.Supplied of each node that stands for one.
	supplies map[*ir.Node]int
	// marks holds, for the Identity node that stands at each Point, the point's index.
	marks map[*ir.Node]int
	// actions are those of the nodes that are no operators of the model.
	actions map[*ir.Node]action
	// kernels are those of the nodes of a backward pass.
	kernels map[*ir.Node]ops.Kernel
	// guards holds the value without which a node from a branch is skipped. merges are the Add nodes of which either
	// input may be absent.
	guards map[*ir.Node]*ir.Value
	merges map[*ir.Node]bool
	// repeats holds, for a node that a backward pass runs again, the forward node whose kernel it shares.
	repeats map[*ir.Node]*ir.Node
	// folded counts the bytes that folding has made.
	folded int
	stream bool
	// plainFilters keeps no transformed copy of a convolution's filters. That costs a backward pass a tenth of its time,
	// and the copies would come on top of all the values that it holds.
	plainFilters bool
	// err is the first fault found in making or rewriting the program.
	err error
}

// rules say under which opset a node was the operator op.
type rules struct {
	op    string
	opset int
}

// newest is the opset of every node that a fusion makes, or turns into another operator.
const newest = math.MaxInt

func (p *program) opset(n *ir.Node) int {
	if r := p.rules[n]; r.op == n.Op {
		return r.opset
	}
	return newest
}

// needed reports whether anything depends on n.
func (p *program) needed(n *ir.Node) bool {
	if _, isTap := p.taps[n]; isTap {
		return true
	}
	if slices.ContainsFunc(n.Outputs(), func(v *ir.Value) bool { return v != nil && !v.Unused() }) {
		return true
	}
	for _, g := range n.Subgraphs() {
		for inner := range g.Walk() {
			if _, isTap := p.taps[inner]; isTap {
				return true
			}
		}
	}
	return false
}

// prune removes the nodes on which no output or tap depends.
func (p *program) prune() {
	for _, n := range slices.Backward(slices.Collect(p.graph.Walk())) {
		if n.Graph() != nil && !p.needed(n) {
			n.Graph().Remove(n)
		}
	}
}

// remove deletes n, then the nodes and constants that only n needed.
func (p *program) remove(n *ir.Node) {
	inputs := slices.Clone(n.Inputs())
	n.Graph().Remove(n)
	for _, v := range inputs {
		if v == nil || !v.Unused() {
			continue
		}
		v.Const = nil
		if producer := v.Producer(); producer != nil && !p.needed(producer) {
			p.remove(producer)
		}
	}
}

// replace puts a new node in the place of last, the final node of a pattern, and gives it last's first output.
// The rest of the pattern goes with last, as far as nothing else reads it.
func (p *program) replace(last *ir.Node, domain, op string, inputs []*ir.Value, attrs ...ir.Attr) *ir.Node {
	fused := ir.NewNode(last.Name, op, inputs, []*ir.Value{last.Output(0)}, attrs...)
	fused.Domain = domain
	last.Graph().InsertBefore(last, fused)
	p.remove(last)
	return fused
}
