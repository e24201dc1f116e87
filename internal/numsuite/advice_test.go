package numsuite_test

import (
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"qtool/internal/ir"
	"qtool/internal/numsuite"
	"qtool/internal/plan"
	"qtool/internal/quant"
	"qtool/internal/recipe"
	"qtool/internal/tensor"
)

func TestAdviceHoldsWhenApplied(t *testing.T) {
	cnn, pictures := network()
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
	perTensor := recipe.Settings{Weights: recipe.WeightChoice{Granularity: quant.PerTensor}}
	for name, c := range map[string]struct {
		model *ir.Model
		bad   []recipe.Rule
		want  string
	}{
		"clipping": {cnn, []recipe.Rule{{Name: "Conv_1", Settings: recipe.Settings{Percentile: 80}}}, `{name: "Conv_1", observer: minmax}`},
		"weights":  {lopsided, []recipe.Rule{{Op: "Conv", Settings: perTensor}}, `{name: "Conv_1", `},
		"rounding": {lopsided, nil, `{name: "Conv_1", float: true}`},
	} {
		t.Run(name, func(t *testing.T) {
			wanted, opts := unscaled, allViews
			wanted.Rules, opts.AdviseBelow = c.bad, 60
			advice := compare(t, c.model, quantize(t, c.model, pictures, plan.QDQ, wanted), pictures, opts).Advice
			if advice == nil || !strings.Contains(strings.Join(advice.Rules, "\n"), c.want) || advice.After < advice.Before+3 {
				t.Fatalf("advice: %+v", advice)
			}
			var added []recipe.Rule
			if err := yaml.Unmarshal([]byte("- "+strings.Join(advice.Rules, "\n- ")), &added); err != nil {
				t.Fatal(err)
			}
			wanted.Rules = append(wanted.Rules, added...)
			got := compare(t, c.model, quantize(t, c.model, pictures, plan.QDQ, wanted), pictures, numsuite.Options{})
			near(t, "the SQNR after "+strings.Join(advice.Rules, " "), got.Outputs[0].SQNR, advice.After, 2)
		})
	}
}
