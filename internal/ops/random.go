package ops

import (
	"crypto/sha256"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"qtool/internal/tensor"
)

func init() {
	register("RandomNormal", 1, drawShaped(normalDraws))
	register("RandomNormalLike", 1, drawLike(normalDraws))
	register("RandomUniform", 1, drawShaped(uniformDraws))
	register("RandomUniformLike", 1, drawLike(uniformDraws))
	register("Bernoulli", 15, buildBernoulli)
	register("Multinomial", 7, buildMultinomial)
}

// generator returns a function that starts the node's stream of numbers anew. Every run draws the same ones, so
// that results do not depend on the order of work, and a model and its quantized form see the same noise.
func generator(s *Spec) func() *rand.Rand {
	key := s.Node.Root().Name
	if s.Has("seed") {
		key = fmt.Sprint(s.Float("seed", 0))
	}
	seed := sha256.Sum256([]byte(key))
	return func() *rand.Rand { return rand.New(rand.NewChaCha8(seed)) }
}

type distribution func(s *Spec) func(*rand.Rand) float64

func normalDraws(s *Spec) func(*rand.Rand) float64 {
	mean, scale := float64(s.Float("mean", 0)), float64(s.Float("scale", 1))
	return func(r *rand.Rand) float64 { return mean + scale*r.NormFloat64() }
}

func uniformDraws(s *Spec) func(*rand.Rand) float64 {
	low, high := float64(s.Float("low", 0)), float64(s.Float("high", 1))
	return func(r *rand.Rand) float64 { return low + (high-low)*float64(r.Float32()) }
}

func drawInto(c *Call, out *tensor.Tensor, r *rand.Rand, draw func(*rand.Rand) float64) error {
	if !out.Type.IsFloat() {
		return unsupportedType(out.Type)
	}
	values := resultAs[float64](c, out)
	for i := range values {
		values[i] = draw(r)
	}
	storeResult(out, values)
	return nil
}

func drawShaped(of distribution) Builder {
	return func(s *Spec) (Kernel, error) {
		s.Require("shape")
		start, draw, shape, elem := generator(s), of(s), s.Ints("shape"), tensor.DType(s.Int("dtype", int(tensor.Float32)))
		return func(c *Call) error { return drawInto(c, c.Output(0, elem, shape...), start(), draw) }, nil
	}
}

// outputLike returns a function that makes output 0 with the input's shape, and its type unless dtype names another.
func outputLike(s *Spec) func(*Call) *tensor.Tensor {
	stated := tensor.DType(s.Int("dtype", int(tensor.Undefined)))
	return func(c *Call) *tensor.Tensor {
		if stated == tensor.Undefined {
			return c.Output(0, c.In[0].Type, c.In[0].Shape...)
		}
		return c.Output(0, stated, c.In[0].Shape...)
	}
}

func drawLike(of distribution) Builder {
	return func(s *Spec) (Kernel, error) {
		start, draw, output := generator(s), of(s), outputLike(s)
		return func(c *Call) error { return drawInto(c, output(c), start(), draw) }, nil
	}
}

func buildBernoulli(s *Spec) (Kernel, error) {
	start, output := generator(s), outputLike(s)
	return func(c *Call) error {
		r, out := start(), output(c)
		hits := resultAs[float64](c, out)
		for i, chance := range valuesAs[float64](c, c.In[0]) {
			if hits[i] = 0; r.Float64() < chance {
				hits[i] = 1
			}
		}
		storeResult(out, hits)
		return nil
	}, nil
}

func buildMultinomial(s *Spec) (Kernel, error) {
	start, count, elem := generator(s), s.Int("sample_size", 1), tensor.DType(s.Int("dtype", int(tensor.Int32)))
	return func(c *Call) error {
		x := c.In[0]
		if x.Rank() != 2 || x.Shape[1] == 0 {
			return fmt.Errorf("the input %s is not a row of log-probabilities for each draw", x)
		}
		r, out, cumulative := start(), c.Output(0, elem, x.Shape[0], count), Scratch[float64](c, x.Shape[1])
		classes, logits := resultAs[int64](c, out), valuesAs[float64](c, x)
		for b := range x.Shape[0] {
			row := logits[b*len(cumulative):][:len(cumulative)]
			peak, total := slices.Max(row), 0.0
			for i, logit := range row {
				total += math.Exp(logit - peak)
				cumulative[i] = total
			}
			for k := range count {
				class, _ := slices.BinarySearch(cumulative, (1-r.Float64())*total)
				classes[b*count+k] = int64(class)
			}
		}
		storeResult(out, classes)
		return nil
	}, nil
}
