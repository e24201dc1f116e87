package rewrite

import (
	"slices"

	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/onnxio"
	"qtool/internal/opinfo"
	"qtool/internal/qdq"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// Narrowing says which of a model's float32 arithmetic is to have 16 bits.
type Narrowing struct {
	Type tensor.DType
	// Wide holds the nodes that stay float32.
	Wide map[*ir.Node]bool
	// Inputs and Outputs give the model's own the type too.
	Inputs, Outputs bool
}

// maskShare is the size of a mask in 16 bits, as a share of the type's largest value: two masks and a score then add
// up to a finite number.
const maskShare = 3.0 / 8

// HalfScalesOpset is the first in which Q/DQ take 16-bit floats.
const HalfScalesOpset = 19

// copiedElements is the size up to which a constant that is read in both types is stored in both.
const copiedElements = 1024

// CanNarrow reports whether n works on float32 and has a form in the type. Types must have been inferred.
func CanNarrow(n *ir.Node, t tensor.DType) bool {
	values := slices.Concat(n.Inputs(), n.Outputs())
	unknown := func(v *ir.Value) bool { return v != nil && v.Type.Elem <= tensor.Undefined }
	if !slices.ContainsFunc(values, isSingle) || slices.ContainsFunc(values, unknown) || len(n.Subgraphs()) > 0 {
		return false
	}
	switch n.Domain {
	case "":
	case ir.MicrosoftDomain:
		return t == tensor.Float16 && slices.Contains(microsoftHalves, n.Op) && !givesStatistics(n)
	default:
		return qdq.IsConversion(n)
	}
	// A Cast's type is an attribute, and so is that of a DequantizeLinear with powers of two for scales.
	typed := n.Is("Cast", "DequantizeLinear") || slices.ContainsFunc(n.Inputs(), isSingle)
	return typed && !givesStatistics(n) && !n.Is(onlySingles...) && (t == tensor.Float16 || !n.Is(noBFloat16...))
}

var (
	// onlySingles have an operand that must be float32, or a result whose type does not follow from their input's.
	onlySingles = []string{"Celu", "NonMaxSuppression", "Range", "MelWeightMatrix", "TfIdfVectorizer", "Upsample", "DynamicQuantizeLinear",
		"QLinearConv", "QLinearMatMul", "Bernoulli", "EyeLike", "RandomNormalLike", "RandomUniformLike", "Dropout", "IsInf",
		"MeanVarianceNormalization"}
	// noBFloat16 still lack that type in opset 22.
	noBFloat16 = []string{"Einsum", "OneHot", "TopK", "Unique", "Compress", "ReverseSequence", "Shrink", "Scatter"}
	// microsoftHalves are ONNX Runtime's operators in which all floats have one type.
	microsoftHalves = []string{"MatMulNBits", "GatherBlockQuantized", "Attention", "MultiHeadAttention", "GroupQueryAttention",
		"RotaryEmbedding", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization", "EmbedLayerNormalization", "Gelu", "FastGelu",
		"BiasGelu", "QuickGelu"}
)

// givesStatistics reports whether n is a normalisation that gives its mean or deviation, which are float32 in any case.
func givesStatistics(n *ir.Node) bool {
	names := []string{"LayerNormalization", "SimplifiedLayerNormalization", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization"}
	return slices.Contains(names, n.Op) && (n.Output(1) != nil || n.Output(2) != nil)
}

// TakesSingle reports whether an input is float32 whatever type its node computes in.
func TakesSingle(use ir.Use) bool {
	scales := use.Index == opinfo.GroupScales || use.Index == opinfo.GroupScales+1
	return use.Node.Is("Resize") && use.Index > 0 || opinfo.IsGroupAttention(use.Node) && scales
}

func isSingle(v *ir.Value) bool { return v != nil && v.Type.Elem == tensor.Float32 }

type narrower struct {
	*Context
	Narrowing
	narrow map[*ir.Node]bool
	masks  map[*ir.Value]bool
	// twins holds a value in the type that it does not have itself.
	twins map[*ir.Value]*ir.Value
}

// Narrow is the one pass that changes the result: it rounds it. Where the types meet, it adds one Cast for each value.
// The inputs and outputs of subgraphs keep their types.
func Narrow(c *Context, how Narrowing) {
	w := &narrower{Context: c, Narrowing: how, narrow: map[*ir.Node]bool{}, twins: map[*ir.Value]*ir.Value{}}
	infer.Types(c.Model)
	w.narrowPorts()
	w.masks = Masks(c.Model)
	for n := range c.Model.Nodes() {
		w.narrow[n] = !how.Wide[n] && CanNarrow(n, how.Type) && (c.opset() >= HalfScalesOpset || !qdq.IsConversion(n))
	}
	singles := slices.DeleteFunc(slices.Collect(c.Model.Values()), func(v *ir.Value) bool { return !isSingle(v) })
	for _, v := range singles {
		if w.narrow[v.Producer()] {
			v = w.narrowResult(v)
		}
		w.serveReaders(v)
	}
	for n := range c.Model.Nodes() {
		w.dropIdleCast(n)
	}
	c.Model.Graph.Prune()
}

// narrowPorts puts a Cast behind each input and before each output, which later goes if its other side has 16 bits too.
func (w *narrower) narrowPorts() {
	g := w.Model.Graph
	for _, v := range g.Feeds() {
		if w.Inputs && isSingle(v) && !v.IsOutput() {
			inner := w.sibling(v, tensor.Float32)
			v.ReplaceUses(inner)
			v.Type.Elem = w.Type
			w.cast(v, inner)
		}
	}
	for _, v := range g.Outputs() {
		if w.Outputs && isSingle(v) && v.Producer() != nil {
			inner := w.takeOver(v, tensor.Float32)
			v.Type.Elem = w.Type
			w.cast(inner, v)
		}
	}
}

func (w *narrower) sibling(v *ir.Value, t tensor.DType) *ir.Value {
	other := w.Names.Value(v.Name + "_" + t.String())
	other.Type = ir.Type{Elem: t, Shape: v.Type.Shape, Inferred: true}
	return other
}

// takeOver gives the producer and the readers of an output a new value, and leaves the output without a producer.
func (w *narrower) takeOver(v *ir.Value, t tensor.DType) *ir.Value {
	inner, n := w.sibling(v, t), v.Producer()
	v.ReplaceUses(inner)
	n.SetOutput(slices.Index(n.Outputs(), v), inner)
	return inner
}

// follow adds a node as soon as its first input is there.
func (w *narrower) follow(op string, inputs []*ir.Value, result *ir.Value, attrs ...ir.Attr) {
	from := inputs[0]
	n := ir.NewNode(w.Names.Fresh(from.Name+"_"+op), op, inputs, values(result), attrs...)
	from.Graph().InsertAfter(from.Producer(), n)
}

func (w *narrower) cast(from, to *ir.Value) {
	w.follow("Cast", values(from), to, ir.Int("to", int(to.Type.Elem)))
}

// narrowResult returns the value that now holds v in 16 bits.
func (w *narrower) narrowResult(v *ir.Value) *ir.Value {
	n := v.Producer()
	for _, name := range []string{"to", "output_dtype"} {
		if n.Int(name, 0) == int(tensor.Float32) {
			n.SetAttr(ir.Int(name, int(w.Type)))
		}
	}
	if !v.IsOutput() {
		v.Type.Elem = w.Type
		return v
	}
	inner := w.takeOver(v, w.Type)
	w.twins[inner] = v
	w.cast(inner, v)
	return inner
}

func (w *narrower) serveReaders(v *ir.Value) {
	uses := readers(v)
	others := slices.DeleteFunc(slices.Clone(uses), func(use ir.Use) bool {
		narrow, old := w.narrow[use.Node]
		return !old || (narrow && !TakesSingle(use)) == (v.Type.Elem == w.Type)
	})
	if len(others) == 0 {
		return
	}
	if v.IsConst() && len(others) == len(uses) && !v.IsOutput() && !IsCompact(v) && !slices.Contains(v.Graph().Inputs(), v) {
		v.Const, v.Type.Elem = w.narrowConstant(v), w.Type
		return
	}
	twin := w.twinOf(v)
	for _, use := range others {
		use.Node.SetInput(use.Index, twin)
	}
}

func (w *narrower) narrowConstant(v *ir.Value) *tensor.Tensor {
	defer onnxio.Release(v.Const)
	limit := w.Type.Range().Largest
	if w.masks[v] {
		limit *= maskShare
	}
	return w.SetAside(quant.Narrow(v.Const, w.Type, limit))
}

func (w *narrower) twinOf(v *ir.Value) *ir.Value {
	if twin := w.twins[v]; twin != nil {
		return twin
	}
	if v.Type.Elem == w.Type {
		twin := w.sibling(v, tensor.Float32)
		w.cast(v, twin)
		return twin
	}
	twin, g := w.sibling(v, w.Type), v.Graph()
	if v.IsConst() && v.Const.Len() <= copiedElements {
		return g.AddInitializer(twin, w.narrowConstant(v))
	}
	if w.masks[v] {
		bound := func(role string, sign float32) *ir.Value {
			return g.AddInitializer(w.Names.Value(v.Name+role), tensor.Scalar(sign*maskShare*w.Type.Range().Largest))
		}
		clipped := w.sibling(v, tensor.Float32)
		w.follow("Clip", values(v, bound("_least", -1), bound("_greatest", 1)), clipped)
		v = clipped
	}
	w.cast(v, twin)
	return twin
}

func (w *narrower) dropIdleCast(n *ir.Node) {
	from, to := n.Input(0), n.Output(0)
	if !n.Is("Cast") || from == nil || to == nil || from.Type.Elem != w.Type || to.Type.Elem != w.Type {
		return
	}
	switch producer := from.Producer(); {
	case !to.IsOutput():
		to.ReplaceUses(from)
	case producer != nil && producer.Graph() == n.Graph() && !from.IsOutput():
		n.Graph().Remove(n)
		from.ReplaceUses(to)
		producer.SetOutput(slices.Index(producer.Outputs(), from), to)
	}
}
