package ops

import (
	"encoding/binary"
	"errors"
	"fmt"

	"qtool/internal/tensor"
)

func init() { register("TfIdfVectorizer", 9, buildTfIdfVectorizer) }

// ngramCounter counts the known n-grams in rows of integers.
type ngramCounter struct {
	shortest, longest, maxSkip int
	// columns maps an n-gram, written as varints, to its place in a row of the output.
	columns map[string]int
	weights []float32
	// presence counts each n-gram at most once.
	presence bool
}

func buildTfIdfVectorizer(s *Spec) (Kernel, error) {
	s.Require("mode", "pool_int64s")
	mode, weights, columns := s.Choice("mode", "TF", "IDF", "TFIDF"), attr[[]float32](s, "weights", nil), s.Ints("ngram_indexes")
	g := &ngramCounter{
		shortest: s.positiveInt("min_gram_length"), longest: s.positiveInt("max_gram_length"), maxSkip: s.Int("max_skip_count", 0),
		columns: map[string]int{}, presence: mode == "IDF",
	}
	grams, err := splitNgrams(s.Ints("pool_int64s"), s.Ints("ngram_counts"))
	if err != nil || len(grams) != len(columns) || weights != nil && len(weights) != len(columns) {
		return nil, errors.Join(err, errors.New("the pool, ngram_indexes and weights differ in length"))
	}
	width := 0
	for i, gram := range grams {
		g.columns[gram], width = columns[i], max(width, columns[i]+1)
	}
	if mode != "TF" {
		g.weights = weights
	}
	return func(c *Call) error { return g.run(c, width) }, nil
}

// splitNgrams cuts the pool, in which the n-grams of length n begin at starts[n-1].
func splitNgrams(pool, starts []int) (grams []string, err error) {
	for i, start := range starts {
		end := len(pool)
		if i+1 < len(starts) {
			end = starts[i+1]
		}
		if start < 0 || start > end || end > len(pool) || (end-start)%(i+1) != 0 {
			return nil, fmt.Errorf("ngram_counts %v does not divide the pool", starts)
		}
		for ; start < end; start += i + 1 {
			var key []byte
			for _, token := range pool[start : start+i+1] {
				key = binary.AppendVarint(key, int64(token))
			}
			grams = append(grams, string(key))
		}
	}
	return grams, nil
}

func (g *ngramCounter) run(c *Call, width int) error {
	x := c.In[0]
	if x.Rank() != 1 && x.Rank() != 2 {
		return fmt.Errorf("the input %s is not a row or a matrix", x)
	}
	rows, length, _ := x.Around(x.Rank() - 1)
	y := tensor.Data[float32](c.Output(0, tensor.Float32, append(c.dims(x.Shape[:x.Rank()-1], 1), width)...))
	clear(y)
	tokens := valuesAs[int64](c, x)
	for row := range rows {
		g.count(y[row*width:][:width], tokens[row*length:][:length])
	}
	for i := range y {
		if g.presence {
			y[i] = min(y[i], 1)
		}
		if i%width < len(g.weights) {
			y[i] *= g.weights[i%width]
		}
	}
	return nil
}

func (g *ngramCounter) count(counts []float32, tokens []int64) {
	var key []byte
	for step := 1; step <= min(g.maxSkip+1, len(tokens)); step++ {
		for start := range tokens {
			key = key[:0]
			for n, at := 1, start; n <= g.longest && at < len(tokens); n, at = n+1, at+step {
				key = binary.AppendVarint(key, tokens[at])
				// A single token is the same at every step, and is counted at the first.
				if column, ok := g.columns[string(key)]; ok && n >= g.shortest && (n > 1 || step == 1) {
					counts[column]++
				}
			}
		}
	}
}
