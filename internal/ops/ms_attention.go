package ops

import (
	"errors"
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

func init() {
	registerIn(ir.MicrosoftDomain, "Attention", 1, inFloat32(buildProjectedAttention))
	registerIn(ir.MicrosoftDomain, "MultiHeadAttention", 1, inFloat32(buildMultiHeadAttention))
}

// paddedAttention holds what ONNX Runtime's Attention and MultiHeadAttention share.
type paddedAttention struct {
	count          int
	scale, penalty float32
	causal         bool
}

func newPaddedAttention(s *Spec) paddedAttention {
	return paddedAttention{s.positiveInt("num_heads"), s.Float("scale", 0), s.Float("mask_filter_value", -10000), s.Bool("unidirectional", false)}
}

// mask gives a the padding mask in the given input, and the bias in input 5.
func (o paddedAttention) mask(c *Call, a *attention, maskInput int) error {
	mask, maskErr := o.padding(c, a, c.Input(maskInput))
	bias, biasErr := a.inputBias(c, 5, a.k.length)
	if err := errors.Join(maskErr, biasErr); err != nil {
		return err
	}
	a.scale = o.scale
	a.adjust = func(b, head, i int, scores []float32) {
		mask.addTo(b, head, i, scores)
		if bias.addTo(b, head, i, scores); o.causal && a.q.length > 1 {
			hideOutside(scores, 0, a.past+i+1)
		}
	}
	return nil
}

// padding reads a mask over the keys, one over queries and keys, or each sequence's end and then perhaps its start.
func (o paddedAttention) padding(c *Call, a *attention, mask *tensor.Tensor) (scoreBias, error) {
	batch, keys := a.q.batch, a.k.length
	switch {
	case mask == nil:
		return scoreBias{}, nil
	case slices.Equal(mask.Shape, []int{batch, keys}):
		return a.biasOf(c, maskTerms(c, mask, o.penalty), []int{batch, 1, 1, keys})
	case slices.Equal(mask.Shape, []int{batch, a.q.length, keys}):
		return a.biasOf(c, maskTerms(c, mask, o.penalty), []int{batch, 1, a.q.length, keys})
	case mask.Rank() != 1 || mask.Len() != batch && mask.Len() != 2*batch:
		return scoreBias{}, fmt.Errorf("unsupported mask %s for %d sequences of %d keys", mask, batch, keys)
	}
	bounds, terms := c.ints(2*batch), Scratch[float32](c, batch*keys)
	copy(bounds, c.intsOf(mask))
	for i := range terms {
		if terms[i] = 0; i%keys >= bounds[i/keys] || i%keys < bounds[batch+i/keys] {
			terms[i] = o.penalty
		}
	}
	return a.biasOf(c, terms, []int{batch, 1, 1, keys})
}

// buildProjectedAttention builds self-attention that includes the projection to queries, keys and values.
func buildProjectedAttention(s *Spec) (Kernel, error) {
	o, widths := newPaddedAttention(s), s.Ints("qkv_hidden_sizes")
	if s.Bool("do_rotary", false) || s.Bool("past_present_share_buffer", false) {
		return nil, errors.New("unsupported attribute do_rotary or past_present_share_buffer")
	}
	var packed *kernels.Packed
	if w := s.Const(1); w != nil && w.Rank() == 2 && w.Type.IsFloat() {
		packed = kernels.Pack(kernels.Dense(w.Floats(), w.Shape[0], w.Shape[1]))
	}
	return func(c *Call) error {
		a, err := o.project(c, widths, packed)
		if err != nil {
			return err
		}
		if c.Input(4) != nil || len(c.Out) > 1 {
			if err := a.extendStacked(c, c.Input(4)); err != nil {
				return err
			}
		}
		if err := o.mask(c, a, 3); err != nil {
			return err
		}
		return a.run(c, false)
	}, nil
}

func (o paddedAttention) project(c *Call, widths []int, packed *kernels.Packed) (*attention, error) {
	x, w, bias := c.In[0], c.In[1], c.Input(2)
	if x.Rank() != 3 || w.Rank() != 2 || w.Shape[0] != x.Shape[2] || bias != nil && bias.Len() != w.Shape[1] {
		return nil, fmt.Errorf("the weights %s or their bias do not suit the input %s", w, x)
	}
	if widths == nil {
		widths = slices.Repeat([]int{w.Shape[1] / 3}, 3)
	}
	if len(widths) != 3 || widths[0]+widths[1]+widths[2] != w.Shape[1] || slices.ContainsFunc(widths, func(n int) bool { return n <= 0 || n%o.count != 0 }) {
		return nil, fmt.Errorf("the weights %s do not divide into widths %v of %d heads", w, widths, o.count)
	}
	all := c.scratchTensor(tensor.Float32, x.Shape[0], x.Shape[1], w.Shape[1])
	p := kernels.Product{
		A: kernels.Dense(tensor.Data[float32](x), x.Shape[0]*x.Shape[1], x.Shape[2]),
		B: kernels.Dense(tensor.Data[float32](w), w.Shape[0], w.Shape[1]), Packed: packed, C: tensor.Data[float32](all),
	}
	if bias != nil {
		p.Bias = tensor.Data[float32](bias)
	}
	p.Run(c.Threads)
	return &attention{
		q: cutHeads(all, 0, o.count, widths[0]/o.count),
		k: cutHeads(all, widths[0], o.count, widths[1]/o.count),
		v: cutHeads(all, widths[0]+widths[1], o.count, widths[2]/o.count),
	}, nil
}

// extendStacked is extend for keys and values that are stacked in one cache, and in output 1.
func (a *attention) extendStacked(c *Call, cache *tensor.Tensor) error {
	k := a.k
	if cache == nil {
		cache = tensor.New(tensor.Float32, 2, k.batch, k.count, 0, k.size)
	}
	if cache.Rank() != 5 || a.v.size != k.size || !slices.Equal(cache.Shape, []int{2, k.batch, k.count, cache.Shape[3], k.size}) {
		return fmt.Errorf("the cache %s does not suit the keys %v and the values %v", cache, k.shape(), a.v.shape())
	}
	a.past = cache.Shape[3]
	past := tensor.Data[float32](cache)
	present := tensor.Data[float32](c.Output(1, tensor.Float32, 2, k.batch, k.count, a.past+k.length, k.size))
	a.k = k.after(k.over(past, a.past), present)
	a.v = a.v.after(k.over(past[len(past)/2:], a.past), present[len(present)/2:])
	return nil
}

func buildMultiHeadAttention(s *Spec) (Kernel, error) {
	o := newPaddedAttention(s)
	s.refuseInputs(8, "past_sequence_length", "cache_indirection")
	s.refuseOutputs(3, "qk")
	if s.Node.Input(1) == nil || s.Node.Input(2) == nil {
		return nil, errors.New("unsupported packed queries, keys and values")
	}
	return attentionReader(o.readMultiHead).run, nil
}

func (o paddedAttention) readMultiHead(c *Call) (*attention, error) {
	a, err := attentionOf(c.In[0], c.In[1], c.In[2], o.count, o.count)
	if err != nil {
		return nil, err
	}
	if bias := c.Input(3); bias != nil {
		if err := addProjectionBias(c, a, tensor.Data[float32](bias)); err != nil {
			return nil, err
		}
	}
	if err := a.extend(c, 6); err != nil {
		return nil, err
	}
	return a, o.mask(c, a, 4)
}

// addProjectionBias leaves alone keys and values that have an axis for the heads: they were cached with their bias.
func addProjectionBias(c *Call, a *attention, bias []float32) error {
	if len(bias) != a.q.count*(a.q.size+a.k.size+a.v.size) {
		return fmt.Errorf("a bias of %d values does not suit the queries, keys and values", len(bias))
	}
	for i, h := range []*heads{&a.q, &a.k, &a.v} {
		width := h.count * h.size
		if c.In[i].Rank() == 3 {
			sum := Scratch[float32](c, len(h.data))
			for at := 0; at < len(sum); at += width {
				kernels.Add(sum[at:][:width], h.data[at:][:width], bias[:width])
			}
			h.data = sum
		}
		bias = bias[width:]
	}
	return nil
}
