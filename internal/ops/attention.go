package ops

import (
	"errors"
	"fmt"

	"qtool/internal/tensor"
)

func init() { register("Attention", 23, inFloat32(buildAttention)) }

// The stages at which Attention can report its scores.
const (
	scoresRaw = iota
	scoresCapped
	scoresMasked
	scoresWeighed
	scoresUnwanted
)

type standardAttention struct {
	queryHeads, keyHeads, stage int
	scale, softcap              float32
	causal                      bool
	// left and right are how far a query sees to each side, or -1 for no limit.
	left, right int
}

func readStandardAttention(s *Spec) standardAttention {
	// The softmax runs in float32, which is within rounding of any precision asked for.
	s.Ignore("softmax_precision")
	return standardAttention{
		queryHeads: s.Int("q_num_heads", 0), keyHeads: s.Int("kv_num_heads", 0), stage: s.Int("qk_matmul_output_mode", scoresRaw),
		scale: s.Float("scale", 0), softcap: s.Float("softcap", 0), causal: s.Bool("is_causal", false),
		left: s.Int("left_window_size", -1), right: s.Int("right_window_size", -1),
	}
}

func buildAttention(s *Spec) (Kernel, error) {
	o := readStandardAttention(s)
	if o.stage < scoresRaw || o.stage > scoresWeighed {
		return nil, fmt.Errorf("unsupported qk_matmul_output_mode %d", o.stage)
	}
	if s.Node.Output(3) == nil {
		o.stage = scoresUnwanted
	}
	return attentionReader(o.read).run, nil
}

// attentionOf views the queries, keys and values.
func attentionOf(q, k, v *tensor.Tensor, queryHeads, keyHeads int) (*attention, error) {
	var a attention
	var errs [3]error
	a.q, errs[0] = headsOf(q, queryHeads)
	a.k, errs[1] = headsOf(k, keyHeads)
	a.v, errs[2] = headsOf(v, keyHeads)
	return &a, errors.Join(errs[:]...)
}

func (o standardAttention) read(c *Call) (*attention, error) {
	a, err := attentionOf(c.In[0], c.In[1], c.In[2], o.queryHeads, o.keyHeads)
	if err != nil {
		return nil, err
	}
	if err := a.extend(c, 4); err != nil {
		return nil, err
	}
	mask, lengths, err := o.masks(c, a)
	if err != nil {
		return nil, err
	}
	report := o.reporter(c, a)
	a.scale, a.blindGivesZero = o.scale, true
	visible := a.k.length
	if c.Input(3) != nil {
		// Keys beyond a short mask are hidden.
		visible = mask.size
	}
	a.adjust = func(b, head, i int, scores []float32) {
		report(scoresRaw, b, head, i, scores)
		capScores(scores, o.softcap)
		report(scoresCapped, b, head, i, scores)
		mask.addTo(b, head, i, scores)
		hideOutside(scores, 0, min(lengths[b], visible))
		position := a.past + i
		if c.Input(6) != nil {
			// The queries are the last of the keys that are no padding.
			position = lengths[b] - a.q.length + i
		}
		o.hideDistant(scores, position)
		report(scoresMasked, b, head, i, scores)
	}
	a.weighed = func(b, head, i int, scores []float32) { report(scoresWeighed, b, head, i, scores) }
	return a, nil
}

// hideDistant hides the keys that lie outside the window of the query at a position.
func (o standardAttention) hideDistant(scores []float32, position int) {
	if o.causal {
		hideOutside(scores, 0, position+1)
	}
	if o.left >= 0 {
		hideOutside(scores, position-o.left, len(scores))
	}
	if o.right >= 0 {
		hideOutside(scores, 0, position+o.right+1)
	}
}

// masks returns the mask, and how many keys of each sequence are no padding.
func (o standardAttention) masks(c *Call, a *attention) (mask scoreBias, lengths []int, err error) {
	if t := c.Input(3); t != nil {
		if t.Type == tensor.Bool {
			mask, err = a.biasOf(c, maskTerms(c, t, hiddenScore), t.Shape)
		} else {
			mask, err = a.inputBias(c, 3, 0)
		}
	}
	if lengths = c.intsOf(c.Input(6)); lengths == nil {
		lengths = c.ints(a.q.batch)
		repeatInto(lengths, []int{a.k.length})
	}
	if len(lengths) != a.q.batch {
		err = fmt.Errorf("nonpad_kv_seqlen %s does not suit a batch of %d", c.In[6], a.q.batch)
	}
	return mask, lengths, err
}

// reporter returns a function that copies the scores of the chosen stage to output 3.
func (o standardAttention) reporter(c *Call, a *attention) func(stage, b, head, i int, scores []float32) {
	var out []float32
	if o.stage != scoresUnwanted {
		out = tensor.Data[float32](c.Output(3, tensor.Float32, a.q.batch, a.q.count, a.q.length, a.k.length))
	}
	return func(stage, b, head, i int, scores []float32) {
		if stage == o.stage {
			copy(out[((b*a.q.count+head)*a.q.length+i)*a.k.length:], scores)
		}
	}
}
