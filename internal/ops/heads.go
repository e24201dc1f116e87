package ops

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

// heads views float32 data as a batch of attention heads, each a matrix with a row for each position.
type heads struct {
	data                         []float32
	batch, count, length, size   int
	batchStep, headStep, rowStep int
}

// headsOf views [batch, heads, length, size], or [batch, length, heads x size] given the number of heads.
func headsOf(t *tensor.Tensor, count int) (heads, error) {
	data, s := tensor.Data[float32](t), t.Shape
	switch {
	case t.Rank() == 4:
		return heads{data, s[0], s[1], s[2], s[3], s[1] * s[2] * s[3], s[2] * s[3], s[3]}, nil
	case t.Rank() == 3 && count > 0 && s[2]%count == 0:
		return heads{data, s[0], count, s[1], s[2] / count, s[1] * s[2], s[2] / count, s[2]}, nil
	}
	return heads{}, fmt.Errorf("%s does not divide into %d heads", t, count)
}

// cutHeads views the columns of [batch, length, width] from first on as heads.
func cutHeads(t *tensor.Tensor, first, count, size int) heads {
	data, s := tensor.Data[float32](t), t.Shape
	return heads{data[min(first, len(data)):], s[0], count, s[1], size, s[1] * s[2], size, s[2]}
}

// over returns h's layout for a dense array [batch, heads, length, size] with another length.
func (h heads) over(data []float32, length int) heads {
	return heads{data, h.batch, h.count, length, h.size, h.count * length * h.size, length * h.size, h.size}
}

func (h heads) row(b, head, i int) []float32 {
	return h.data[b*h.batchStep+head*h.headStep+i*h.rowStep:][:h.size]
}

func (h heads) matrix(b, head, rows int) kernels.Matrix {
	return kernels.Matrix{Data: h.data[b*h.batchStep+head*h.headStep:], Rows: rows, Cols: h.size, RowStride: h.rowStep, ColStride: 1}
}

// copyRows copies the first n positions of src's sequence b to h, starting at position at.
func (h heads) copyRows(src heads, b, at, n int) {
	for head := range h.count {
		for i := range n {
			copy(h.row(b, head, at+i), src.row(b, head, i))
		}
	}
}

// copyAll copies src, which has h's shape in another layout.
func (h heads) copyAll(src heads) {
	for b := range h.batch {
		h.copyRows(src, b, 0, h.length)
	}
}

// pastOf views a cache that h continues. A cache that is left out is empty.
func (h heads) pastOf(cache *tensor.Tensor) (heads, error) {
	if cache == nil {
		return h.over(nil, 0), nil
	}
	if cache.Rank() != 4 || !slices.Equal(cache.Shape, []int{h.batch, h.count, cache.Shape[2], h.size}) {
		return heads{}, fmt.Errorf("the cache %s does not have shape [%d %d n %d]", cache, h.batch, h.count, h.size)
	}
	return h.over(tensor.Data[float32](cache), cache.Shape[2]), nil
}

// after writes the past and then h into room.
func (h heads) after(past heads, room []float32) heads {
	present := h.over(room, past.length+h.length)
	for b := range h.batch {
		present.copyRows(past, b, 0, past.length)
		present.copyRows(h, b, past.length, h.length)
	}
	return present
}

// attention is scaled dot-product attention, in which several query heads may share one of keys and values.
type attention struct {
	// blindGivesZero gives no weight to any key where a query may see none.
	blindGivesZero bool
	q, k, v        heads
	// scale multiplies the scores; 0 means the usual one.
	scale float32
	// past is the number of keys that come from a cache, unless starts gives one for each sequence.
	past   int
	starts []int
	// lengths, if set, says how many keys each sequence has.
	lengths []int
	// sinks, if set, holds a score for each head that takes part in the softmax but has no value.
	sinks []float32
	// adjust changes the scores of one query before the softmax, and weighed, if set, sees them after it.
	adjust, weighed func(b, head, i int, scores []float32)
}

// extend puts the caches in the given inputs before the keys and values, and makes those outputs 1 and 2.
func (a *attention) extend(c *Call, firstCache int) error {
	for i, h := range []*heads{&a.k, &a.v} {
		past, err := h.pastOf(c.Input(firstCache + i))
		if err != nil {
			return err
		}
		if a.past = past.length; past.length > 0 || 1+i < len(c.Out) {
			*h = h.after(past, tensor.Data[float32](c.Output(1+i, tensor.Float32, h.batch, h.count, past.length+h.length, h.size)))
		}
	}
	return nil
}

// An attentionReader takes a node's inputs as an attention that is ready to run, and writes the node's caches.
type attentionReader func(c *Call) (*attention, error)

func (read attentionReader) run(c *Call) error {
	a, err := read(c)
	if err != nil {
		return err
	}
	return a.run(c, c.In[0].Rank() == 4)
}

func (a *attention) factor() float32 {
	return cmp.Or(a.scale, float32(1/math.Sqrt(float64(a.q.size))))
}

// run makes output 0, with an axis for the heads or with the heads side by side.
func (a *attention) run(c *Call, headAxis bool) error {
	q, k, v := a.q, a.k, a.v
	if k.batch != q.batch || k.size != q.size || k.count == 0 || q.count%k.count != 0 || v.batch != k.batch || v.count != k.count || v.length != k.length {
		return fmt.Errorf("the queries %v, keys %v and values %v do not agree", q.shape(), k.shape(), v.shape())
	}
	shape := []int{q.batch, q.length, q.count * v.size}
	if headAxis {
		shape = []int{q.batch, q.count, q.length, v.size}
	}
	y, err := headsOf(c.Output(0, tensor.Float32, shape...), q.count)
	if clear(y.data); err != nil || len(y.data) == 0 || k.length == 0 {
		return err
	}
	room := q.length * (k.length + 1)
	scores := Scratch[float32](c, c.Threads*room)
	kernels.Parallel(c.Threads, q.batch*q.count, func(part, lo, hi int) {
		for i := lo; i < hi; i++ {
			b, head := i/q.count, i%q.count
			weights := a.weights(b, head, scores[part*room:][:room])
			kernels.Product{A: weights, B: v.matrix(b, a.keyHead(head), weights.Cols), C: y.matrix(b, head, q.length).Data, Stride: y.rowStep}.Run(1)
		}
	})
	return nil
}

func (h heads) shape() []int { return []int{h.batch, h.count, h.length, h.size} }

func (a *attention) keyHead(queryHead int) int { return queryHead / (a.q.count / a.k.count) }

// weights returns the share that each query of one head gives each key, in the storage of scores.
func (a *attention) weights(b, head int, scores []float32) kernels.Matrix {
	shared, queries, keys, factor := a.keyHead(head), a.q.length, a.k.length, a.factor()
	if a.lengths != nil {
		keys = a.lengths[b]
	}
	width := keys
	if a.sinks != nil {
		width++
	}
	kernels.Product{A: a.q.matrix(b, head, queries), B: a.k.matrix(b, shared, keys).T(), C: scores, Stride: width}.Run(1)
	for i := range queries {
		row := scores[i*width:][:width]
		kernels.Affine(row, row, factor, 0)
		a.adjust(b, head, i, row[:keys])
		if a.sinks != nil {
			row[keys] = a.sinks[head]
		}
		// A query that may see no key weighs them all alike, as under a bool mask in ONNX Runtime, and does not give NaN.
		blind := !slices.ContainsFunc(row, func(score float32) bool { return score != hiddenScore })
		if blind {
			clear(row)
		}
		if !blind || !a.blindGivesZero {
			kernels.Softmax(row, row)
		}
		if a.weighed != nil {
			a.weighed(b, head, i, row)
		}
	}
	return kernels.Matrix{Data: scores, Rows: queries, Cols: keys, RowStride: width, ColStride: 1}
}

var hiddenScore = float32(math.Inf(-1))

// hideOutside keeps a query from the keys that are not in [from, to).
func hideOutside(scores []float32, from, to int) {
	for j := range min(from, len(scores)) {
		scores[j] = hiddenScore
	}
	for j := max(to, 0); j < len(scores); j++ {
		scores[j] = hiddenScore
	}
}

// capScores bounds scores smoothly, unless limit is 0.
func capScores(scores []float32, limit float32) {
	if limit > 0 {
		kernels.Affine(scores, scores, 1/limit, 0)
		kernels.Tanh(scores, scores)
		kernels.Affine(scores, scores, limit, 0)
	}
}

// scoreBias holds terms to add to attention scores. Its zero value adds nothing.
type scoreBias struct{ heads }

// biasOf stretches values of the given shape over [batch, heads, queries]; its last axis is the keys.
func (a *attention) biasOf(c *Call, values []float32, shape []int) (scoreBias, error) {
	want := []int{a.q.batch, a.q.count, a.q.length}
	if len(shape) > 0 && shape[len(shape)-1] <= a.k.length {
		if full, err := c.broadcast(want, shape[:len(shape)-1]); err == nil && slices.Equal(full, want) {
			steps := c.broadcastStrides(shape, 4)
			return scoreBias{heads{data: values, size: shape[len(shape)-1], batchStep: steps[0], headStep: steps[1], rowStep: steps[2]}}, nil
		}
	}
	return scoreBias{}, fmt.Errorf("a mask or bias of shape %v does not suit scores of shape %v", slices.Clone(shape), append(want, a.k.length))
}

// inputBias is biasOf for an optional float input that covers at least the given number of keys.
func (a *attention) inputBias(c *Call, input, keys int) (scoreBias, error) {
	t := c.Input(input)
	if t == nil {
		return scoreBias{}, nil
	}
	bias, err := a.biasOf(c, valuesAs[float32](c, t), t.Shape)
	if err == nil && bias.size < keys {
		err = fmt.Errorf("the bias %s does not cover %d keys", t, keys)
	}
	return bias, err
}

// maskTerms returns 0 where a mask is set, and penalty elsewhere.
func maskTerms(c *Call, mask *tensor.Tensor, penalty float32) []float32 {
	terms := Scratch[float32](c, mask.Len())
	for i, v := range valuesAs[float32](c, mask) {
		if terms[i] = 0; v <= 0 {
			terms[i] = penalty
		}
	}
	return terms
}

func (s scoreBias) addTo(b, head, i int, scores []float32) {
	n := min(s.size, len(scores))
	kernels.Add(scores[:n], scores[:n], s.row(b, head, i)[:n])
}
