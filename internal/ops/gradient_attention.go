package ops

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

func init() {
	registerRule(attentionRule, "Attention")
	registerRule(multiHeadAttentionRule, ir.MicrosoftDomain+".MultiHeadAttention")
	registerRule(groupAttentionRule, ir.MicrosoftDomain+".GroupQueryAttention")
	registerRule(firstOnly(rotaryRule(rotaryEmbedding(true))), "RotaryEmbedding")
	registerRule(firstOnly(rotaryRule(microsoftRotaryEmbedding(true))), ir.MicrosoftDomain+".RotaryEmbedding")
}

// The operands of an attention, of which the first three are numbered as the inputs that hold them.
const (
	ofQueries = iota
	ofKeys
	ofValues
	ofScores
)

// attentionRule serves queries, keys, values and mask.
func attentionRule(s ruleSpec) *Rule {
	if s.input > ofScores {
		return nil
	}
	o := readStandardAttention(s.Spec)
	o.stage = scoresUnwanted
	return s.attending(o.read, func(r reverse, a *attention, g heads) error {
		return a.gradientOfInput(r, s.input, g)
	})
}

// multiHeadAttentionRule serves queries, keys, values and the bias of the scores.
func multiHeadAttentionRule(s ruleSpec) *Rule {
	operand, served := map[int]int{0: ofQueries, 1: ofKeys, 2: ofValues, 5: ofScores}[s.input]
	if !served {
		return nil
	}
	return s.attending(newPaddedAttention(s.Spec).readMultiHead, func(r reverse, a *attention, g heads) error {
		return a.gradientOfInput(r, operand, g)
	})
}

// groupAttentionRule serves queries, keys and values, apart or packed, with a cache in float.
func groupAttentionRule(s ruleSpec) *Rule {
	if quantized, _ := quantizesCache(s.Spec); quantized || s.input > ofValues {
		return nil
	}
	o, operands := readGroupAttention(s.Spec), []int{s.input}
	if s.Node.Input(1) == nil {
		operands = []int{ofQueries, ofKeys, ofValues}
	}
	return s.attending(o.read, func(r reverse, a *attention, g heads) error {
		gradients, column := a.gradients(r, g, operands...), 0
		r.result()
		for _, operand := range operands {
			h := a.newRows(r, operand, gradients[operand], a.q.length)
			if operand != ofValues {
				if err := o.rotate(r.Call, a, true, &h); err != nil {
					return err
				}
			}
			cutHeads(r.Out[0], column, h.count, h.size).copyAll(h)
			column += h.count * h.size
		}
		return nil
	})
}

// attending makes a rule that reads the node's inputs again. There is none for capped scores, nor through a cache that
// the node writes.
func (s ruleSpec) attending(read attentionReader, run func(r reverse, a *attention, g heads) error) *Rule {
	if s.Float("softcap", 0) != 0 || anyIsRead(s.Node.Outputs()[1:]) {
		return nil
	}
	return s.rule(readsInputs, func(r reverse) error {
		r.In = slices.Clone(r.In)
		for i, t := range r.In {
			if t != nil && t.Type.IsFloat() {
				r.In[i] = r.widened(t)
			}
		}
		a, err := read(&Call{In: r.In, Out: make([]*tensor.Tensor, 3), Memory: partMemory{r.Call, r.In, -1}, Threads: r.Threads})
		if err != nil {
			return err
		}
		g, err := headsOf(r.g, a.q.count)
		if err != nil || r.g.Len() == 0 || r.x.Len() == 0 || a.k.length == 0 {
			r.clearedResult()
			return err
		}
		return run(r, a, g)
	})
}

// gradientOfInput makes the result for an input that holds one operand.
func (a *attention) gradientOfInput(r reverse, operand int, g heads) error {
	h, dst := a.gradients(r, g, operand)[operand], r.result()
	if operand != ofScores {
		into, err := headsOf(r.Out[0], h.count)
		if err == nil {
			into.copyAll(a.newRows(r, operand, h, into.length))
		}
		return err
	}
	// A mask may cover fewer keys than there are.
	seen := r.scratchTensor(tensor.Float32, h.batch, h.count, h.length, r.x.Shape[r.x.Rank()-1])
	copyRows(seen, 0, seen.Shape[3], tensor.Of(h.data, h.shape()...), 0, h.size, len(h.data)/h.size, seen.Shape[3])
	r.sumInto(dst, r.x.Shape, seen.Floats(), seen.Shape)
	return nil
}

// newRows returns an operand's gradient without the rows of keys or values that came from a cache.
func (a *attention) newRows(r reverse, operand int, all heads, length int) heads {
	if operand == ofQueries {
		return all
	}
	rows := all.over(r.floatScratch(all.batch*all.count*length*all.size), length)
	for b := range all.batch {
		start, rest := a.past, all
		if a.starts != nil {
			start = a.starts[b]
		}
		rest.data = rest.data[start*all.rowStep:]
		rows.copyRows(rest, b, 0, length)
	}
	return rows
}

// gradients returns those of the wanted operands as dense arrays, given the result's.
func (a *attention) gradients(r reverse, g heads, wanted ...int) (of [ofScores + 1]heads) {
	queries, scores := a.q.length, a.q
	scores.size = a.k.length
	for _, operand := range wanted {
		h := [...]heads{a.q, a.k, a.v, scores}[operand]
		of[operand] = h.over(r.floatScratch(tensor.Count(h.shape())), h.length)
		clear(of[operand].data)
	}
	add := func(operand, b, head int, x, y kernels.Matrix) {
		if into := of[operand]; into.data != nil {
			kernels.Product{A: x, B: y, C: into.matrix(b, head, x.Rows).Data, Stride: into.rowStep, Accumulate: true}.Run(r.Threads)
		}
	}
	room, shares := r.floatScratch(queries*(a.k.length+1)), r.floatScratch(queries*a.k.length)
	for i := range a.q.batch * a.q.count {
		b, head := i/a.q.count, i%a.q.count
		shared, p := a.keyHead(head), a.weights(b, head, room)
		add(ofValues, b, shared, p.T(), g.matrix(b, head, queries))
		if slices.Equal(wanted, []int{ofValues}) {
			continue
		}
		// p becomes the gradient of the scores.
		kernels.Product{A: g.matrix(b, head, queries), B: a.v.matrix(b, shared, p.Cols).T(), C: shares}.Run(r.Threads)
		for query := range queries {
			row, share := p.Data[query*p.RowStride:][:p.Cols], shares[query*p.Cols:][:p.Cols]
			kernels.Affine(share, share, 1, -kernels.Dot(share, row))
			kernels.Mul(row, row, share)
			if of[ofScores].data != nil {
				copy(of[ofScores].row(b, head, query), row)
			}
			kernels.Affine(row, row, a.factor(), 0)
		}
		add(ofQueries, b, head, p, a.k.matrix(b, shared, p.Cols))
		add(ofKeys, b, shared, p.T(), a.q.matrix(b, head, queries))
	}
	return of
}

// rotaryRule takes the gradient through the operator that turns the other way.
func rotaryRule(reversed Builder) ruleBuilder {
	return func(s ruleSpec) *Rule {
		turn, err := reversed(s.Spec)
		if err != nil {
			return nil
		}
		return s.rule(readsSettings, func(r reverse) error {
			p := steps{call: r.Call}
			p.into(0, turn, append([]*tensor.Tensor{r.g}, r.In[1:]...)...)
			return p.err
		})
	}
}
