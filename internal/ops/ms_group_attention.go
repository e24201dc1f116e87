package ops

import (
	"errors"
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/tensor"
)

func init() {
	registerIn(ir.MicrosoftDomain, "GroupQueryAttention", 1, inFloat32(buildGroupQueryAttention))
}

// The inputs of GroupQueryAttention after the queries, keys and values.
const (
	groupPastKey = opinfo.GroupPast + iota
	_
	groupLastPositions
	groupTotalLength
	groupCos
	groupSin
	groupPositions
	groupBias
	groupSinks
)

// groupAttention is causal attention over a cache in which each sequence has its own length.
type groupAttention struct {
	queryHeads, keyHeads, window int
	scale, softcap               float32
	rotary, interleaved, smooth  bool
	// quantized says that the cache holds integers.
	quantized bool
}

func buildGroupQueryAttention(s *Spec) (Kernel, error) {
	s.refuseInputs(opinfo.GroupScales+2, "q_norm_weight", "k_norm_weight", "query_seqlens")
	quantized, err := quantizesCache(s)
	if err != nil {
		return nil, err
	}
	if s.Bool("qk_output", false) {
		return nil, errors.New("unsupported attribute qk_output")
	}
	o := readGroupAttention(s)
	o.quantized = quantized
	return attentionReader(o.read).run, nil
}

func readGroupAttention(s *Spec) groupAttention {
	return groupAttention{
		queryHeads: s.positiveInt("num_heads"), keyHeads: s.positiveInt("kv_num_heads"), window: s.Int("local_window_size", -1),
		scale: s.Float("scale", 0), softcap: s.Float("softcap", 0),
		rotary: s.Bool("do_rotary", false), interleaved: s.Bool("rotary_interleaved", false), smooth: s.Int("smooth_softmax", 0) == 1,
	}
}

func (o groupAttention) read(c *Call) (*attention, error) {
	a, err := o.operands(c)
	if err != nil {
		return nil, err
	}
	total, err := scalarAs[int64](c, c.In[groupTotalLength])
	if err != nil {
		return nil, err
	}
	if a.starts, err = groupStarts(c, a, int(total)); err != nil {
		return nil, err
	}
	if err := errors.Join(o.rotate(c, a, false, &a.q, &a.k), o.readSinks(c, a)); err != nil {
		return nil, err
	}
	if err := o.appendToCaches(c, a, int(total)); err != nil {
		return nil, err
	}
	bias, err := a.inputBias(c, groupBias, int(total))
	if err != nil {
		return nil, err
	}
	a.scale = o.scale
	a.adjust = func(b, head, i int, scores []float32) {
		capScores(scores, o.softcap)
		bias.addTo(b, head, i, scores)
		from, to := 0, a.starts[b]+i+1
		if o.window >= 0 {
			from = to - o.window
		}
		hideOutside(scores, from, to)
	}
	return a, nil
}

func (o groupAttention) operands(c *Call) (*attention, error) {
	x := c.In[0]
	if c.In[1] != nil {
		a, err := attentionOf(x, c.In[1], c.In[2], o.queryHeads, o.keyHeads)
		if err == nil && (a.k.batch != a.q.batch || a.k.length != a.q.length || !slices.Equal(a.k.shape(), a.v.shape())) {
			err = fmt.Errorf("the keys %s and values %s do not suit the queries %s", c.In[1], c.In[2], x)
		}
		return a, err
	}
	all, err := headsOf(x, o.queryHeads+2*o.keyHeads)
	if err != nil {
		return nil, err
	}
	return &attention{
		q: cutHeads(x, 0, o.queryHeads, all.size),
		k: cutHeads(x, o.queryHeads*all.size, o.keyHeads, all.size),
		v: cutHeads(x, (o.queryHeads+o.keyHeads)*all.size, o.keyHeads, all.size),
	}, nil
}

// groupStarts sets the lengths, and returns where each sequence's new rows go. A first prompt starts at 0,
// and is padded on the right.
func groupStarts(c *Call, a *attention, total int) ([]int, error) {
	if a.lengths = c.intsOf(c.In[groupLastPositions]); len(a.lengths) != a.q.batch {
		return nil, fmt.Errorf("seqlens_k %s does not suit a batch of %d", c.In[groupLastPositions], a.q.batch)
	}
	starts := c.ints(a.q.batch)
	for b := range starts {
		if a.lengths[b]++; total != a.q.length {
			starts[b] = a.lengths[b] - a.q.length
		}
		if starts[b] < 0 || a.lengths[b] < 1 || a.lengths[b] > total {
			return nil, fmt.Errorf("a sequence of length %d does not suit %d new positions and a total of %d", a.lengths[b], a.q.length, total)
		}
	}
	return starts, nil
}

// rotate replaces heads that have a row for each of a's queries by rotated copies.
func (o groupAttention) rotate(c *Call, a *attention, reversed bool, all ...*heads) error {
	if !o.rotary {
		return nil
	}
	r := rotation{cos: c.Input(groupCos), sin: c.Input(groupSin), positions: c.intsOf(c.Input(groupPositions)), interleaved: o.interleaved, reversed: reversed}
	if r.cos == nil || r.sin == nil || r.cos.Rank() != 2 {
		return errors.New("do_rotary needs the tables cos_cache and sin_cache")
	}
	if r.pairs = r.width(); r.positions == nil {
		r.positions = consecutivePositions(c, a.q, func(b int) int { return a.starts[b] })
	}
	for _, h := range all {
		rotated := h.over(Scratch[float32](c, tensor.Count(h.shape())), h.length)
		if err := r.apply(rotated, *h); err != nil {
			return err
		}
		*h = rotated
	}
	return nil
}

func (o groupAttention) readSinks(c *Call, a *attention) error {
	if t := c.Input(groupSinks); t != nil {
		if a.sinks = tensor.Data[float32](t); len(a.sinks) != a.q.count {
			return fmt.Errorf("head_sink %s does not suit %d heads", t, a.q.count)
		}
	} else if o.smooth {
		a.sinks = make([]float32, a.q.count)
	}
	return nil
}

// appendToCaches makes outputs 1 and 2, which are no shorter than the caches given, and attends to those.
func (o groupAttention) appendToCaches(c *Call, a *attention, total int) error {
	for i, h := range []*heads{&a.k, &a.v} {
		cache := c.Input(groupPastKey + i)
		var scales cacheScales
		if o.quantized {
			var err error
			if scales, err = cacheScalesOf(c, i, h); err != nil {
				return err
			}
			cache = scales.dequantize(Scratch[float32](c, cache.Len()), cache)
		}
		past, err := h.pastOf(cache)
		if err != nil {
			return err
		}
		length := max(total, past.length)
		out := c.Output(1+i, map[bool]tensor.DType{false: tensor.Float32, true: tensor.Int8}[o.quantized], h.batch, h.count, length, h.size)
		present := h.over(resultAs[float32](c, out), length)
		clear(present.data)
		for b, start := range a.starts {
			if start > past.length {
				return fmt.Errorf("a cache of length %d does not hold %d past positions", past.length, start)
			}
			present.copyRows(past, b, 0, start)
			present.copyRows(*h, b, start, h.length)
		}
		if o.quantized {
			scales.round(out, present.data)
		}
		*h = present
	}
	return nil
}
