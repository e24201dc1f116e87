package ops

import (
	"errors"
	"fmt"
	"sync"

	"qtool/internal/kernels"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// integerInputs says which input of an integer operator holds what. Input 0 is always the 8-bit activation,
// so 0 stands for something that the operator does not have.
type integerInputs struct {
	xScale, xZero, weights, weightScale, weightZero int
	// offsets is an int32 bias, in the units of the sums; bias is a float one.
	offsets, bias int
	yScale, yZero int
}

// qLinearInputs is the order of QLinearConv and QLinearMatMul.
var qLinearInputs = integerInputs{xScale: 1, xZero: 2, weights: 3, weightScale: 4, weightZero: 5, yScale: 6, yZero: 7, offsets: 8}

// integerOperands are the tensors of one integer product or convolution. Without scales the result is the
// int32 sums, without yScale it is float, and otherwise it is quantized.
type integerOperands struct {
	x, xScale, xZero, weights, weightScale, weightZero *tensor.Tensor
	offsets, bias, yScale, yZero                       *tensor.Tensor
}

func (in integerInputs) of(inputs []*tensor.Tensor) integerOperands {
	at := func(i int) *tensor.Tensor {
		if i == 0 || i >= len(inputs) {
			return nil
		}
		return inputs[i]
	}
	return integerOperands{inputs[0], at(in.xScale), at(in.xZero), inputs[in.weights], at(in.weightScale), at(in.weightZero),
		at(in.offsets), at(in.bias), at(in.yScale), at(in.yZero)}
}

// packOnce converts the weights on first use if they and their zero points are constant, and otherwise gives nil.
func (in integerInputs) packOnce(s *Spec, pack func(weights *tensor.Tensor, zeros []int32) *kernels.IntegerWeights) func() *kernels.IntegerWeights {
	weights, zeros := s.Const(in.weights), s.Const(in.weightZero)
	if weights == nil || zeros == nil && s.Node.Input(in.weightZero) != nil {
		return func() *kernels.IntegerWeights { return nil }
	}
	return sync.OnceValue(func() *kernels.IntegerWeights { return pack(weights, zeroPoints(&Call{Memory: heap{}}, zeros)) })
}

func isByteType(t tensor.DType) bool { return t == tensor.Uint8 || t == tensor.Int8 }

func (o *integerOperands) checkTypes() error {
	for _, pair := range [...][2]*tensor.Tensor{{o.x, o.xZero}, {o.weights, o.weightZero}} {
		if !isByteType(pair[0].Type) {
			return unsupportedType(pair[0].Type)
		}
		if err := sameTypes(pair[:]...); err != nil {
			return err
		}
	}
	if o.yScale != nil && (o.yScale.Len() != 1 || o.yZero == nil || o.yZero.Len() != 1 || !isByteType(o.yZero.Type)) {
		return errors.New("the output needs one scale and one 8-bit zero point")
	}
	return nil
}

var noZeroPoint = []int32{0}

func zeroPoints(c *Call, t *tensor.Tensor) []int32 {
	if t == nil {
		return noZeroPoint
	}
	return valuesAs[int32](c, t)
}

// perChannel checks that each tensor that is given is one value, or a vector with one for each channel.
func perChannel(channels int, tensors ...*tensor.Tensor) error {
	for _, t := range tensors {
		if t != nil && t.Len() != 1 && (t.Len() != channels || t.Shape[t.Rank()-1] != channels) {
			return fmt.Errorf("unsupported quantization parameter %s for %d channels", t, channels)
		}
	}
	return nil
}

// spread returns one value for each channel from a tensor that has that many or one, or nil for a nil tensor.
func spread[T tensor.Number](c *Call, t *tensor.Tensor, channels int) []T {
	if t == nil {
		return nil
	}
	out := Scratch[T](c, channels)
	repeatInto(out, valuesAs[T](c, t))
	return out
}

// sums returns the offset and scale of each channel's sums. The scales include the output's.
func (o *integerOperands) sums(c *Call, channels int, alpha float32) (n kernels.Integers, err error) {
	if err = perChannel(channels, o.weightScale, o.weightZero, o.offsets, o.bias); err != nil {
		return n, err
	}
	if n.Offsets = spread[int32](c, o.offsets, channels); o.weightScale == nil {
		return n, nil
	}
	xScale, err := scalarAs[float32](c, o.xScale)
	n.Scales = spread[float32](c, o.weightScale, channels)
	for i := range n.Scales {
		n.Scales[i] *= alpha * xScale
	}
	if o.yScale != nil {
		kernels.Div(n.Scales, n.Scales, valuesAs[float32](c, o.yScale))
	}
	return n, err
}

// produce makes output 0, in the type that the operands call for, from what compute writes.
func (o *integerOperands) produce(c *Call, f *finishing, compute func(y []float32)) error {
	switch {
	case o.weightScale == nil:
		compute(tensor.Data[float32](c.Output(0, tensor.Int32, f.shape...)))
	case o.yScale != nil:
		out := c.Output(0, o.yZero.Type, f.shape...)
		steps, scheme := Scratch[float32](c, out.Len()), quant.NewFormat(out.Type, false)
		compute(steps)
		kernels.Quantize(out.Bytes, steps, 1, zeroPoints(c, o.yZero)[0], scheme.Min, scheme.Max)
	case o.weightScale.Type != tensor.Float32:
		out := c.Output(0, o.weightScale.Type, f.shape...)
		y := resultAs[float32](c, out)
		compute(y)
		storeResult(out, y)
	default:
		y := f.result(c)
		compute(y)
		return f.complete(c, y)
	}
	return nil
}
