// Package rewrite holds the passes that change a float graph without changing its result.
//
// Each pass works in subgraphs too, takes time linear in the number of nodes, and may leave unused nodes and
// constants behind for Graph.Prune. A value that keeps its name keeps its meaning: one that is rescaled gets a
// new name and an Origin. Weights behind QuantizeLinear or DequantizeLinear are not constants, so they stay as they are.
package rewrite

import (
	"cmp"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/onnxio"
	"qtool/internal/tensor"
)

// Context is the model being rewritten. Its names must be unique: see Model.Identify.
type Context struct {
	Model *ir.Model
	Names *ir.Names
	// Keep reports whether the user wants a node float and whole, so that nothing is fused into it or out of it.
	// It may be nil.
	Keep func(*ir.Node) bool
	// Opset, if above the model's own, is the one whose operators a fusion may use. The result is then not for saving.
	Opset int
	// Aside, which may be nil, takes the large constants that the passes compute.
	Aside *onnxio.Spill

	spillErr error
	// twins is nil until a pass asks.
	twins Twins
}

// Err returns the first failure to set a constant aside. The model is sound all the same.
func (c *Context) Err() error { return c.spillErr }

// SetAside returns a computed constant as the model should hold it.
func (c *Context) SetAside(t *tensor.Tensor) *tensor.Tensor {
	kept, err := c.Aside.Keep(t)
	c.spillErr = cmp.Or(c.spillErr, err)
	return cmp.Or(kept, t)
}

// NewContext identifies m's nodes and values, and keeps none whole.
func NewContext(m *ir.Model) *Context {
	m.Identify()
	return &Context{Model: m, Names: ir.NewNames(m)}
}

func (c *Context) kept(nodes ...*ir.Node) bool {
	return c.Keep != nil && slices.ContainsFunc(nodes, func(n *ir.Node) bool { return n != nil && c.Keep(n) })
}

func (c *Context) opset() int { return max(c.Model.Opsets.Version(""), c.Opset) }

// constant adds an initializer for n to read.
func (c *Context) constant(n *ir.Node, role string, t *tensor.Tensor) *ir.Value {
	return n.Graph().AddInitializer(c.Names.Value(n.Name+"_"+role), t)
}

// scalar is constant for one number of a float type.
func (c *Context) scalar(n *ir.Node, role string, value float32, elem tensor.DType) *ir.Value {
	return c.constant(n, role, tensor.Cast(tensor.Scalar(value), elem))
}

// setConstant gives n a constant of its own as input i, so that other readers of the old one are not affected.
func (c *Context) setConstant(n *ir.Node, i int, role string, t *tensor.Tensor) {
	old := n.Input(i)
	if old == nil {
		n.SetInput(i, c.constant(n, role, t))
		return
	}
	n.SetInput(i, n.Graph().AddInitializer(c.Names.Value(old.Name), c.SetAside(t)))
	if old.Unused() && old.IsConst() {
		old.Const = tensor.New(old.Const.Type, 0) // frees the data now, rather than at the next Prune
	}
}

// before inserts a node that does part of anchor's work, and returns its output.
func (c *Context) before(anchor *ir.Node, op string, inputs []*ir.Value, attrs ...ir.Attr) *ir.Value {
	name := c.Names.Fresh(anchor.Name + "_" + op)
	n := ir.NewNode(name, op, inputs, []*ir.Value{c.Names.Value(name + "_output")}, attrs...)
	n.Absorb(anchor)
	return anchor.Graph().InsertBefore(anchor, n).Output(0)
}

// after inserts a node that takes over anchor's output. It reads anchor's result and then the operands.
func (c *Context) after(anchor *ir.Node, op string, operands ...*ir.Value) *ir.Node {
	out, between := anchor.Output(0), c.Names.Value(anchor.Name+"_output")
	between.Type = ir.Type{Elem: out.Type.Elem, Inferred: true}
	anchor.SetOutput(0, between)
	n := ir.NewNode(c.Names.Fresh(anchor.Name+"_"+op), op, append(values(between), operands...), values(out))
	n.Absorb(anchor)
	return anchor.Graph().InsertAfter(anchor, n)
}

func values(list ...*ir.Value) []*ir.Value { return list }

// become turns n into another operator with the same first output.
func become(n *ir.Node, op string, inputs []*ir.Value, attrs ...ir.Attr) {
	n.Op, n.Attrs = op, attrs
	n.SetInputs(inputs...)
}

// readers returns the uses of v's elements, leaving out nodes that only look at its shape.
func readers(v *ir.Value) []ir.Use {
	return slices.DeleteFunc(v.Uses(), func(u ir.Use) bool { return u.Node.Is("Shape", "Size") })
}

// maxShapeReaders bounds the work of soleReader on a value that is read very often.
const maxShapeReaders = 16

// soleReader returns the node that alone reads v's elements, once and in v's own graph, or nil.
func soleReader(v *ir.Value) *ir.Node {
	if v == nil || v.IsOutput() || v.NumUses() > maxShapeReaders {
		return nil
	}
	if uses := readers(v); len(uses) == 1 && uses[0].Node.Graph() == v.Graph() {
		return uses[0].Node
	}
	return nil
}

// dissolve removes n, whose work the producer of its input x now does. That producer takes over n's output.
func dissolve(n *ir.Node, x *ir.Value) {
	producer, out := x.Producer(), n.Output(0)
	n.Graph().Remove(n)
	producer.SetOutput(slices.Index(producer.Outputs(), x), out)
	x.ReplaceUses(out)
}

// isFloat reports whether the passes do arithmetic on constants of this type. They compute in float32.
func isFloat(t tensor.DType) bool {
	return t == tensor.Float32 || t == tensor.Float16 || t == tensor.BFloat16
}

// floats returns the elements of a float constant, which must not be written to, or nil.
func floats(v *ir.Value) []float32 {
	if !v.IsConst() || !isFloat(v.Const.Type) {
		return nil
	}
	return v.Const.Floats()
}

// number returns the one element of a float constant.
func number(v *ir.Value) (float32, bool) {
	if !v.IsConst() || v.Const.Len() != 1 || !isFloat(v.Const.Type) {
		return 0, false
	}
	return v.Const.Floats()[0], true
}

// integers returns a list that is an attribute in older opsets and input i in newer ones.
// It is empty when the node has neither, and ok is false when it is computed.
func integers(n *ir.Node, attr string, i int) (list []int, ok bool) {
	switch v := n.Input(i); {
	case v == nil:
		return n.Ints(attr), true
	case v.IsConst() && v.Const.Type.IsInteger():
		return v.Const.Ints(), true
	}
	return nil, false
}

func allEqual[T comparable](list []T, value T) bool {
	return !slices.ContainsFunc(list, func(v T) bool { return v != value })
}

// wellFormed reports whether n has its first output and first inputs. Loading does not check operators' arity.
func wellFormed(n *ir.Node, inputs int) bool {
	return n.Output(0) != nil && len(n.Inputs()) >= inputs && !slices.Contains(n.Inputs()[:inputs], nil)
}
