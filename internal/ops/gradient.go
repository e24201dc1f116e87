package ops

import (
	"math"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

// Rule computes the gradient of one input of a node from the gradients of its outputs. Gradients are float32,
// whatever the types of the values.
type Rule struct {
	// Kernel takes the node's inputs, then its outputs, then their gradients, which are nil where they are zero.
	// Of a value that the rule does not read, it needs the shape alone.
	Kernel Kernel
	reads  reading
}

// reading is a set of a node's values: a bit for each input, and the top bit for the first output.
type reading uint64

const (
	readsFirst reading = 1 << iota
	readsSecond
	readsOutput reading = 1 << 63
	readsInputs         = readsOutput - 1
	// readsSettings is every input but the first: indices, axes, bounds and the like.
	readsSettings = readsInputs &^ readsFirst
)

// ReadsInput reports whether the rule needs the elements of input i.
func (r *Rule) ReadsInput(i int) bool { return r.reads>>min(i, 62)&1 != 0 }

// ReadsOutput reports whether the rule needs the elements of output i.
func (r *Rule) ReadsOutput(i int) bool { return i == 0 && r.reads&readsOutput != 0 }

// ruleSpec is what a rule's builder knows: the node, and which input's gradient is wanted.
type ruleSpec struct {
	*Spec
	input int
}

// A ruleBuilder returns nil for an input, or a form of its operator, that it has no rule for. It need not
// check attributes, since the forward kernel's builder refuses the same node.
type ruleBuilder func(s ruleSpec) *Rule

var ruleBuilders = map[string]ruleBuilder{}

func registerRule(build ruleBuilder, fullOps ...string) {
	for _, op := range fullOps {
		ruleBuilders[op] = build
	}
}

// firstOnly makes the builder of an operator whose other inputs have no rule.
func firstOnly(build ruleBuilder) ruleBuilder {
	return func(s ruleSpec) *Rule {
		if s.input != 0 {
			return nil
		}
		return build(s)
	}
}

// OperatorsWithRules lists, as ir.Node.FullOp names them, the operators that have a rule for some input.
func OperatorsWithRules() []string {
	var names []string
	for op := range ruleBuilders {
		names = append(names, op)
	}
	slices.Sort(names)
	return names
}

// BuildRule returns the rule for one input of n, or nil if there is none.
func BuildRule(n *ir.Node, opset, input int) *Rule {
	if build := ruleBuilders[n.FullOp()]; build != nil {
		return build(ruleSpec{NewSpec(n, opset), input})
	}
	return nil
}

// StopsGradient reports whether an output of n stays as it is when n's inputs change a little.
func StopsGradient(n *ir.Node, output int) bool {
	switch {
	case n.Is("TopK", "MaxPool", "Dropout", "Unique"):
		return output > 0
	case n.Is("Cast"):
		return !tensor.DType(n.Int("to", 0)).IsFloat()
	}
	return n.Is("Shape", "Size", "ArgMax", "ArgMin", "NonZero", "NonMaxSuppression", "Hardmax", "Sign", "Floor", "Ceil", "Round",
		"Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "IsNaN", "IsInf",
		"ConstantOfShape", "EyeLike", "RandomNormalLike", "RandomUniformLike")
}

func anyIsRead(outputs []*ir.Value) bool {
	return slices.ContainsFunc(outputs, func(v *ir.Value) bool { return v != nil && !v.Unused() })
}

// reverse is one run of a rule. In holds the node's inputs alone.
type reverse struct {
	*Call
	// x is the input whose gradient is wanted, y the first output and g its gradient.
	x, y, g            *tensor.Tensor
	outputs, gradients []*tensor.Tensor
}

func (s ruleSpec) rule(reads reading, run func(r reverse) error) *Rule {
	inputs, outputs := len(s.Node.Inputs()), len(s.Node.Outputs())
	return &Rule{reads: reads, Kernel: func(c *Call) error {
		all := c.In
		c.In = all[:inputs]
		return run(reverse{c, all[s.input], all[inputs], all[inputs+outputs], all[inputs : inputs+outputs], all[inputs+outputs:]})
	}}
}

func (r reverse) floats(t *tensor.Tensor) []float32 { return valuesAs[float32](r.Call, t) }

// widened returns t as a float32 tensor.
func (r reverse) widened(t *tensor.Tensor) *tensor.Tensor {
	if t.Type == tensor.Float32 {
		return t
	}
	return tensor.Of(r.floats(t), t.Shape...)
}

// result makes the gradient of x, with arbitrary contents.
func (r reverse) result() []float32 { return r.Output(0, tensor.Float32, r.x.Shape...).Floats() }

func (r reverse) clearedResult() []float32 {
	dst := r.result()
	clear(dst)
	return dst
}

// passOn makes g itself the gradient of x, which has as many elements.
func (r reverse) passOn() []float32 {
	return r.View(0, len(r.In)+len(r.outputs), r.x.Shape...).Floats()
}

// resultInPlace is result for a rule that reads each element of g before it writes the same one.
func (r reverse) resultInPlace() []float32 {
	if r.Spent>>(len(r.In)+len(r.outputs))&1 != 0 && r.g.Len() == r.x.Len() {
		return r.passOn()
	}
	return r.result()
}

// sumInto undoes broadcasting: it adds up the elements of src that each element of dst stretches to.
func (c *Call) sumInto(dst []float32, dstShape []int, src []float32, shape []int) {
	clear(dst)
	for w := c.runs(shape, c.broadcastStrides(dstShape, len(shape))); w.more(); w.next() {
		if run := src[w.pos:][:w.n]; w.step[0] == 0 {
			dst[w.at[0]] += kernels.Sum(run)
		} else {
			sums := dst[w.at[0]:][:w.n]
			kernels.Add(sums, sums, run)
		}
	}
}

// unbroadcast makes the gradient of x from what fill writes for each element of g. It may be handed g's storage.
func (r reverse) unbroadcast(fill func(dst []float32)) {
	if r.x.Len() == r.g.Len() {
		dst := r.resultInPlace()
		fill(dst)
		dropNonFinite(dst)
		return
	}
	full := r.floatScratch(r.g.Len())
	fill(full)
	dropNonFinite(full)
	r.sumInto(r.result(), r.x.Shape, full, r.g.Shape)
}

// combine sets dst to op of src and t, where dst and src have the shape of g and t stretches to it.
func (r reverse) combine(op binaryRun[float32], dst, src []float32, t *tensor.Tensor) {
	binaryBroadcast(r.Call, op, dst, r.g.Shape, src, r.g.Shape, r.floats(t), t.Shape)
}

// dropNonFinite clears what a mask of infinities or a pole has left, which would otherwise spread to every
// gradient before it.
func dropNonFinite(values []float32) {
	if sum := kernels.Sum(values); sum-sum == 0 {
		return
	}
	for i, v := range values {
		if v-v != 0 {
			values[i] = 0
		}
	}
}

var infinity = float32(math.Inf(1))
