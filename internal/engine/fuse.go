package engine

import "qtool/internal/ir"

// A pass rewrites a program without changing what its outputs and taps see.
type pass func(p *program)

// passes is the whole optimiser, in order. To add a fusion, write a function that matches a pattern at one of
// its nodes and calls program.replace, and list it here.
var passes = []pass{
	foldAllButDequantize,
	// Fusions that need to see quantized weights go here.
	foldAll,
	atEachNode(fuseFakeQuantize),
	atEachNode(fuseSwish),
	atEachNode(fuseEpilogue),
}

func (p *program) optimize() {
	for _, run := range passes {
		run(p)
	}
}

func foldAllButDequantize(p *program) {
	p.fold(func(n *ir.Node) bool { return n.Op != "DequantizeLinear" })
}

func foldAll(p *program) { p.fold(func(*ir.Node) bool { return true }) }

// atEachNode makes a pass of a fusion, which is offered every node in order.
func atEachNode(fusion func(p *program, n *ir.Node)) pass {
	return func(p *program) {
		for n := range p.graph.Walk() {
			fusion(p, n)
		}
	}
}
