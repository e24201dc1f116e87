package place

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// maskMagnitude is the smallest size of constant that exporters use to blot out attention scores.
const maskMagnitude = 1e4

func isMask(t *tensor.Tensor) bool {
	e := quant.ExtentOf(t.Floats())
	return !e.Finite() || max(-e.Lo, e.Hi) >= maskMagnitude
}

// findFragile returns the nodes at which a few bits would lose the most, each with the reason.
func findFragile(nodes []*ir.Node) map[*ir.Node]string {
	fragile := map[*ir.Node]string{}
	for _, n := range nodes {
		switch {
		case n.Is("Softmax", "LogSoftmax") && isMasked(n.Input(0)):
			markCone(fragile, n, "it handles an attention mask or masked scores")
		case n.Is("Exp", "ArgMax", "ArgMin"):
			for p := n.Input(0).Producer(); p != nil && !opinfo.IsProduct(p) && fragile[p] == ""; p = soleProducer(p) {
				fragile[p] = "it feeds " + n.Op + ", which magnifies small errors"
			}
		}
	}
	markTails(fragile, nodes)
	return fragile
}

// soleProducer returns the node that computes n's first input for n alone, or nil.
func soleProducer(n *ir.Node) *ir.Node {
	if v := n.Input(0); v != nil && v.SoleReader() == n {
		return v.Producer()
	}
	return nil
}

// isMasked reports whether something that may be a mask is applied to scores on their way from a product.
// A mask that is fed or computed has no known values, so any second tensor counts as one.
func isMasked(scores *ir.Value) bool {
	for n := scores.Producer(); n != nil && !opinfo.IsProduct(n); n = soleProducer(n) {
		if n.Is("Where") {
			return true
		}
		harmless := func(v *ir.Value) bool { return v.IsConst() && !isMask(v.Const) }
		if n.Is("Add", "Sub", "Sum") && !slices.ContainsFunc(n.Inputs(), harmless) {
			return true
		}
	}
	return false
}

// markCone marks n and the float arithmetic that leads to it from products and inputs.
func markCone(fragile map[*ir.Node]string, n *ir.Node, reason string) {
	for pending := []*ir.Node{n}; len(pending) > 0; {
		n, pending = pending[len(pending)-1], pending[:len(pending)-1]
		if n == nil || opinfo.IsProduct(n) || fragile[n] == reason {
			continue
		}
		fragile[n] = reason
		for _, v := range n.Inputs() {
			if v != nil && v.Type.Elem.IsFloat() {
				pending = append(pending, v.Producer())
			}
		}
	}
}

// markTails marks what follows the main graph's last products, where results of unlike scale are decoded and joined.
func markTails(fragile map[*ir.Node]string, nodes []*ir.Node) {
	feedsProduct := map[*ir.Node]bool{}
	for _, n := range slices.Backward(nodes) {
		inMain := n.Graph() == nodes[0].Graph()
		if !opinfo.IsProduct(n) && !feedsProduct[n] && inMain {
			fragile[n] = "it is in the decoding tail, after the last weighted layer"
			continue
		}
		for _, v := range n.Inputs() {
			feedsProduct[v.Producer()] = true
		}
	}
}

// findSpectra returns the nodes that lead from the inputs to the logarithm of a power: a transform, a square and perhaps
// a bank of filters. The logarithm makes the faintest bins count as much as the loudest.
func findSpectra(nodes []*ir.Node) map[*ir.Node]bool {
	type stage int
	const signal, transformed, power, filtered, other stage = 0, 1, 2, 3, 4
	stages := map[*ir.Node]stage{}
	for _, n := range nodes {
		at := signal
		for _, v := range n.Inputs() {
			// A tensor's sizes hold nothing of its values.
			if !n.Is("Shape", "Size") {
				at = max(at, stages[v.Producer()])
			}
		}
		squares := n.Is("Pow", "Abs", "ReduceSumSquare", "ReduceL2") || n.Is("Mul") && n.Input(0) == n.Input(1)
		switch {
		case n.Is("STFT", "DFT") && at == signal, squares && at == transformed:
			at++
		case opinfo.IsProduct(n) && (at == signal || at == power):
			at++
		case opinfo.IsProduct(n):
			at = other
		}
		stages[n] = at
	}
	spectral := map[*ir.Node]bool{}
	for _, n := range slices.Backward(nodes) {
		if !spectral[n] && (!n.Is("Log") || stages[n] != power && stages[n] != filtered) {
			continue
		}
		for _, v := range n.Inputs() {
			if producer := v.Producer(); producer != nil {
				spectral[producer] = true
			}
		}
	}
	return spectral
}
