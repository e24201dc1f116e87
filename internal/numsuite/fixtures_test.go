package numsuite_test

import (
	"slices"
	"testing"

	"qtool/internal/backend"
	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/numsuite"
	"qtool/internal/numsuite/advice"
	"qtool/internal/numsuite/fixture"
	"qtool/internal/recipe"
)

var allViews = numsuite.Options{Weights: true, Propagation: true, Shadows: true}

func rules(list ...recipe.Rule) recipe.Recipe { return recipe.Recipe{Rules: list} }

func compare(t *testing.T, ref, cand *ir.Model, data *dataset.Set, opts numsuite.Options) *numsuite.Report {
	t.Helper()
	r, err := numsuite.Compare(t.Context(), ref, cand, data, opts)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func layerNamed(t *testing.T, r *numsuite.Report, name string) *numsuite.Layer {
	t.Helper()
	i := slices.IndexFunc(r.Layers, func(l numsuite.Layer) bool { return l.Name == name })
	if i < 0 {
		t.Fatalf("no layer %s among %v", name, layerNames(r))
	}
	return &r.Layers[i]
}

func layerNames(r *numsuite.Report) (names []string) {
	for _, l := range r.Layers {
		names = append(names, l.Name)
	}
	return names
}

func adviceBelow(sqnr float64) *advice.Options {
	return &advice.Options{Below: sqnr, Backend: fixture.Must(backend.Load("onnxruntime-vnni"))}
}
