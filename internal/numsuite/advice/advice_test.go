package advice_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"qtool/internal/backend"
	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/numsuite"
	"qtool/internal/numsuite/advice"
	"qtool/internal/numsuite/fixture"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/plan"
	"qtool/internal/recipe"
	"qtool/internal/tensor"
)

func advise(t *testing.T, ref, cand *ir.Model, data *dataset.Set, base string) *advice.Advice {
	t.Helper()
	opts := &advice.Options{Below: 60, Backend: fixture.Must(backend.Load("onnxruntime-vnni")), Recipe: base}
	r := fixture.Must(numsuite.Compare(t.Context(), ref, cand, data, numsuite.Options{Weights: true, Shadows: true, Advice: opts}))
	if r.Advice == nil || r.Advice.After < r.Advice.Before+3 {
		t.Fatalf("advice %+v, notes %v", r.Advice, r.Notes)
	}
	return r.Advice
}

// recipeFile writes a static recipe that rescales nothing, since that would mend most of the faults here.
func recipeFile(t *testing.T, rules ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "recipe.yaml")
	text := "default: {mode: static}\nsteps: {equalize: false, smooth: false}\nrules: [" + strings.Join(rules, ", ") + "]\n"
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestAdviceHoldsWhenApplied(t *testing.T) {
	cnn, pictures := fixture.Network()
	// One huge filter, which the next layer does not read, takes all the steps of its neighbours.
	lopsided := cnn.Clone()
	spoil := func(v *ir.Value, index func(i int) float32) {
		v.Const = v.Const.Clone()
		for i := range v.Const.Len() {
			tensor.Data[float32](v.Const)[i] *= index(i)
		}
	}
	nodes := lopsided.NodesByName()
	spoil(nodes["Conv_1"].Input(1), func(i int) float32 { return map[bool]float32{true: 40, false: 1}[i < 9] })
	spoil(nodes["Conv_2"].Input(1), func(i int) float32 { return map[bool]float32{true: 0, false: 1}[i%8 == 0] })
	for name, c := range map[string]struct {
		model *ir.Model
		bad   []string
		want  string
	}{
		"clipping": {cnn, []string{"{name: Conv_1, percentile: 80}"}, `{name: "Conv_1", observer: minmax}`},
		"weights":  {lopsided, []string{"{op: Conv, weights: {granularity: tensor}}"}, `{name: "Conv_1", `},
		"rounding": {lopsided, nil, `{name: "Conv_1", float: true}`},
	} {
		t.Run(name, func(t *testing.T) {
			build := func(rules ...string) *ir.Model {
				return fixture.Quantize(t, c.model, pictures, plan.QDQ, *fixture.Must(recipe.Load(recipeFile(t, rules...))))
			}
			a := advise(t, c.model, build(c.bad...), pictures, recipeFile(t, c.bad...))
			if !strings.Contains(strings.Join(a.Rules, "\n"), c.want) {
				t.Fatalf("advice: %+v", a)
			}
			got := fixture.Must(metrics.NewJudge(c.model, pictures, metrics.Scoring{}, 0).Score(t.Context(), build(slices.Concat(c.bad, a.Rules)...)))
			fixture.Near(t, "the SQNR after "+strings.Join(a.Rules, " "), got.Outputs[0].SQNR, a.After, 2)
		})
	}
}

func TestAdviceStartsFromTheRecipeAndFormThatTheCandidateShows(t *testing.T) {
	m, data := fixture.Perceptron()
	for _, c := range []struct {
		recipe string
		form   plan.Form
	}{{"int8", plan.QOperator}, {"int8", plan.QDQ}, {"dynamic", plan.QDQ}, {"int16-activations", plan.QDQ}, {"int8-weights", plan.QDQ}, {"int4-weights", plan.QDQ}} {
		// A candidate with wrong weights is mended by quantizing again.
		damaged := m.Clone()
		w := damaged.NodesByName()["MatMul_3"].Input(1)
		w.Const = w.Const.Clone()
		slices.Reverse(w.Const.Floats())
		a := advise(t, m, fixture.Quantize(t, damaged, data, c.form, *fixture.Must(recipe.Load(c.recipe))), data, "")
		if a.Recipe != c.recipe || a.Form != c.form || a.Samples != 8 || a.Calibrated != 8 {
			t.Errorf("for %s in %s: %+v", c.recipe, c.form, a)
		}
	}
}

// A rule's observer reaches every tensor that its layer touches, and the layer that answers for one may be another.
func TestClippingIsMendedWhicheverLayerHasTheRule(t *testing.T) {
	cnn, pictures := fixture.Network()
	perceptron, rows := fixture.Perceptron()
	b := irtest.New(13)
	y := b.Input("x", tensor.Float32, 1, 6, 32)
	for range 8 {
		y = b.Op("MatMul", y, b.Weight(32, 32))
	}
	chain := b.Model(y)
	var everyLayer []string
	for n := range chain.Nodes() {
		everyLayer = append(everyLayer, "name: "+n.Name)
	}
	for _, c := range []struct {
		model     *ir.Model
		data      *dataset.Set
		selectors []string
	}{
		{cnn, pictures, []string{"name: Conv_2"}}, {cnn, pictures, []string{"name: MaxPool"}}, {cnn, pictures, []string{"name: Gemm"}},
		{perceptron, rows, []string{"name: MatMul"}}, {perceptron, rows, []string{"name: MatMul_2"}},
		{chain, rows, []string{"name: MatMul_3"}}, {chain, rows, []string{"pattern: '*_3'"}}, {chain, rows, []string{"op: MatMul"}},
		{chain, rows, everyLayer},
	} {
		t.Run(strings.Join(c.selectors, ","), func(t *testing.T) {
			var bad []string
			for _, selector := range c.selectors {
				bad = append(bad, "{"+selector+", percentile: 80}")
			}
			quality := func(m *ir.Model) float64 {
				return fixture.Must(metrics.NewJudge(c.model, c.data, metrics.Scoring{}, 0).Score(t.Context(), m)).Outputs[0].SQNR
			}
			build := func(rules ...string) *ir.Model {
				return fixture.Quantize(t, c.model, c.data, plan.QDQ, *fixture.Must(recipe.Load(recipeFile(t, rules...))))
			}
			a := advise(t, c.model, build(bad...), c.data, recipeFile(t, bad...))
			if got, unharmed := quality(build(slices.Concat(bad, a.Rules)...)), quality(build()); got < unharmed-2 {
				t.Errorf("%v give %.1f dB, and no rule at all %.1f", a.Rules, got, unharmed)
			}
		})
	}
}
