package metrics

import (
	"fmt"

	"qtool/internal/kernels"
	"qtool/internal/text"
)

// Generated counts the texts that two models generate alike.
type Generated struct {
	Texts     int   `json:"texts"`
	Identical Share `json:"identical"`
}

// String returns a clause on how many texts are identical.
func (g *Generated) String() string {
	return fmt.Sprintf("%.1f%% of %s came out identical", g.Identical.Percent, text.Count(g.Texts, "text"))
}

// Text compares two models' choices while both follow the tokens that the reference generates for one prompt.
type Text struct{ predictions }

// Compare takes both models' scores for the next token, with minus infinity for those ruled out, and overwrites them.
func (t *Text) Compare(reference, candidate []float32) {
	kernels.LogSoftmax(reference, reference)
	kernels.LogSoftmax(candidate, candidate)
	t.compare([2][]float32{reference, candidate}, argMax(reference))
}

// OfTexts sums up generated texts, or returns nil if they have no token. A greedy candidate generates the same text
// exactly when it agrees on every token of it, so it need not run on its own.
func OfTexts(output string, texts []Text) *Language {
	var total predictions
	identical := 0
	for _, t := range texts {
		total.add(t.predictions)
		if t.agreed == t.tokens {
			identical++
		}
	}
	if total.tokens == 0 {
		return nil
	}
	l := total.language(output)
	l.Generated = &Generated{Texts: len(texts), Identical: wilson(identical, len(texts))}
	return l
}
