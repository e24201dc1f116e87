package infer

import (
	"strings"

	"qtool/internal/ir"
	"qtool/internal/qdq"
	"qtool/internal/tensor"
)

// call is one node being inferred. out has room for at least three outputs, whatever the node asks for.
type call struct {
	*ir.Node
	facts *Facts
	out   []fact
}

func (c *call) in(i int) fact { return c.facts.of(c.Input(i)) }

// list returns integers that are an attribute in older opsets and input i in newer ones.
// The list is empty when the node has neither, and ok is false when it is not known before the run.
func (c *call) list(attr string, i int) (values []int, ok bool) {
	if c.Input(i) == nil {
		return c.Ints(attr), true
	}
	return numbers(c.in(i).ints)
}

// length returns the length of input i if it is a vector of known size, and otherwise -1.
func (c *call) length(i int) int {
	if x := c.in(i); x.rank() == 1 && x.shape[0].known {
		return x.shape[0].size
	}
	return -1
}

// sizes returns the shape that input i holds.
func (c *call) sizes(i int) []dim {
	if ints := c.in(i).ints; ints != nil {
		return ints
	}
	return unknowns(c.length(i))
}

type rule func(c *call)

// An elemRule gives an output's element type, and a shapeRule its shape.
type (
	elemRule  func(c *call) tensor.DType
	shapeRule func(c *call) []dim
)

var rules = map[string]rule{}

// register adds a rule for a list of operators. A leading dot stands for ONNX Runtime's domain.
func register(ops string, r rule) {
	for _, op := range strings.Fields(ops) {
		if op[0] == '.' {
			op = ir.MicrosoftDomain + op
		}
		rules[op] = r
	}
}

// gives makes a rule from the shape of the first outputs and the element type of each.
func gives(shape shapeRule, elems ...elemRule) rule {
	return func(c *call) {
		for i, elem := range elems {
			c.out[i] = fact{elem: elem(c), shape: shape(c)}
		}
	}
}

// givesFirst is gives for an operator whose further outputs share the type of the first, but not its shape.
func givesFirst(shape shapeRule, elem elemRule) rule {
	return func(c *call) {
		for i := range c.out {
			c.out[i].elem = elem(c)
		}
		c.out[0].shape = shape(c)
	}
}

func like(i int) elemRule { return func(c *call) tensor.DType { return c.in(i).elem } }

func always(t tensor.DType) elemRule { return func(*call) tensor.DType { return t } }

// stated reads the type from an attribute, if the node has it.
func stated(attr string, otherwise elemRule) elemRule {
	return func(c *call) tensor.DType {
		if t := tensor.DType(c.Int(attr, 0)); t > tensor.Undefined {
			return t
		}
		return otherwise(c)
	}
}

// common is the type that all inputs from the given one on share.
func common(first int) elemRule {
	return func(c *call) tensor.DType {
		for i := first; i < len(c.Inputs()); i++ {
			if t := c.in(i).elem; t != tensor.Undefined {
				return t
			}
		}
		return tensor.Undefined
	}
}

func quantized(c *call) tensor.DType {
	if c.Input(2) == nil {
		return tensor.Uint8
	}
	return c.in(2).elem
}

func sameShape(c *call) []dim { return c.in(0).shape }

func sameRank(c *call) []dim { return unknowns(c.in(0).rank()) }

func anyShape(*call) []dim { return nil }

func ofRank(rank int) shapeRule { return func(*call) []dim { return unknowns(rank) } }

func broadcastAll(c *call) []dim {
	shape := []dim{}
	for i := range c.Inputs() {
		shape = broadcast(shape, c.in(i).shape)
	}
	return shape
}

func init() {
	first, boolean, index, float := like(0), always(tensor.Bool), always(tensor.Int64), always(tensor.Float32)

	register(`Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Clip Cos Cosh CumProd CumSum Elu Erf Exp Floor Gelu
		HardSigmoid HardSwish Hardmax InstanceNormalization GroupNormalization LRN LeakyRelu Log LogSoftmax LpNormalization
		MeanVarianceNormalization Mish Neg PRelu Reciprocal Relu ReverseSequence RotaryEmbedding Round Scatter
		ScatterElements ScatterND Selu Shrink Sigmoid Sign Sin Sinh Softmax Softplus Softsign Sqrt Swish Tan Tanh
		TensorScatter ThresholdedRelu Trilu .Gelu .FastGelu .BiasGelu .QuickGelu .RotaryEmbedding .QLinearSigmoid
		.QLinearLeakyRelu .QLinearSoftmax`, gives(sameShape, first))
	register("BatchNormalization", givesFirst(sameShape, first))
	register("LayerNormalization", normalization(first))
	register("RMSNormalization SimplifiedLayerNormalization", normalization(like(1)))
	register(".SkipLayerNormalization .SkipSimplifiedLayerNormalization", normalization(first))
	register("Dropout", func(c *call) {
		if gives(sameShape, first, boolean)(c); c.facts.opset < 10 {
			c.out[1] = c.out[0]
		}
	})
	register("Not IsInf IsNaN RegexFullMatch", gives(sameShape, boolean))
	register("Bernoulli EyeLike RandomNormalLike RandomUniformLike", gives(sameShape, stated("dtype", first)))
	register("RandomNormal RandomUniform", gives(func(c *call) []dim { return fixedAll(c.Ints("shape")) }, stated("dtype", float)))
	register("Multinomial", gives(ofRank(2), stated("dtype", always(tensor.Int32))))

	register("Max Min Mean Sum Mod BitShift BitwiseAnd BitwiseOr BitwiseXor StringConcat", gives(broadcastAll, common(0)))
	register("Pow", gives(broadcastAll, first))
	register("Where", gives(broadcastAll, common(1)))
	register("And Or Xor Equal Greater GreaterOrEqual Less LessOrEqual", gives(broadcastAll, boolean))

	register("QuantizeLinear .QuantizeLinear", gives(sameShape, stated("output_dtype", quantized)))
	register("DequantizeLinear .DequantizeLinear", gives(sameShape, stated("output_dtype", like(1))))
	register("DynamicQuantizeLinear", func(c *call) {
		gives(ofRank(0), first, float, always(tensor.Uint8))(c)
		c.out[0] = fact{elem: tensor.Uint8, shape: sameShape(c)}
	})
	for op, format := range qdq.BlockQuantizers {
		register(qdq.TensorRTDomain+"."+op, func(c *call) {
			gives(sameRank, first, stated("scale_type", always(tensor.Uint8)))(c)
			c.out[0] = fact{elem: format.Type, shape: sameShape(c)}
		})
	}
	register(qdq.TensorRTDomain+"."+qdq.MXFP8Dequantize, gives(sameShape, stated("output_dtype", float)))
	register(".QLinearAdd .QLinearMul", gives(func(c *call) []dim { return broadcast(c.in(0).shape, c.in(3).shape) }, first))
	register(".QLinearConcat .QLinearWhere", gives(anyShape, like(1)))
	register(".QGemm", gives(ofRank(2), func(c *call) tensor.DType {
		if c.Input(7) == nil {
			return tensor.Float32
		}
		return c.in(8).elem
	}))

	register(`CenterCropPad DFT GridSample MaxUnpool DeformConv .QLinearAveragePool .QLinearGlobalAveragePool`, gives(sameRank, first))
	register("Einsum Compress Det Col2Im AffineGrid", gives(anyShape, first))
	register("RoiAlign MaxRoiPool STFT", gives(ofRank(4), first))
	register("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", givesFirst(anyShape, first))
	register(".Attention .MultiHeadAttention", givesFirst(ofRank(3), first))
	register(".GroupQueryAttention", func(c *call) {
		givesFirst(ofRank(3), first)(c)
		// The cache may hold integers.
		if past := c.in(3).elem; past != tensor.Undefined {
			c.out[1].elem, c.out[2].elem = past, past
		}
	})
	register("Attention", givesFirst(sameRank, first))
	register(".QAttention", givesFirst(ofRank(3), like(2)))
	register(".EmbedLayerNormalization", embedding(like(2)))
	register(".QEmbedLayerNormalization", embedding(float))
	register(".GatherBlockQuantized", gives(anyShape, like(2)))
	register("BlackmanWindow HammingWindow HannWindow", gives(ofRank(1), stated("output_datatype", float)))
	register("MelWeightMatrix", gives(ofRank(2), stated("output_datatype", float)))
	register("NonMaxSuppression", gives(func(*call) []dim { return []dim{{}, fixed(3)} }, index))
	register("NonZero", gives(ofRank(2), index))
	register("Unique", func(c *call) {
		givesFirst(ofRank(1), index)(c)
		c.out[0] = fact{elem: first(c)}
	})

	register("SequenceConstruct SplitToSequence", func(c *call) { c.out[0].item = first(c) })
	register("SequenceEmpty", func(c *call) { c.out[0].item = stated("dtype", float)(c) })
	register("SequenceInsert", func(c *call) { c.out[0].item = c.in(1).elem })
	register("SequenceErase", func(c *call) { c.out[0].item = c.in(0).item })
	register("SequenceAt ConcatFromSequence", func(c *call) { c.out[0].elem = c.in(0).item })
	register("SequenceLength", gives(ofRank(0), index))
	register("OptionalHasElement", gives(ofRank(0), boolean))
}

// embedding describes the embedded tokens, and the length of each sequence.
func embedding(elem elemRule) rule {
	return func(c *call) {
		givesFirst(ofRank(3), elem)(c)
		c.out[1].elem = tensor.Int32
	}
}

// normalization describes the result, the two statistics, and the sum that the Skip forms also give.
func normalization(elem elemRule) rule {
	return func(c *call) {
		givesFirst(sameShape, elem)(c)
		c.out[1].elem = stated("stash_type", always(tensor.Float32))(c)
		c.out[2].elem = c.out[1].elem
	}
}
