package ops

import (
	"fmt"

	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

func init() {
	register("MatMulInteger", 10, buildIntegerMatMul(integerInputs{weights: 1, xZero: 2, weightZero: 3}, Epilogue{}))
	register("QLinearMatMul", 10, buildIntegerMatMul(qLinearInputs, Epilogue{}))
	registerIn(ir.MicrosoftDomain, "MatMulIntegerToFloat", 1,
		buildIntegerMatMul(integerInputs{weights: 1, xScale: 2, weightScale: 3, xZero: 4, weightZero: 5, bias: 6}, Epilogue{}))
	registerIn(ir.MicrosoftDomain, "QGemm", 1,
		buildIntegerGemm(integerInputs{xScale: 1, xZero: 2, weights: 3, weightScale: 4, weightZero: 5, offsets: 6, yScale: 7, yZero: 8}, Epilogue{}))
	registerIn(ir.MicrosoftDomain, "DynamicQuantizeMatMul", 1, buildDynamicMatMul)
}

// integerMatMul is the product of two 8-bit tensors.
type integerMatMul struct {
	Epilogue
	transA, transB bool
	alpha          float32
	packed         func() *kernels.IntegerWeights
}

func columnBytes(matrix *tensor.Tensor, zeros []int32, transposed bool) kernels.Bytes {
	b := kernels.Bytes{Data: matrix.Bytes, Signed: matrix.Type.IsSigned(), Lines: matrix.Shape[1], Depth: matrix.Shape[0], Across: !transposed, Zeros: zeros}
	if transposed {
		b.Lines, b.Depth = b.Depth, b.Lines
	}
	return b
}

func newIntegerMatMul(s *Spec, in integerInputs, e Epilogue, transA, transB bool, alpha float32) *integerMatMul {
	return &integerMatMul{e, transA, transB, alpha, in.packOnce(s, func(weights *tensor.Tensor, zeros []int32) *kernels.IntegerWeights {
		if weights.Rank() != 2 {
			return nil
		}
		return kernels.PackIntegers(columnBytes(weights, zeros, transB))
	})}
}

func (m *integerMatMul) run(c *Call, o *integerOperands, addends []*tensor.Tensor) error {
	if err := o.checkTypes(); err != nil {
		return err
	}
	shape, err := c.productShape(o.x.Shape, o.weights.Shape, m.transA, m.transB)
	if err != nil {
		return err
	}
	n, err := o.sums(c, shape.n, m.alpha)
	if err != nil {
		return err
	}
	n.X = kernels.Bytes{Signed: o.x.Type.IsSigned(), Lines: shape.m, Depth: shape.k, Across: shape.transA, Zeros: zeroPoints(c, o.xZero)}
	if len(n.X.Zeros) != 1 && (len(n.X.Zeros) != shape.m || shape.count() > 1) {
		return fmt.Errorf("unsupported zero point %s for input %s", o.xZero, o.x)
	}
	n.Weights = kernels.Bytes{Signed: o.weights.Type.IsSigned(), Lines: shape.n, Depth: shape.k, Across: !shape.transB, Zeros: zeroPoints(c, o.weightZero)}
	n.Packed = m.packed()
	f := m.finishing(shape.result, shape.columnAxis, spread[float32](c, o.bias, shape.n), addends)
	return o.produce(c, &f, func(y []float32) {
		for i := range shape.count() {
			ia, ib := shape.operands(i)
			n.X.Data, n.Weights.Data = o.x.Bytes[ia*shape.m*shape.k:], o.weights.Bytes[ib*shape.k*shape.n:]
			n.Multiply(y[i*shape.m*shape.n:], f.from(i*shape.m*shape.n), c.Threads, c.floatScratch)
		}
	})
}

func (m *integerMatMul) kernel(in integerInputs) Kernel {
	return func(c *Call) error {
		own, addends := m.split(c)
		o := in.of(own)
		return m.run(c, &o, addends)
	}
}

func buildIntegerMatMul(in integerInputs, e Epilogue) Builder {
	return func(s *Spec) (Kernel, error) { return newIntegerMatMul(s, in, e, false, false, 1).kernel(in), nil }
}

func buildIntegerGemm(in integerInputs, e Epilogue) Builder {
	return func(s *Spec) (Kernel, error) {
		return newIntegerMatMul(s, in, e, s.Bool("transA", false), s.Bool("transB", false), s.Float("alpha", 1)).kernel(in), nil
	}
}

func buildDynamicMatMul(s *Spec) (Kernel, error) {
	in := integerInputs{weights: 1, weightScale: 2, weightZero: 3, bias: 4}
	m := newIntegerMatMul(s, in, Epilogue{}, false, false, 1)
	return func(c *Call) error {
		o := in.of(c.In)
		if o.x.Type != tensor.Float32 {
			return unsupportedType(o.x.Type)
		}
		x := tensor.Tensor{Type: tensor.Uint8, Shape: o.x.Shape, Bytes: Scratch[byte](c, o.x.Len())}
		p := quantizeDynamically(x.Bytes, o.x.Floats())
		o.x, o.xScale, o.xZero = &x, tensor.Scalar(p.Scale), tensor.Scalar(uint8(p.Zero))
		return m.run(c, &o, nil)
	}, nil
}
