package metrics_test

import (
	"math"
	"testing"

	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/numsuite/fixture"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/tensor"
)

// bigrams returns a model of two tokens, in which each token is followed by the other with the given probability.
func bigrams(other float64) *ir.Model {
	b := irtest.New(13)
	change, stay := float32(math.Log(other)), float32(math.Log(1-other))
	return b.Model(b.Op("Gather", tensor.Of([]float32{stay, change, change, stay}, 2, 2), b.Input("ids", tensor.Int64, -1, -1)))
}

func TestATiedTableBehindATransposeMakesALanguageModel(t *testing.T) {
	b := irtest.New(13)
	// Each token's row scores the other two above itself, once negated.
	table := b.Const(tensor.Of([]float32{1, 0, -1, 0, 1, -1}, 2, 3))
	rows := b.Op("Gather", b.Op("Transpose", table), b.Input("ids", tensor.Int64, -1, -1))
	m := b.Model(b.Op("MatMul", b.Op("Neg", rows), table))
	data := dataset.FromTensors([][]*tensor.Tensor{{tensor.Of([]int64{0, 2, 1}, 1, 3)}})
	if l := score(t, m, m, data, metrics.Scoring{}).Language; l == nil || l.Tokens != 3 {
		t.Errorf("got %+v", l)
	}
}

func TestLanguageModelsAreScoredOnTheNextToken(t *testing.T) {
	// Three of the four tokens that follow another are a change. The rows' ends are followed by nothing.
	data := dataset.FromTensors([][]*tensor.Tensor{{tensor.Of([]int64{0, 1, 0, 0, 1, 1}, 2, 3)}})
	l := score(t, bigrams(0.8), bigrams(0.4), data, metrics.Scoring{}).Language
	if l == nil || l.Tokens != 6 || l.Agreement.Percent != 0 {
		t.Fatalf("got %+v", l)
	}
	fixture.Near(t, "divergence", l.Divergence, 0.8*math.Log(0.8/0.4)+0.2*math.Log(0.2/0.6), 1e-5)
	fixture.Near(t, "the reference's perplexity", l.ReferencePerplexity, math.Pow(0.8*0.8*0.8*0.2, -0.25), 1e-5)
	fixture.Near(t, "the candidate's perplexity", l.CandidatePerplexity, math.Pow(0.4*0.4*0.4*0.6, -0.25), 1e-5)

	if l := score(t, bigrams(0.8), bigrams(math.NaN()), data, metrics.Scoring{}).Language; !(l.CandidatePerplexity > 1e40) || math.IsInf(l.CandidatePerplexity, 0) {
		t.Errorf("a model that gives NaN: %+v", l)
	}
	if l := score(t, bigrams(0.1), bigrams(0.2), data, metrics.Scoring{}).Language; l != nil {
		t.Errorf("a model that repeats its input is scored as causal: %+v", l)
	}
}
