package ops

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

func init() { registerRule(attentionRule, "Attention") }

// attentionRule serves queries, keys, values and mask. It has no rule for a cache or for capped scores.
func attentionRule(s ruleSpec) *Rule {
	isRead := func(v *ir.Value) bool { return v != nil && !v.Unused() }
	if s.input > 3 || s.Node.Input(4) != nil || s.Float("softcap", 0) != 0 || slices.ContainsFunc(s.Node.Outputs()[1:], isRead) {
		return nil
	}
	o := readStandardAttention(s.Spec)
	o.stage = scoresWeighed
	return s.rule(readsInputs, func(r reverse) error {
		// The node runs again, to report its weights.
		inputs := slices.Clone(r.In)
		for i, t := range inputs {
			if t != nil && t.Type.IsFloat() {
				inputs[i] = r.widened(t)
			}
		}
		again := &Call{In: inputs, Out: make([]*tensor.Tensor, 4), Memory: partMemory{r.Call, inputs, -1}, Threads: r.Threads}
		a, err := o.attend(again)
		if err != nil {
			return err
		}
		g, err := headsOf(r.g, a.q.count)
		if err != nil || r.g.Len() == 0 || a.k.length == 0 {
			r.clearedResult()
			return err
		}
		return a.gradient(r, s.input, g, again.Out[3], o)
	})
}

// gradient overwrites weights with the gradient of the scores, unless it is the values' that is wanted.
func (a *attention) gradient(r reverse, input int, g heads, weights *tensor.Tensor, o standardAttention) error {
	queries, keys := a.q.length, a.k.length
	dst, shares := r.clearedResult(), r.floatScratch(queries*keys)
	var into heads
	if input < 3 {
		var err error
		if into, err = headsOf(r.Out[0], []int{o.queryHeads, o.keyHeads, o.keyHeads}[input]); err != nil {
			return err
		}
	}
	for i := range a.q.batch * a.q.count {
		b, head := i/a.q.count, i%a.q.count
		shared, p := head/(a.q.count/a.k.count), weights.Floats()[i*queries*keys:][:queries*keys]
		if input != 2 {
			kernels.Product{A: g.matrix(b, head, queries), B: a.v.matrix(b, shared, keys).T(), C: shares}.Run(r.Threads)
			for at := 0; at < len(p); at += keys {
				row, share := p[at:][:keys], shares[at:][:keys]
				kernels.Affine(share, share, 1, -kernels.Dot(share, row))
				kernels.Mul(row, row, share)
			}
		}
		product := kernels.Product{A: kernels.Dense(p, queries, keys).T(), Stride: into.rowStep, Accumulate: true}
		switch input {
		case 0:
			product.A, product.B, product.C = product.A.T(), a.k.matrix(b, shared, keys), into.matrix(b, head, queries).Data
		case 1:
			product.B, product.C = a.q.matrix(b, head, queries), into.matrix(b, shared, keys).Data
		case 2:
			product.B, product.C = g.matrix(b, head, queries), into.matrix(b, shared, keys).Data
		default:
			continue
		}
		product.Run(r.Threads)
	}
	switch input {
	case 0, 1:
		kernels.Affine(dst, dst, a.scale, 0)
	case 3:
		// A mask may cover fewer keys than there are.
		seen := r.scratchTensor(tensor.Float32, a.q.batch, a.q.count, queries, r.x.Shape[r.x.Rank()-1])
		copyRows(seen, 0, seen.Shape[3], weights, 0, keys, weights.Len()/keys, seen.Shape[3])
		r.sumInto(dst, r.x.Shape, seen.Floats(), seen.Shape)
	}
	return nil
}
