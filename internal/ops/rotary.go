package ops

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

func init() {
	register("RotaryEmbedding", 23, rotaryEmbedding(false))
	registerIn(ir.MicrosoftDomain, "RotaryEmbedding", 1, microsoftRotaryEmbedding(false))
}

// rotation turns pairs of a head's leading elements by angles that depend on the position.
type rotation struct {
	// cos and sin have a row for each position.
	cos, sin *tensor.Tensor
	// positions holds one for each row of each sequence.
	positions []int
	// pairs is how many are turned. They are neighbours if interleaved, and otherwise that far apart.
	pairs       int
	interleaved bool
	// reversed turns the other way, which takes a gradient back.
	reversed bool
}

// apply writes the rotated src to dst.
func (r rotation) apply(dst, src heads) error {
	if r.cos.Rank() < 2 || !slices.Equal(r.cos.Shape, r.sin.Shape) || r.pairs != r.width() || 2*r.pairs > src.size {
		return fmt.Errorf("the caches %s and %s do not suit %d pairs in heads of size %d", r.cos, r.sin, r.pairs, src.size)
	}
	if len(r.positions) != src.batch*src.length {
		return fmt.Errorf("%d positions do not suit %d sequences of length %d", len(r.positions), src.batch, src.length)
	}
	step, gap := 1, r.pairs
	if r.interleaved {
		step, gap = 2, 1
	}
	sense := float32(1)
	if r.reversed {
		sense = -1
	}
	for at, position := range r.positions {
		if position < 0 || position >= tensor.Count(r.cos.Shape[:r.cos.Rank()-1]) {
			return fmt.Errorf("position %d is beyond the cache %s", position, r.cos)
		}
		cos, sin := tensor.Data[float32](r.cos)[position*r.pairs:], tensor.Data[float32](r.sin)[position*r.pairs:]
		for head := range src.count {
			in, out := src.row(at/src.length, head, at%src.length), dst.row(at/src.length, head, at%src.length)
			copy(out[2*r.pairs:], in[2*r.pairs:])
			for k := range r.pairs {
				x, y, sine := in[k*step], in[k*step+gap], sense*sin[k]
				out[k*step], out[k*step+gap] = x*cos[k]-y*sine, x*sine+y*cos[k]
			}
		}
	}
	return nil
}

// width is the number of angles for each position.
func (r rotation) width() int { return r.cos.Shape[r.cos.Rank()-1] }

// output makes output 0 from x, which views input 0.
func (r rotation) output(c *Call, x heads, rotated int) error {
	y := x
	y.data, r.pairs = tensor.Data[float32](c.Output(0, tensor.Float32, c.In[0].Shape...)), cmp.Or(rotated, x.size)/2
	return r.apply(y, x)
}

// consecutivePositions numbers the rows of each sequence from its start.
func consecutivePositions(c *Call, x heads, start func(b int) int) []int {
	positions := c.ints(x.batch * x.length)
	for i := range positions {
		positions[i] = start(i/x.length) + i%x.length
	}
	return positions
}

func rotaryEmbedding(reversed bool) Builder {
	return inFloat32(func(s *Spec) (Kernel, error) { return buildRotaryEmbedding(s, reversed) })
}

func microsoftRotaryEmbedding(reversed bool) Builder {
	return inFloat32(func(s *Spec) (Kernel, error) { return buildMicrosoftRotaryEmbedding(s, reversed) })
}

func buildRotaryEmbedding(s *Spec, reversed bool) (Kernel, error) {
	count, rotated, interleaved := s.Int("num_heads", 0), s.Int("rotary_embedding_dim", 0), s.Bool("interleaved", false)
	return func(c *Call) error {
		x, err := headsOf(c.In[0], count)
		if err != nil {
			return err
		}
		r := rotation{cos: c.In[1], sin: c.In[2], positions: c.intsOf(c.Input(3)), interleaved: interleaved, reversed: reversed}
		if r.positions == nil {
			// The caches then hold the angles of each sequence, or of one that all share.
			if r.cos.Rank() != 3 || r.cos.Shape[1] != x.length || r.cos.Shape[0] != x.batch && r.cos.Shape[0] != 1 {
				return fmt.Errorf("the cache %s does not suit the input %s", r.cos, c.In[0])
			}
			r.positions = consecutivePositions(c, x, func(b int) int { return b % r.cos.Shape[0] * x.length })
		}
		return r.output(c, x, rotated)
	}, nil
}

func buildMicrosoftRotaryEmbedding(s *Spec, reversed bool) (Kernel, error) {
	count, rotated, interleaved := s.Int("num_heads", 0), s.Int("rotary_embedding_dim", 0), s.Bool("interleaved", false)
	if s.Bool("is_packed_batching", false) || s.Float("scale", 1) != 1 {
		return nil, errors.New("unsupported attribute is_packed_batching or scale")
	}
	return func(c *Call) error {
		r := rotation{cos: c.In[2], sin: c.In[3], positions: c.intsOf(c.In[1]), interleaved: interleaved, reversed: reversed}
		if r.cos.Rank() != 2 || r.cos.Len() == 0 {
			return fmt.Errorf("the cache %s is not a table of angles", r.cos)
		}
		in := c.In[0]
		x, err := headsOf(in, cmp.Or(count, in.Shape[in.Rank()-1]/(2*r.width())))
		if err != nil {
			return err
		}
		if given := r.positions; len(given) == 1 {
			r.positions = consecutivePositions(c, x, func(int) int { return given[0] })
		}
		return r.output(c, x, rotated)
	}, nil
}
