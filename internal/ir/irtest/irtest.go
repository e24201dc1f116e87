// Package irtest builds small models for tests.
package irtest

import (
	"math/rand/v2"
	"strconv"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// Builder adds nodes to one graph. Its random tensors are the same on every run.
type Builder struct {
	Graph *ir.Graph
	model *ir.Model
	names *ir.Names
	rand  *rand.Rand
}

// New starts a model that imports the default domain at opset.
func New(opset int) *Builder {
	m := &ir.Model{IRVersion: 8, Opsets: ir.Opsets{{Version: opset}}, Graph: &ir.Graph{Name: "test"}}
	return &Builder{Graph: m.Graph, model: m, names: ir.NewNames(m), rand: rand.New(rand.NewPCG(1, 2))}
}

// Input declares an input; a size of -1 is unknown.
func (b *Builder) Input(name string, elem tensor.DType, shape ...int) *ir.Value {
	v := b.names.Value(name)
	v.Type = ir.TypeOf(&tensor.Tensor{Type: elem, Shape: shape})
	b.Graph.SetInputs(append(b.Graph.Inputs(), v)...)
	return v
}

// Const adds an initializer.
func (b *Builder) Const(t *tensor.Tensor) *ir.Value {
	return b.Graph.AddInitializer(b.names.Value("const"), t)
}

// Random returns float32 values drawn from a normal distribution with the given deviation.
func (b *Builder) Random(deviation float32, shape ...int) *tensor.Tensor {
	values := make([]float32, tensor.Count(shape))
	for i := range values {
		values[i] = deviation * float32(b.rand.NormFloat64())
	}
	return tensor.Of(values, shape...)
}

// Weight adds a random initializer.
func (b *Builder) Weight(shape ...int) *ir.Value { return b.Const(b.Random(0.3, shape...)) }

// Op adds a node with one output, and returns that. See Node.
func (b *Builder) Op(op string, args ...any) *ir.Value { return b.Node(op, 1, args...).Output(0) }

// Node adds a node named op, op_1 and so on. Each argument is an ir.Attr or the next input:
// an *ir.Value, a *tensor.Tensor for a constant, or nil.
func (b *Builder) Node(op string, outputs int, args ...any) *ir.Node {
	n := ir.NewNode(b.names.Fresh(op), op, nil, nil)
	for _, arg := range args {
		switch a := arg.(type) {
		case ir.Attr:
			n.SetAttr(a)
		case *tensor.Tensor:
			n.SetInput(len(n.Inputs()), b.Const(a))
		case nil:
			n.SetInput(len(n.Inputs()), nil)
		default:
			n.SetInput(len(n.Inputs()), a.(*ir.Value))
		}
	}
	for i := range outputs {
		n.SetOutput(i, b.names.Value(n.Name+":"+strconv.Itoa(i)))
	}
	return b.Graph.Append(n)
}

// Subgraph returns a graph attribute whose nodes and outputs come from body.
func (b *Builder) Subgraph(name string, body func(*Builder) []*ir.Value) ir.Attr {
	inner := *b
	inner.Graph = &ir.Graph{Name: name}
	inner.Graph.SetOutputs(body(&inner)...)
	return ir.Attr{Name: name, Value: inner.Graph}
}

// Model sets the outputs and returns the finished model.
func (b *Builder) Model(outputs ...*ir.Value) *ir.Model {
	b.Graph.SetOutputs(outputs...)
	for n := range b.model.Nodes() {
		if b.model.Opsets.Version(n.Domain) == 0 {
			b.model.Opsets.Set(n.Domain, 1)
		}
	}
	return b.model
}
