package infer

import "qtool/internal/tensor"

func init() {
	register("If", branch)
	register("Loop", loop)
	register("Scan", scan)
}

// enterSubgraphs infers the node's subgraphs, given the types of their first inputs, and returns each one's
// results. Shapes can change between iterations, so only element types are passed in.
func (c *call) enterSubgraphs(inputs []fact) (results [][]fact) {
	for _, g := range c.Subgraphs() {
		for i, v := range g.Feeds() {
			var x fact
			if i < len(inputs) {
				x = typeOnly(inputs[i])
			}
			c.facts.settle(v, x, true)
		}
		c.facts.graph(g)
		var outputs []fact
		for _, v := range g.Outputs() {
			outputs = append(outputs, c.facts.of(v))
		}
		results = append(results, outputs)
	}
	return results
}

func typeOnly(x fact) fact { return fact{elem: x.elem, item: x.item} }

func branch(c *call) {
	results := c.enterSubgraphs(nil)
	if len(results) != 2 {
		return
	}
	for i := range min(len(c.out), len(results[0]), len(results[1])) {
		a, b := results[0][i], results[1][i]
		if c.out[i] = (fact{elem: max(a.elem, b.elem), item: max(a.item, b.item)}); a.rank() == b.rank() {
			c.out[i].shape = unknowns(a.rank())
		}
		for axis := range c.out[i].shape {
			c.out[i].shape[axis] = either(a.shape[axis], b.shape[axis])
		}
	}
}

func loop(c *call) {
	inputs := []fact{{elem: tensor.Int64}, {elem: tensor.Bool}}
	for i := 2; i < len(c.Inputs()); i++ {
		inputs = append(inputs, c.in(i))
	}
	c.iterate(inputs, 1)
}

func scan(c *call) {
	var inputs []fact
	for i := range c.Inputs() {
		if i > 0 || c.facts.opset >= 9 { // the first input was once a list of lengths
			inputs = append(inputs, c.in(i))
		}
	}
	c.iterate(inputs, 0)
}

// iterate gives the node's outputs the types of its body's, from the given one on.
func (c *call) iterate(inputs []fact, first int) {
	for _, outputs := range c.enterSubgraphs(inputs) {
		for i := first; i < min(len(outputs), first+len(c.out)); i++ {
			c.out[i-first] = typeOnly(outputs[i])
		}
	}
}
