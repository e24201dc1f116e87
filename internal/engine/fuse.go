package engine

import (
	"cmp"

	"qtool/internal/ir"
	"qtool/internal/rewrite"
)

// A pass rewrites a program without changing what its outputs and taps see.
type pass func(p *program)

// passes is the whole optimiser, in order. To add a fusion, write a function that matches a pattern at one of
// its nodes and calls program.replace, and list it here.
var passes = []pass{
	foldAllButDequantize,
	atEachNode(fuseIntegerProduct),
	foldAll,
	atEachNode(fuseFakeQuantize),
	fuseWrittenOut,
	atEachNode(fuseSwish),
	atEachNode(fuseAffine),
	atEachNode(fuseEpilogue),
}

func (p *program) optimize(passes []pass) error {
	for _, run := range passes {
		run(p)
	}
	return p.err
}

func foldAllButDequantize(p *program) {
	p.fold(func(n *ir.Node) bool { return n.Op != "DequantizeLinear" })
}

func foldAll(p *program) { p.fold(func(*ir.Node) bool { return true }) }

// fuseWrittenOut gives Gelu, LayerNorm, HardSwish and the like their own operators, whatever the model's opset.
// It leaves the ranks of values inferred.
func fuseWrittenOut(p *program) {
	m := &ir.Model{Opsets: p.imports, Graph: p.graph}
	c := &rewrite.Context{Model: m, Names: ir.NewNames(m), Opset: newest}
	p.err = cmp.Or(p.err, rewrite.FuseComposites(c), rewrite.FuseActivations(c))
}

// atEachNode makes a pass of a fusion, which is offered every node in order.
func atEachNode(fusion func(p *program, n *ir.Node)) pass {
	return func(p *program) {
		for n := range p.graph.Walk() {
			fusion(p, n)
		}
	}
}
