package ops

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

// Epilogue is work that a float32 Conv, Gemm or MatMul does on its result before storing it.
type Epilogue struct {
	// Addends is the number of tensors that follow the node's own inputs in a call. Each is added as by Add.
	// A bias and one tensor of the result's shape cost next to nothing.
	Addends int
	// Clamp then limits the sum to [Lo, Hi].
	Clamp  bool
	Lo, Hi float32
}

// split separates a call's addends from the node's own inputs.
func (e Epilogue) split(c *Call) (own, addends []*tensor.Tensor) {
	return c.In[:len(c.In)-e.Addends], c.In[len(c.In)-e.Addends:]
}

// finishing is an epilogue for one result: what the kernel can do, and the addends that it cannot.
type finishing struct {
	kernels.Epilogue
	asked Epilogue
	shape []int
	// biasAxis is the axis along which the kernel takes a bias.
	biasAxis int
	others   []*tensor.Tensor
}

func (e Epilogue) finishing(shape []int, biasAxis int, bias []float32, addends []*tensor.Tensor) finishing {
	f := finishing{Epilogue: kernels.Epilogue{Bias: bias, Clamp: e.Clamp, Lo: e.Lo, Hi: e.Hi}, asked: e, shape: shape, biasAxis: biasAxis}
	f.others = addends
	for len(f.others) > 0 && f.absorb(f.others[0]) {
		f.others = f.others[1:]
	}
	f.Clamp = f.Clamp && len(f.others) == 0
	return f
}

func (f *finishing) absorb(t *tensor.Tensor) bool {
	lead := len(f.shape) - t.Rank()
	switch {
	case t.Type != tensor.Float32 || lead < 0:
		return false
	case f.Bias == nil && f.biasAxis >= lead && t.Len() == f.shape[f.biasAxis] && t.Len() == t.Shape[f.biasAxis-lead]:
		f.Bias = tensor.Data[float32](t)
	case f.Residual == nil && t.Len() == tensor.Count(f.shape) && slices.Equal(t.Shape, f.shape[lead:]):
		f.Residual = tensor.Data[float32](t)
	default:
		return false
	}
	return true
}

// from returns the kernel's epilogue for the part of the result that starts at an element.
func (f *finishing) from(element int) kernels.Epilogue {
	e := f.Epilogue
	if e.Residual != nil {
		e.Residual = e.Residual[element:]
	}
	return e
}

// result returns where the kernel writes.
func (f *finishing) result(c *Call) []float32 {
	if len(f.others) > 0 {
		return Scratch[float32](c, CheckedBytes(1, f.shape...))
	}
	return tensor.Data[float32](c.Output(0, tensor.Float32, f.shape...))
}

// complete does what the kernel could not: it adds tensors that broadcast in other ways.
func (f *finishing) complete(c *Call, result []float32) error {
	if len(f.others) == 0 {
		return nil
	}
	shape := f.shape
	for _, t := range f.others {
		var err error
		if shape, err = c.broadcast(shape, t.Shape); err != nil {
			return err
		}
	}
	sums := tensor.Data[float32](c.Output(0, tensor.Float32, shape...))
	left, leftShape := result, f.shape
	for _, t := range f.others {
		binaryBroadcast(c, kernels.Add, sums, shape, left, leftShape, valuesAs[float32](c, t), t.Shape)
		left, leftShape = sums, shape
	}
	if f.asked.Clamp {
		kernels.Clamp(sums, sums, f.Lo, f.Hi)
	}
	return nil
}

// fusable lists the operators that take an epilogue.
var fusable = map[string]func(Epilogue) Builder{
	"Conv": buildConv, "Gemm": buildGemm, "MatMul": buildMatMul,
	IntegerConv:   func(e Epilogue) Builder { return buildIntegerConv(loweredInputs, e) },
	IntegerMatMul: func(e Epilogue) Builder { return buildIntegerGemm(loweredInputs, e) },
}

// Each has a twin in FusedDomain, whose epilogue is given by the attributes addends, lo and hi.
func init() {
	for op, build := range fusable {
		registerIn(FusedDomain, op, 1, func(s *Spec) (Kernel, error) {
			return build(Epilogue{Addends: s.Int("addends", 0), Clamp: s.Has("lo"), Lo: s.Float("lo", 0), Hi: s.Float("hi", 0)})(s)
		})
	}
}

// TakesEpilogue reports whether n's operator has a twin in FusedDomain, or is one. The twin works in float32 only.
func TakesEpilogue(n *ir.Node) bool {
	return (n.Domain == "" || n.Domain == FusedDomain) && fusable[n.Op] != nil
}
