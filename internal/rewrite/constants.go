package rewrite

import (
	"fmt"
	"slices"

	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/onnxio"
	"qtool/internal/opinfo"
	"qtool/internal/ops"
	"qtool/internal/qdq"
	"qtool/internal/tensor"
)

// LiftConstants turns Constant nodes, and initializers that are also listed as inputs, into plain initializers.
func LiftConstants(c *Context) error {
	for g := range c.Model.Graphs() {
		g.SetInputs(slices.DeleteFunc(slices.Clone(g.Inputs()), (*ir.Value).IsConst)...)
		for n := range g.Nodes() {
			if t := n.ConstantValue(); t != nil && n.Output(0) != nil && !n.Output(0).IsOutput() && !staysSparse(n) {
				makeConstant(n.Output(0), t)
				g.Remove(n)
			}
		}
	}
	return nil
}

// staysSparse reports whether a Constant is sparse, and would take more room in the form that it would get:
// a byte an element for a weight, and otherwise its own type.
func staysSparse(n *ir.Node) bool {
	s, ok := n.Attrs[0].Value.(*ir.Sparse)
	if !ok {
		return false
	}
	dense := len(s.Dense.Bytes)
	if slices.ContainsFunc(n.Output(0).Uses(), func(u ir.Use) bool { return opinfo.Of(u.Node).Weights[u.Index] != nil }) {
		dense = s.Dense.Len()
	}
	return dense > max(sparseBytes(s), freeElements)
}

func sparseBytes(s *ir.Sparse) int { return len(s.Values.Bytes) + len(s.Indices.Bytes) }

// IsCompact reports whether v is a sparse constant that takes less than a byte an element.
func IsCompact(v *ir.Value) bool {
	return v.IsConst() && v.Sparse != nil && v.Sparse.Dense == v.Const && v.Const.Len() > max(sparseBytes(v.Sparse), freeElements)
}

func makeConstant(v *ir.Value, t *tensor.Tensor) {
	v.Type = ir.Type{}
	v.Graph().AddInitializer(v, t)
}

// FoldConstants computes the nodes that depend only on constants and fixed sizes, replaces an If by the branch
// that it always takes, and gives a Reshape a constant target where one does the same.
// A result may not be much larger than what it is made from. A node that the engine cannot run stays.
func FoldConstants(c *Context) error {
	f := &folder{Context: c, facts: infer.New(c.Model), results: map[computation]*ir.Value{}}
	f.graph(c.Model.Graph)
	return nil
}

const (
	// freeElements is how large a result may be, however small its inputs. A vector may be a bias, which a layer needs
	// as a constant, and gets more.
	freeElements       = 256
	freeVectorElements = 4096
	// leastCompressed is the size from which a constant of bytes that is cast is taken for a quantized weight.
	leastCompressed = 1 << 16
	// maxFoldBytes is the largest copy that folding makes.
	maxFoldBytes = 1 << 30
)

var (
	// neverFolded are random, or say how the model is quantized.
	neverFolded = []string{
		"Bernoulli", "Dropout", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike",
		"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", qdq.MXFP8Dequantize,
	}
	// views give their input another shape, and need no copy.
	views = []string{"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}
)

type folder struct {
	*Context
	facts *infer.Facts
	// results lets layers that share a weight also share what is computed from it.
	results map[computation]*ir.Value
}

// computation identifies a node with one input.
type computation struct {
	graph     *ir.Graph
	input     *ir.Value
	op, attrs string
}

func (f *folder) graph(g *ir.Graph) {
	for n := range g.Nodes() {
		if branch := takenBranch(n); branch != nil {
			f.graph(branch)
			f.inlineBranch(n, branch)
			continue
		}
		f.facts.Node(n)
		if subgraphs := n.Subgraphs(); subgraphs != nil {
			for _, sub := range subgraphs {
				f.graph(sub)
			}
			f.facts.Node(n)
			continue
		}
		f.node(n)
	}
}

func takenBranch(n *ir.Node) *ir.Graph {
	condition := n.Input(0)
	if !n.Is("If") || !condition.IsConst() || condition.Const.Type != tensor.Bool || condition.Const.Len() != 1 {
		return nil
	}
	name := "then_branch"
	if condition.Const.Bytes[0] == 0 {
		name = "else_branch"
	}
	branch := ir.AttrOr[*ir.Graph](n, name, nil)
	if branch == nil || len(branch.Feeds()) > 0 || len(branch.Outputs()) < len(n.Outputs()) {
		return nil
	}
	return branch
}

// inlineBranch then visits the nodes that computed the branch's outputs again, since they could not fold as such.
func (f *folder) inlineBranch(n *ir.Node, branch *ir.Graph) {
	outputs := slices.Clone(n.Outputs())
	f.splice(n, branch)
	for _, v := range outputs {
		if p := v.Producer(); p != nil {
			f.facts.Node(p)
			f.node(p)
		}
	}
}

func (f *folder) node(n *ir.Node) {
	isOutput := func(v *ir.Value) bool { return v != nil && v.IsOutput() }
	if n.Domain != "" || n.Output(0) == nil || n.Subgraphs() != nil || n.Is(neverFolded...) {
		return
	}
	if n.Is("Reshape") && wellFormed(n, 2) && !n.Input(1).IsConst() {
		if target := f.facts.ReshapeTarget(n); target != nil {
			n.SetInput(1, f.constant(n, "shape", tensor.Vector(target...)))
		}
	}
	if slices.ContainsFunc(n.Outputs(), isOutput) || f.reuse(n) {
		return
	}
	results := f.evaluate(n)
	if results == nil {
		return
	}
	if key, ok := computationOf(n); ok {
		f.results[key] = n.Output(0)
	}
	for i, v := range slices.Clone(n.Outputs()) {
		if v != nil {
			makeConstant(v, results[i])
		}
	}
	n.Graph().Remove(n)
}

func computationOf(n *ir.Node) (computation, bool) {
	if !n.Is("Transpose", "Cast", "Identity") || !n.Input(0).IsConst() {
		return computation{}, false
	}
	return computation{n.Graph(), n.Input(0), n.Op, fmt.Sprint(n.Attrs)}, true
}

// reuse replaces n by a constant that already holds its result.
func (f *folder) reuse(n *ir.Node) bool {
	key, ok := computationOf(n)
	same := f.results[key]
	if n.Is("Identity") {
		same = n.Input(0)
	}
	if !ok || same == nil {
		return false
	}
	n.Output(0).ReplaceUses(same)
	n.Graph().Remove(n)
	return true
}

// evaluate returns n's outputs, or nil if they are unknown or not worth storing.
func (f *folder) evaluate(n *ir.Node) []*tensor.Tensor {
	if t := f.facts.Constant(n.Output(0)); t != nil && len(n.Outputs()) == 1 && t.Len() <= freeVectorElements && !slices.ContainsFunc(n.Inputs(), IsCompact) {
		return []*tensor.Tensor{t}
	}
	inputs, elements := make([]*tensor.Tensor, len(n.Inputs())), 0
	for i, v := range n.Inputs() {
		if v != nil && !v.IsConst() || IsCompact(v) {
			return nil
		} else if v != nil {
			inputs[i], elements = v.Const, elements+v.Const.Len()
		}
	}
	if t := f.view(n); t != nil {
		return []*tensor.Tensor{t}
	}
	limit := max(elements, freeElements)
	if count, known := f.facts.Count(n.Output(0)); !known || slices.Contains(f.facts.Sizes(n.Output(0)), count) {
		limit = max(limit, freeVectorElements)
	}
	if !f.affordable(n, limit) {
		return nil
	}
	results, err := ops.Evaluate(n, f.opset(), inputs)
	for _, t := range inputs {
		if t != nil {
			onnxio.Release(t)
		}
	}
	for i, v := range n.Outputs() {
		if err != nil || v != nil && (results[i] == nil || results[i].Type.Bits() == 0 || results[i].Len() > limit) {
			return nil
		}
		if v != nil {
			results[i] = f.SetAside(results[i])
		}
	}
	return results
}

func (f *folder) view(n *ir.Node) *tensor.Tensor {
	count, ok := f.facts.Count(n.Output(0))
	if !n.Is(views...) || !ok || len(n.Outputs()) != 1 || !n.Input(0).IsConst() || count != n.Input(0).Const.Len() {
		return nil
	}
	return n.Input(0).Const.Reshaped(f.facts.Sizes(n.Output(0))...)
}

// affordable tells from the inferred shape, before any work, whether n's result is small enough.
func (f *folder) affordable(n *ir.Node, limit int) bool {
	out := n.Output(0)
	count, known := f.facts.Count(out)
	if !known {
		return !n.Is("ConstantOfShape", "Expand", "Tile", "Pad", "OneHot", "Resize") && (!n.Is("Range") || isShortRange(n))
	}
	// Weights that are stored as integers and cast to floats are quantized already.
	decompresses := n.Is("Cast") && n.Input(0) != nil && n.Input(0).Const.Type.Bits() <= 8 && count > leastCompressed
	return count <= limit && count*out.Type.Elem.Size() <= maxFoldBytes && !decompresses
}

func isShortRange(n *ir.Node) bool {
	var bounds []float32
	for _, v := range n.Inputs() {
		if v != nil && tensor.Castable(v.Const.Type) && v.Const.Len() == 1 {
			bounds = append(bounds, v.Const.Floats()[0])
		}
	}
	return len(bounds) == 3 && (bounds[1]-bounds[0])/bounds[2] <= freeVectorElements
}
