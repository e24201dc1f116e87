package ops

import (
	"slices"
	"strings"
	"sync"

	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

func init() {
	registerRule(productRule, "MatMul", "Gemm")
	registerRule(einsumRule, "Einsum")
}

func productRule(s ruleSpec) *Rule {
	if s.input >= 2 {
		return s.scaled(s.Float("beta", 1))
	}
	transA, transB, alpha := s.Bool("transA", false), s.Bool("transB", false), s.Float("alpha", 1)
	packed := func() *kernels.Packed { return nil }
	if s.input == 0 && !transA {
		packed = newMatMul(s.Spec, Epilogue{}, false, !transB, 1).packed
	}
	return s.rule(1<<(1-s.input), func(r reverse) error {
		shape, err := r.productShape(r.In[0].Shape, r.In[1].Shape, transA, transB)
		if err != nil {
			return err
		}
		m, k, n := shape.m, shape.k, shape.n
		g, dst := scaledValues(r.Call, r.g, alpha), r.result()
		p := kernels.Product{Packed: packed()}
		var other []float32
		if p.Packed == nil {
			other = r.floats(r.In[1-s.input])
		}
		// An operand that is broadcast over the batch collects a share from each product.
		p.Accumulate = shape.count()*[]int{m * k, k * n}[s.input] != len(dst)
		if p.Accumulate {
			clear(dst)
		}
		for i := range shape.count() {
			ia, ib := shape.operands(i)
			gradient, transposed := kernels.Dense(g[i*m*n:], m, n), shape.transA
			if s.input == 0 {
				p.A, p.B, p.C = gradient, storedMatrix(other[ib*k*n:], k, n, shape.transB).T(), dst[ia*m*k:]
			} else {
				p.A, p.B, p.C = storedMatrix(other[ia*m*k:], m, k, shape.transA).T(), gradient, dst[ib*k*n:]
				transposed = shape.transB
			}
			if transposed {
				p.A, p.B = p.B.T(), p.A.T()
			}
			p.Run(r.Threads)
		}
		return nil
	})
}

// einsumRule swaps the input's term with the output's. It has no rule for a diagonal, or for a label that
// only this input has.
func einsumRule(s ruleSpec) *Rule {
	left, right, explicit := strings.Cut(strings.ReplaceAll(attr(s.Spec, "equation", ""), " ", ""), "->")
	if !explicit {
		right = impliedTerm(left)
	}
	terms := strings.Split(left, ",")
	if s.input >= len(terms) {
		return nil
	}
	own := terms[s.input]
	terms[s.input] = right
	others := strings.Join(terms, ",")
	for _, label := range strings.ReplaceAll(own, ".", "") {
		if strings.Count(own, string(label)) > 1 || !strings.ContainsRune(others, label) {
			return nil
		}
	}
	swapped := sync.OnceValues(func() (Kernel, error) {
		return Build(ir.NewNode("", "Einsum", make([]*ir.Value, len(terms)), nil, ir.String("equation", others+"->"+own)), NewestOpset)
	})
	return s.rule(readsInputs, func(r reverse) error {
		kernel, err := swapped()
		if err != nil {
			return err
		}
		operands := make([]*tensor.Tensor, len(r.In))
		for i, in := range r.In {
			operands[i] = r.widened(in)
		}
		operands[s.input] = r.g
		p := steps{call: r.Call}
		full := p.do(kernel, operands...)
		if p.err != nil {
			return p.err
		}
		// The input's ellipsis may cover fewer axes than the others' do, and any axis may have been broadcast.
		shape := slices.Insert(slices.Clone(r.x.Shape), max(strings.Index(own, "..."), 0), slices.Repeat([]int{1}, full.Rank()-r.x.Rank())...)
		both, err := r.broadcast(shape, full.Shape)
		if err == nil {
			r.sumInto(r.result(), shape, stretchedValues(r.Call, full.Floats(), full.Shape, both), both)
		}
		return err
	})
}
