package ops

import (
	"fmt"
	"slices"
	"sync/atomic"

	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

func init() {
	register("MatMul", 1, buildMatMul(Epilogue{}))
	register("Gemm", 7, buildGemm(Epilogue{}))
}

// productShape is a batch of products of an m by k matrix with a k by n one.
type productShape struct {
	m, k, n        int
	transA, transB bool
	// columnAxis is the axis of result that has length n, or -1 when B is a vector.
	columnAxis int
	// result starts with the axes of batch, along which the operands advance by stepsA and stepsB matrices.
	result, batch, stepsA, stepsB []int
}

// productShape follows NumPy's matmul. A transpose swaps the last two axes, and does nothing to a vector.
func (c *Call) productShape(a, b []int, transA, transB bool) (productShape, error) {
	p := productShape{m: 1, n: 1, columnAxis: -1, transA: transA && len(a) > 1, transB: transB && len(b) > 1}
	if len(a) == 0 || len(b) == 0 {
		return p, fmt.Errorf("cannot multiply shapes %v and %v", slices.Clone(a), slices.Clone(b))
	}
	p.k = a[len(a)-1]
	depth := b[0]
	if len(a) > 1 {
		p.m = a[len(a)-2]
	}
	if len(b) > 1 {
		depth, p.n = b[len(b)-2], b[len(b)-1]
	}
	if p.transA {
		p.m, p.k = p.k, p.m
	}
	if p.transB {
		depth, p.n = p.n, depth
	}
	batchA, batchB := a[:max(len(a)-2, 0)], b[:max(len(b)-2, 0)]
	batch, err := c.broadcast(batchA, batchB)
	if err != nil || depth != p.k {
		return p, fmt.Errorf("cannot multiply shapes %v and %v", slices.Clone(a), slices.Clone(b))
	}
	p.result = c.dims(batch, 2)
	if len(a) > 1 {
		p.result = append(p.result, p.m)
	}
	if len(b) > 1 {
		p.columnAxis, p.result = len(p.result), append(p.result, p.n)
	}
	if len(batchB) == 0 && !p.transA {
		p.m *= tensor.Count(batch)
	} else {
		p.batch, p.stepsA, p.stepsB = batch, c.broadcastStrides(batchA, len(batch)), c.broadcastStrides(batchB, len(batch))
	}
	return p, nil
}

// count returns the number of products that have any result.
func (p *productShape) count() int { return tensor.Count(p.batch) * min(p.m*p.n, 1) }

// operands returns which matrix of A and of B product i takes.
func (p *productShape) operands(i int) (a, b int) {
	for axis, size := range slices.Backward(p.batch) {
		a, b, i = a+i%size*p.stepsA[axis], b+i%size*p.stepsB[axis], i/size
	}
	return a, b
}

func storedMatrix(data []float32, rows, cols int, transposed bool) kernels.Matrix {
	if transposed {
		return kernels.Dense(data, cols, rows).T()
	}
	return kernels.Dense(data, rows, cols)
}

// matMul is Y = alpha*A*B, followed by an epilogue.
type matMul struct {
	Epilogue
	transA, transB bool
	alpha          float32
	// packed returns a constant B packed, on first use, or nil.
	packed func() *kernels.Packed
}

func newMatMul(s *Spec, e Epilogue, transA, transB bool, alpha float32) *matMul {
	b := s.Const(1)
	return &matMul{e, transA, transB, alpha, packAside(func() *kernels.Packed {
		if b == nil || b.Rank() != 2 {
			return nil
		}
		m := kernels.Dense(b.Floats(), b.Shape[0], b.Shape[1])
		if transB {
			m = m.T()
		}
		return kernels.Pack(m)
	})}
}

// packAside is sync.OnceValue, but gives nil to those who come while the first caller packs. Workers start in step, so
// each would otherwise wait for every weight.
func packAside(pack func() *kernels.Packed) func() *kernels.Packed {
	var begun atomic.Bool
	var packed atomic.Pointer[kernels.Packed]
	return func() *kernels.Packed {
		if !begun.Load() && !begun.Swap(true) {
			packed.Store(pack())
		}
		return packed.Load()
	}
}

func (m *matMul) run(c *Call, a, b *tensor.Tensor, addends []*tensor.Tensor) error {
	if err := sameTypes(a, b); err != nil {
		return err
	}
	shape, err := c.productShape(a.Shape, b.Shape, m.transA, m.transB)
	if err != nil {
		return err
	}
	switch {
	case a.Type == tensor.Float64:
		return exactProduct(c, &shape, a, b, float64(m.alpha), addends)
	case a.Type.IsInteger() && m.alpha == float32(int64(m.alpha)):
		return exactProduct(c, &shape, a, b, int64(m.alpha), addends)
	case a.Type == tensor.Float32:
		f := m.finishing(shape.result, shape.columnAxis, nil, addends)
		y := f.result(c)
		m.multiply(c, &shape, y, a, b, &f)
		return f.complete(c, y)
	case needsWidening(a):
		y := Scratch[float32](c, CheckedBytes(1, shape.result...))
		m.multiply(c, &shape, y, a, b, &finishing{})
		return storeProduct(c, a.Type, shape.result, y, addends)
	}
	return unsupportedType(a.Type)
}

func (m *matMul) multiply(c *Call, shape *productShape, y []float32, a, b *tensor.Tensor, f *finishing) {
	left := scaledValues(c, a, m.alpha)
	p := kernels.Product{Packed: m.packed()}
	var right []float32
	if p.Packed == nil {
		right = valuesAs[float32](c, b)
	}
	for i := range shape.count() {
		ia, ib := shape.operands(i)
		p.A = storedMatrix(left[ia*shape.m*shape.k:], shape.m, shape.k, shape.transA)
		p.B = storedMatrix(right[ib*shape.k*shape.n:], shape.k, shape.n, shape.transB)
		p.C, p.Epilogue = y[i*shape.m*shape.n:], f.from(i*shape.m*shape.n)
		p.Run(c.Threads)
	}
}

// scaledValues returns t's values times a factor, in scratch unless they need no change.
func scaledValues[T tensor.Number](c *Call, t *tensor.Tensor, factor T) []T {
	values := valuesAs[T](c, t)
	if factor == 1 {
		return values
	}
	scaled := Scratch[T](c, len(values))
	for i, v := range values {
		scaled[i] = v * factor
	}
	return scaled
}

// exactProduct serves the types that float32 cannot hold. Narrow integers wrap as they would in their own type.
func exactProduct[T int64 | float64](c *Call, p *productShape, a, b *tensor.Tensor, alpha T, addends []*tensor.Tensor) error {
	left, right, y := scaledValues(c, a, alpha), valuesAs[T](c, b), Scratch[T](c, CheckedBytes(1, p.result...))
	layoutA, layoutB := storedMatrix(nil, p.m, p.k, p.transA), storedMatrix(nil, p.k, p.n, p.transB)
	clear(y)
	for i := range p.count() {
		ia, ib := p.operands(i)
		for r := range p.m {
			row := y[(i*p.m+r)*p.n:][:p.n]
			for k := range p.k {
				factor, from := left[ia*p.m*p.k+r*layoutA.RowStride+k*layoutA.ColStride], ib*p.k*p.n+k*layoutB.RowStride
				for j := range row {
					row[j] += factor * right[from+j*layoutB.ColStride]
				}
			}
		}
	}
	return storeProduct(c, a.Type, p.result, y, addends)
}

// storeProduct adds tensors that stretch to the result's shape, and makes the output in its own type.
func storeProduct[T tensor.Number](c *Call, t tensor.DType, shape []int, y []T, addends []*tensor.Tensor) error {
	for _, addend := range addends {
		if both, err := c.broadcast(shape, addend.Shape); err != nil || !slices.Equal(both, shape) {
			return fmt.Errorf("cannot add %s to a product of shape %v", addend, slices.Clone(shape))
		}
		for i, v := range stretchedValues(c, valuesAs[T](c, addend), addend.Shape, shape) {
			y[i] += v
		}
	}
	tensor.CastInto(c.Output(0, t, shape...), &tensor.Tensor{Type: tensor.TypeOf[T](), Shape: shape, Bytes: tensor.Reinterpret[byte](y)})
	return nil
}

// stretchedValues broadcasts values of one shape to another, in scratch.
func stretchedValues[T tensor.Number](c *Call, values []T, from, to []int) []T {
	out := Scratch[T](c, tensor.Count(to))
	c.copyStrided(&tensor.Tensor{Type: tensor.TypeOf[T](), Shape: to, Bytes: tensor.Reinterpret[byte](out)},
		&tensor.Tensor{Type: tensor.TypeOf[T](), Shape: from, Bytes: tensor.Reinterpret[byte](values)}, to, c.broadcastStrides(from, len(to)), 0)
	return out
}

func buildMatMul(e Epilogue) Builder {
	return func(s *Spec) (Kernel, error) {
		m := newMatMul(s, e, false, false, 1)
		return func(c *Call) error {
			own, addends := e.split(c)
			return m.run(c, own[0], own[1], addends)
		}, nil
	}
}

func buildGemm(e Epilogue) Builder {
	return func(s *Spec) (Kernel, error) {
		m := newMatMul(s, e, s.Bool("transA", false), s.Bool("transB", false), s.Float("alpha", 1))
		beta := s.Float("beta", 1)
		return func(c *Call) error {
			own, addends := e.split(c)
			if own[0].Rank() != 2 || own[1].Rank() != 2 {
				return fmt.Errorf("wanted two matrices but got %s and %s", own[0], own[1])
			}
			switch {
			case len(own) < 3 || own[2] == nil || beta == 0:
			case beta == 1:
				addends = c.In[2:]
			default:
				scaled := tensor.New(own[2].Type, own[2].Shape...)
				tensor.CastInto(scaled, tensor.Vector(scaledValues(c, own[2], float64(beta))...))
				addends = append([]*tensor.Tensor{scaled}, addends...)
			}
			return m.run(c, own[0], own[1], addends)
		}, nil
	}
}
