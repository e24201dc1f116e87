package ops

import (
	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

func init() {
	register("ConvInteger", 10, buildIntegerConv(integerInputs{weights: 1, xZero: 2, weightZero: 3}, Epilogue{}))
	register("QLinearConv", 10, buildIntegerConv(qLinearInputs, Epilogue{}))
}

func filterBytes(weights *tensor.Tensor, zeros []int32) kernels.Bytes {
	return kernels.Bytes{Data: weights.Bytes, Signed: weights.Type.IsSigned(), Lines: weights.Shape[0], Depth: tensor.Count(weights.Shape[1:]),
		Taps: tensor.Count(weights.Shape[2:]), Zeros: zeros}
}

func buildIntegerConv(in integerInputs, e Epilogue) Builder {
	return func(s *Spec) (Kernel, error) {
		attrs, err := readConv(s)
		packed := in.packOnce(s, func(weights *tensor.Tensor, zeros []int32) *kernels.IntegerWeights {
			return kernels.PackIntegerFilters(filterBytes(weights, zeros))
		})
		return func(c *Call) error {
			own, addends := e.split(c)
			o := in.of(own)
			w, n, err := o.convolution(c, attrs)
			if err != nil {
				return err
			}
			conv := attrs.describe(&w, o.x, o.weights)
			f := e.finishing(w.shapeOf(c, conv.Batch, conv.Filters, false), 1, spread[float32](c, o.bias, conv.Filters), addends)
			return o.produce(c, &f, func(y []float32) {
				conv.Y, conv.Epilogue = y, f.Epilogue
				if conv.Depthwise() && o.yScale != nil {
					convolveAsFloats(c, &conv, &n)
					return
				}
				n.Packed = packed()
				n.Convolve(conv, c.Threads, c.floatScratch)
			})
		}, err
	}
}

func (o *integerOperands) convolution(c *Call, attrs convAttrs) (w placedWindow, n kernels.Integers, err error) {
	if err = o.checkTypes(); err != nil {
		return w, n, err
	}
	if w, err = attrs.placeOn(o.x, o.weights, o.offsets); err != nil {
		return w, n, err
	}
	if err = perChannel(1, o.xZero); err != nil {
		return w, n, err
	}
	n, err = o.sums(c, o.weights.Shape[0], 1)
	n.X = kernels.Bytes{Data: o.x.Bytes, Signed: o.x.Type.IsSigned(), Zeros: zeroPoints(c, o.xZero)}
	n.Weights = filterBytes(o.weights, zeroPoints(c, o.weightZero))
	return w, n, err
}

// convolveAsFloats serves depthwise filters, which have no channels to put side by side in a word.
// Their sums are short enough for float32 to hold exactly.
func convolveAsFloats(c *Call, conv *kernels.Conv, n *kernels.Integers) {
	taps, outputs := n.Weights.Depth, conv.Window.Outputs()
	conv.X, conv.Weights = Scratch[float32](c, len(n.X.Data)), Scratch[float32](c, len(n.Weights.Data))
	conv.Epilogue = kernels.Epilogue{Bias: Scratch[float32](c, len(n.Offsets))}
	kernels.Dequantize(conv.X, n.X.Data, n.X.Signed, 1, n.X.Zeros[0])
	for i := range conv.Filters {
		kernels.Dequantize(conv.Weights[i*taps:][:taps], n.Weights.Data[i*taps:][:taps], n.Weights.Signed, 1, n.Weights.Zeros[i%len(n.Weights.Zeros)])
	}
	for i, offset := range n.Offsets {
		conv.Bias[i] = float32(offset)
	}
	conv.Run(c.Threads, c.floatScratch)
	for i := range conv.Batch * conv.Filters {
		channel := conv.Y[i*outputs:][:outputs]
		kernels.Mul(channel, channel, n.Scales[i%conv.Filters:][:1])
	}
}
