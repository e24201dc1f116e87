package ir

import "fmt"

// Check verifies that every value is defined once and before it is read, and that uses and producers agree.
func (m *Model) Check() error {
	return (&checker{visible: make(map[*Value]bool, m.Graph.usualValues())}).graph(m.Graph)
}

type checker struct{ visible map[*Value]bool }

func (c *checker) graph(g *Graph) error {
	names := make(map[string]bool, g.usualValues())
	for v := range g.Values() {
		if err := checkValue(g, v, names); err != nil {
			return err
		}
		if v.producer == nil {
			c.visible[v] = true
		}
	}
	for n := range g.Nodes() {
		if err := c.node(n); err != nil {
			return err
		}
	}
	for _, v := range g.outputs {
		if !c.visible[v] {
			return fmt.Errorf("nothing computes the output %q", v.Name)
		}
	}
	return nil
}

func checkValue(g *Graph, v *Value, names map[string]bool) error {
	switch {
	case v.Name == "":
		return fmt.Errorf("graph %q has a value without a name", g.Name)
	case names[v.Name]:
		return fmt.Errorf("the value %q is defined twice", v.Name)
	case v.graph != g:
		return fmt.Errorf("the value %q belongs to another graph", v.Name)
	}
	names[v.Name] = true
	for _, use := range v.uses {
		if use.Node.graph == nil || use.Node.Input(use.Index) != v {
			return fmt.Errorf("the value %q is read by %s, which is in no graph", v.Name, use.Node)
		}
	}
	return nil
}

// mostInputs covers the weighted operators, whose operands fusion and quantization take apart.
var mostInputs = map[string]int{"MatMul": 2, "Gemm": 3, "Conv": 3, "ConvTranspose": 3}

func checkOperands(n *Node) error {
	most, weighted := mostInputs[n.Op]
	switch weight, bias := n.Input(1), n.Input(2); {
	case !weighted || n.Domain != "":
	case len(n.inputs) > most:
		return fmt.Errorf("%s has %d inputs, and takes at most %d", n, len(n.inputs), most)
	case weight.IsConst() && bias.IsConst() && weight.Const.Type != bias.Const.Type:
		return fmt.Errorf("%s has a weight of %s and a bias of %s", n, weight.Const.Type, bias.Const.Type)
	}
	return nil
}

func (c *checker) node(n *Node) error {
	if err := checkOperands(n); err != nil {
		return err
	}
	for _, v := range n.inputs {
		if v != nil && !c.visible[v] {
			return fmt.Errorf("%s reads %q, which is not computed before it", n, v.Name)
		}
	}
	for _, sub := range n.Subgraphs() {
		if err := c.graph(sub); err != nil {
			return err
		}
		for v := range sub.Values() {
			delete(c.visible, v)
		}
	}
	for _, v := range n.outputs {
		if v != nil {
			c.visible[v] = true
		}
	}
	return nil
}
