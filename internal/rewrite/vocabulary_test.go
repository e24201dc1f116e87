package rewrite_test

import (
	"reflect"
	"testing"

	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/rewrite"
	"qtool/internal/tensor"
)

func scorer(tokens int, idType tensor.DType) *ir.Model {
	b := irtest.New(17)
	found := b.Op("Gather", b.Weight(tokens, 8), b.Input("ids", idType, 1, -1))
	return b.Model(b.Op("Add", b.Op("MatMul", found, b.Weight(8, tokens)), b.Weight(tokens)), found)
}

func runOn(t *testing.T, m *ir.Model, ids *tensor.Tensor) ([]*tensor.Tensor, error) {
	t.Helper()
	program, err := engine.Compile(m, engine.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return program.NewWorker().Run([]*tensor.Tensor{ids}, nil)
}

func TestASplitVocabularyGivesTheSameResultsAndErrors(t *testing.T) {
	const tokens = 4100
	for _, idType := range []tensor.DType{tensor.Int64, tensor.Int32} {
		whole, split := scorer(tokens, idType), scorer(tokens, idType)
		if err := rewrite.SplitVocabulary(rewrite.NewContext(split)); err != nil {
			t.Fatal(err)
		}
		split.Graph.Prune()
		counts := map[string]int{}
		for n := range split.Nodes() {
			counts[n.Op]++
		}
		if err := split.Check(); err != nil || counts["Gather"] != 3 || counts["MatMul"] != 3 {
			t.Fatalf("%v\n%s", err, split.Graph)
		}
		ids := func(list ...int64) *tensor.Tensor { return tensor.Cast(tensor.Of(list, 1, len(list)), idType) }
		edges := ids(0, 255, 256, 1023, 1024, tokens-1, -1, -tokens)
		want, _ := runOn(t, whole, edges)
		if got, err := runOn(t, split, edges); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: the results differ: %v", idType, err)
		}
		for _, id := range []int64{tokens, -tokens - 1} {
			if _, err := runOn(t, split, ids(id)); err == nil {
				t.Errorf("%s: the index %d is no error", idType, id)
			}
		}
	}
}

func TestClassesAreNoVocabulary(t *testing.T) {
	if got := rewrite.Vocabulary(scorer(1000, tensor.Int64)); got != 0 {
		t.Errorf("got %d", got)
	}
}
