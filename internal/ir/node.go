package ir

import (
	"fmt"
	"slices"
)

// Node is one operator call. An input or output that is left out is nil.
type Node struct {
	Name, Op, Domain, Overload string
	Attrs                      []Attr
	Metadata                   []Entry
	// Sources are the nodes of the user's model that this one stands for, its root first.
	Sources []Source
	Extra   []byte

	graph      *Graph
	prev, next *Node
	inputs     []*Value
	outputs    []*Value
	// slots holds each input's position in its value's list of uses.
	slots []int
}

// Source identifies a node of the user's model.
type Source struct {
	Handle int    `json:"handle"`
	Name   string `json:"name"`
	Op     string `json:"op"`
}

// NewNode returns a node of the default domain that belongs to no graph yet.
func NewNode(name, op string, inputs, outputs []*Value, attrs ...Attr) *Node {
	n := &Node{Name: name, Op: op, Attrs: attrs}
	n.SetInputs(inputs...)
	for i, v := range outputs {
		n.SetOutput(i, v)
	}
	return n
}

// Graph returns the graph that holds n, or nil once it is removed.
func (n *Node) Graph() *Graph { return n.graph }

// Is reports whether n is one of the given operators of the default domain. It is false for a nil n.
func (n *Node) Is(ops ...string) bool {
	return n != nil && n.Domain == "" && slices.Contains(ops, n.Op)
}

// FullOp returns the operator's type, with its domain unless that is the default.
func (n *Node) FullOp() string {
	if n.Domain == "" {
		return n.Op
	}
	return n.Domain + "." + n.Op
}

// Inputs returns the inputs. The caller must not change the slice.
func (n *Node) Inputs() []*Value { return n.inputs }

// Outputs returns the outputs. The caller must not change the slice.
func (n *Node) Outputs() []*Value { return n.outputs }

// Input returns input i, or nil when it is left out.
func (n *Node) Input(i int) *Value { return at(n.inputs, i) }

// Output returns output i, or nil when it is left out.
func (n *Node) Output(i int) *Value { return at(n.outputs, i) }

func at(values []*Value, i int) *Value {
	if i < 0 || i >= len(values) {
		return nil
	}
	return values[i]
}

// SetInput makes v input i, lengthening the list if need be.
func (n *Node) SetInput(i int, v *Value) {
	for len(n.inputs) <= i {
		n.inputs, n.slots = append(n.inputs, nil), append(n.slots, 0)
	}
	if old := n.inputs[i]; old != nil {
		old.dropUse(n, i)
	}
	if n.inputs[i] = v; v != nil {
		v.addUse(n, i)
	}
}

// SetInputs replaces all inputs.
func (n *Node) SetInputs(values ...*Value) {
	values = slices.Clone(values)
	for i := range n.inputs {
		n.SetInput(i, nil)
	}
	n.inputs, n.slots = nil, nil
	for i, v := range values {
		n.SetInput(i, v)
	}
}

// SetOutput makes n the producer of v, taking v from any node that produced it. The value that was
// output i is left without a producer.
func (n *Node) SetOutput(i int, v *Value) {
	for len(n.outputs) <= i {
		n.outputs = append(n.outputs, nil)
	}
	if old := n.outputs[i]; old != nil {
		old.producer, n.outputs[i] = nil, nil
	}
	if v == nil {
		return
	}
	if p := v.producer; p != nil {
		p.outputs[slices.Index(p.outputs, v)] = nil
	}
	n.outputs[i], v.producer, v.graph = v, n, n.graph
}

// TrimOutputs drops the outputs after the first count.
func (n *Node) TrimOutputs(count int) {
	for i := count; i < len(n.outputs); i++ {
		n.SetOutput(i, nil)
	}
	n.outputs = n.outputs[:min(count, len(n.outputs))]
}

// Absorb records that n now also does the work of others.
func (n *Node) Absorb(others ...*Node) {
	for _, other := range others {
		for _, s := range other.Sources {
			if !slices.Contains(n.Sources, s) {
				n.Sources = append(slices.Clip(n.Sources), s)
			}
		}
	}
}

// Root returns the user's node that n chiefly stands for, or n itself when none is recorded.
func (n *Node) Root() Source {
	if len(n.Sources) == 0 {
		return Source{Handle: -1, Name: n.Name, Op: n.Op}
	}
	return n.Sources[0]
}

// Subgraphs returns the graphs held in n's attributes.
func (n *Node) Subgraphs() []*Graph {
	var graphs []*Graph
	for _, a := range n.Attrs {
		switch v := a.Value.(type) {
		case *Graph:
			graphs = append(graphs, v)
		case []*Graph:
			graphs = append(graphs, v...)
		}
	}
	return graphs
}

// Captures returns the values from outside n that its subgraphs read, each once.
func (n *Node) Captures() []*Value {
	var captured []*Value
	seen := map[*Value]bool{nil: true}
	for _, g := range n.Subgraphs() {
		note := func(values []*Value) {
			for _, v := range values {
				if !seen[v] && v.graph != g {
					seen[v] = true
					captured = append(captured, v)
				}
			}
		}
		for inner := range g.Nodes() {
			note(inner.inputs)
			note(inner.Captures())
		}
		note(g.outputs)
	}
	return captured
}

// String names the node for a message.
func (n *Node) String() string {
	if n.Name == "" && n.Output(0) != nil {
		return fmt.Sprintf("the %s that computes %q", n.FullOp(), n.Output(0).Name)
	}
	return fmt.Sprintf("%s %q", n.FullOp(), n.Name)
}
