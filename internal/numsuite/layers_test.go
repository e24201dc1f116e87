package numsuite_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"qtool/internal/backend"
	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/numsuite"
	"qtool/internal/numsuite/fixture"
	"qtool/internal/numsuite/match"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/plan"
	"qtool/internal/prepare"
	"qtool/internal/recipe"
	"qtool/internal/tensor"
)

func TestRescalingAndFoldingAreUndone(t *testing.T) {
	m, data := fixture.Network()
	rewritten := m.Clone()
	if err := prepare.Rewrite(t.Context(), rewritten, prepare.Options{Backend: fixture.Must(backend.Load(backend.Default)), Recipe: &recipe.Recipe{}, Data: data}); err != nil {
		t.Fatal(err)
	}
	if !slices.ContainsFunc(slices.Collect(rewritten.Values()), func(v *ir.Value) bool { return v.Origin != nil }) {
		t.Fatal("nothing was rescaled, so this test shows nothing")
	}
	r := compare(t, m, rewritten, data, allViews)
	if want := []string{"Conv", "Conv_1", "Conv_2", "Add", "MaxPool", "Gemm"}; !slices.Equal(layerNames(r), want) {
		t.Fatalf("layers %v, want %v", layerNames(r), want)
	}
	for _, l := range r.Layers {
		weighted := l.Op == "Conv" || l.Op == "Gemm"
		if *l.SQNR < 100 || *l.LocalSQNR < 100 || l.Cause != nil || weighted != (l.WeightSQNR != nil) || weighted && *l.WeightSQNR < 100 {
			t.Errorf("%s differs: %+v, %+v, %+v", l.Name, l.Accumulated, l.Local, l.Weight)
		}
	}
}

func TestEveryFormGivesTheSameFigures(t *testing.T) {
	m, data := fixture.Network()
	qdq, operators := fixture.Quantize(t, m, data, plan.QDQ, fixture.Unscaled), fixture.Quantize(t, m, data, plan.QOperator, fixture.Unscaled)
	want := compare(t, m, qdq, data, allViews)
	for name, cand := range map[string]*ir.Model{
		"operator form": operators, "handles only": fixture.Renamed(qdq), "no names": fixture.Anonymous(qdq), "operator form without names": fixture.Anonymous(operators),
	} {
		t.Run(name, func(t *testing.T) {
			got := compare(t, m, cand, data, allViews)
			for _, name := range []string{"Conv", "Conv_1", "Conv_2", "Add", "Gemm"} {
				a, b := layerNamed(t, got, name), layerNamed(t, want, name)
				fixture.Near(t, name+"'s SQNR", *a.SQNR, *b.SQNR, 0.2)
				fixture.Near(t, name+"'s own SQNR", *a.LocalSQNR, *b.LocalSQNR, 0.05)
				if diff := cmp.Diff(b.WeightSQNR, a.WeightSQNR); diff != "" {
					t.Errorf("%s's weight: %s", name, diff)
				}
			}
			if len(got.Unmatched.Reference)+len(got.Unmatched.Candidate) > 0 {
				t.Errorf("unmatched: %v", got.Unmatched)
			}
		})
	}
}

func TestRescaledChannelsAreFollowedInOperatorForm(t *testing.T) {
	m, data := fixture.Network()
	want := compare(t, m, fixture.Quantize(t, m, data, plan.QDQ, rules()), data, allViews)
	got := compare(t, m, fixture.Quantize(t, m, data, plan.QOperator, rules()), data, allViews)
	for _, name := range []string{"Conv", "Conv_1", "Conv_2", "Gemm"} {
		a, b := layerNamed(t, got, name), layerNamed(t, want, name)
		fixture.Near(t, name+"'s weight", *a.WeightSQNR, *b.WeightSQNR, 0.01)
		fixture.Near(t, name+"'s share", *a.OutputShare, *b.OutputShare, 0.01)
	}
}

func TestSiblingsWithoutNamesAreToldApartByWeight(t *testing.T) {
	m, data := fixture.Perceptron()
	cand := fixture.Anonymous(fixture.Quantize(t, m, data, plan.QDQ, fixture.Unscaled))
	var products []*ir.Node
	for n := range cand.Nodes() {
		if n.Is("MatMul") {
			products = append(products, n)
		}
	}
	cand.Graph.Unlink(products[2])
	cand.Graph.InsertBefore(products[0], products[2])
	if err := cand.Graph.Sort(); err != nil {
		t.Fatal(err)
	}
	r := compare(t, m, cand, data, allViews)
	for _, name := range []string{"MatMul", "MatMul_1", "MatMul_2", "MatMul_3"} {
		if l := layerNamed(t, r, name); *l.WeightSQNR < 40 || *l.LocalSQNR < 30 {
			t.Errorf("%s has %.1f dB in its weight and %.1f of its own", name, *l.WeightSQNR, *l.LocalSQNR)
		}
	}
}

func TestTheWorstLayerAndItsCause(t *testing.T) {
	cnn, pictures := fixture.Network()
	mlp, rows := fixture.Perceptron()
	clipped := recipe.Settings{Percentile: 60}
	for name, c := range map[string]struct {
		model        *ir.Model
		data         *dataset.Set
		recipe       recipe.Recipe
		damage       func(*ir.Node)
		layer, cause string
	}{
		"shuffled weights":         {cnn, pictures, rules(), reverseWeights, "Conv_2", numsuite.Weights},
		"shuffled before an input": {mlp, rows, rules(), reverseWeights, "MatMul_1", numsuite.Weights},
		"dynamic, shuffled":        {mlp, rows, recipe.Recipe{Default: recipe.Settings{Mode: plan.Dynamic}}, reverseWeights, "MatMul_3", numsuite.Weights},
		"a narrow output":          {cnn, pictures, rules(), scaleOutput(0.1), "Conv_1", numsuite.Clipping},
		"a narrow shared output":   {cnn, pictures, rules(), scaleOutput(0.1), "Add", numsuite.Clipping},
		"a wide output":            {cnn, pictures, rules(), scaleOutput(60), "Conv_2", numsuite.Rounding},
		"a narrow input":           {mlp, rows, rules(recipe.Rule{Name: "MatMul_3", Settings: clipped}), nil, "MatMul_3", numsuite.Clipping},
	} {
		t.Run(name, func(t *testing.T) {
			cand := fixture.Quantize(t, c.model, c.data, plan.QDQ, c.recipe)
			if c.damage != nil {
				c.damage(cand.NodesByName()[c.layer])
			}
			worst := compare(t, c.model, cand, c.data, allViews).WorstLayers()
			if _, share := worst[0].Causes.Chief(); worst[0].Name != c.layer || *worst[0].Cause != c.cause || share < 0.6 {
				t.Errorf("the worst is %s, with %+v", worst[0].Name, worst[0].Causes)
			}
			if *worst[0].OutputShare < 0.8 || *worst[1].LocalSQNR < 28 {
				t.Errorf("%s is blamed too, at %.1f dB", worst[1].Name, *worst[1].LocalSQNR)
			}
		})
	}
}

// reverseWeights damages the integers behind a product, or behind the nodes that follow a dynamic one.
func reverseWeights(n *ir.Node) {
	for !n.Is("Conv", "MatMul", "MatMulInteger") {
		n = n.Input(0).Producer()
	}
	w := n.Input(1)
	if !w.IsConst() {
		w = w.Producer().Input(0)
	}
	w.Const = w.Const.Clone()
	slices.Reverse(w.Const.Bytes)
}

// scaleOutput changes the step of a node's output wherever it is used.
func scaleOutput(factor float32) func(*ir.Node) {
	return func(n *ir.Node) {
		step := n.Output(0).SoleReader().Input(1).Const.Floats()[0]
		for _, v := range n.Graph().Initializers() {
			if v.Const.Type == tensor.Float32 && v.Const.Len() == 1 && v.Const.Floats()[0] == step {
				v.Const = tensor.Scalar(step * factor)
			}
		}
	}
}

func TestJobsChangeNothing(t *testing.T) {
	m, data := fixture.Network()
	cand := fixture.Quantize(t, m, data, plan.QDQ, rules(recipe.Rule{Name: "Conv_2", Settings: recipe.Settings{Percentile: 80}}))
	opts := allViews
	opts.Inputs, opts.Histograms, opts.Accuracy, opts.Jobs = true, true, true, 1
	opts.Advice = adviceBelow(40)
	want := compare(t, m, cand, data, opts)
	opts.Jobs = 5
	if diff := cmp.Diff(want, compare(t, m, cand, data, opts), cmpopts.IgnoreUnexported(numsuite.Layer{}, numsuite.Weight{}, metrics.Accuracy{}, metrics.Output{})); diff != "" {
		t.Error(diff)
	}
	if l := layerNamed(t, want, "Add"); len(l.Inputs) != 2 || l.Ranges[0].Histogram == nil || want.Advice == nil {
		t.Errorf("figures are missing: %+v, advice %v", l, want.Advice)
	}
}

func TestWeightsNeedNoData(t *testing.T) {
	m, data := fixture.Network()
	r := compare(t, m, fixture.Quantize(t, m, data, plan.QDQ, fixture.Unscaled), nil, allViews)
	l := layerNamed(t, r, "Gemm")
	if l.SQNR != nil || l.LocalSQNR != nil || len(r.Outputs) > 0 || l.Weight.Granularity != "channel" || l.Weight.Type != tensor.Int8 || len(l.Weight.ChannelSQNR) != 10 {
		t.Errorf("got %+v with %+v", l, l.Weight)
	}
	// Rounding normal values to 255 steps over 2.7 deviations each way.
	fixture.Near(t, "the weight's SQNR", *l.WeightSQNR, 44, 1.5)
}

func TestChosenLayersKeepTheirFigures(t *testing.T) {
	m, data := fixture.Network()
	cand, opts := fixture.Quantize(t, m, data, plan.QDQ, rules()), allViews
	whole := compare(t, m, cand, data, opts)
	opts.Layers = []match.Selector{{Text: "Relu_1", Pattern: regexp.MustCompile("^Relu_1$")}}
	r := compare(t, m, cand, data, opts)
	if len(r.Layers) != 1 || *r.Layers[0].Local != *layerNamed(t, whole, "Conv_1").Local {
		t.Errorf("got %+v", r.Layers)
	}
	opts.Layers = []match.Selector{{Text: "Gem", Pattern: regexp.MustCompile("^Gem$")}}
	if _, err := numsuite.Compare(t.Context(), m, cand, data, opts); err == nil || !strings.Contains(err.Error(), `did you mean "Gemm"`) {
		t.Errorf("got %v", err)
	}
}

func TestRelatedAndIgnoredOperators(t *testing.T) {
	chain := func(ops ...string) *ir.Model {
		b := irtest.New(13)
		v := b.Input("x", tensor.Float32, 1, 16)
		for _, op := range ops {
			v = b.Op(op, v)
		}
		return b.Model(v)
	}
	ref, cand, data := chain("Sigmoid", "Tanh", "Neg"), fixture.Anonymous(chain("HardSigmoid", "Sum", "Tanh", "Neg")), fixture.Samples(irtest.New(13), 2, 1, 16)
	if r := compare(t, ref, cand, data, allViews); len(r.Layers) != 1 {
		t.Errorf("without help: %v", layerNames(r))
	}
	opts := allViews
	opts.Related, opts.Ignore = [][]string{{"Sigmoid", "HardSigmoid"}}, []string{"Sum"}
	r := compare(t, ref, cand, data, opts)
	if worst := r.WorstLayers(); len(r.Layers) != 3 || len(worst) != 1 || worst[0].Name != "Sigmoid" || *worst[0].Cause != numsuite.Other {
		t.Errorf("with help: %+v", r.Layers)
	}
}

func TestANameThatMeansAnotherTensorIsNoPair(t *testing.T) {
	build := func(perm ...int) *ir.Model {
		b := irtest.New(13)
		inner := b.Op("Neg", b.Op("Transpose", b.Input("x", tensor.Float32, 2, 3), ir.Ints("perm", perm...)))
		return b.Model(b.Op("MatMul", b.Op("Transpose", inner, ir.Ints("perm", perm...)), b.Weight(3, 4)))
	}
	r := compare(t, build(0, 1), build(1, 0), fixture.Samples(irtest.New(13), 3, 2, 3), allViews)
	if len(r.Layers) != 1 || *r.Layers[0].LocalSQNR < 100 {
		t.Errorf("got %+v", r.Layers)
	}
}

func TestModules(t *testing.T) {
	m, data := fixture.Network()
	nodes := m.NodesByName()
	nodes["Conv"].Name, nodes["Conv_1"].Name = "/stem/a/Conv", "/stem/b/Conv"
	for _, name := range []string{"Conv_2", "Add"} {
		nodes[name].Metadata = []ir.Entry{{Key: "pkg.torch.onnx.name_scopes", Value: "['', 'body', 'body.0', '" + name + "']"}}
	}
	r := compare(t, m, fixture.Quantize(t, m, data, plan.QDQ, rules()), data, allViews)
	var names []string
	for _, module := range r.Modules {
		names = append(names, module.Name)
	}
	if !slices.Equal(names, []string{"stem", "body", "body.0"}) || r.Layers[1].Module != "stem/b" || r.Layers[2].Module != "body.0" {
		t.Fatalf("modules %v of %+v", names, r.Layers)
	}
	sum := metrics.NoiseShare(*r.Layers[0].LocalSQNR) + metrics.NoiseShare(*r.Layers[1].LocalSQNR)
	fixture.Near(t, "the stem's own SQNR", *r.Modules[0].LocalSQNR, metrics.Decibels(1, sum), 1e-9)
}

func TestLoggedModelsGiveTheSameFigures(t *testing.T) {
	m, data := fixture.Network()
	for _, format := range []plan.Form{plan.QDQ, plan.QOperator} {
		cand := fixture.Quantize(t, m, data, format, rules())
		want := compare(t, m, cand, data, allViews)
		a, b, err := match.WithLoggers(m, cand, match.Rules{}, nil)
		if err != nil {
			t.Fatal(err)
		}
		outputs := compare(t, a, b, data, numsuite.Options{Weights: true}).Outputs[1:]
		if len(outputs) != len(want.Layers) {
			t.Fatalf("%d loggers for %d layers", len(outputs), len(want.Layers))
		}
		for i, l := range want.Layers {
			fixture.Near(t, l.Name+" as "+outputs[i].Name, outputs[i].SQNR, *l.SQNR, 0.2)
		}
	}
}

func TestSaturationIsCountedOnlyWhereWeightsAllowIt(t *testing.T) {
	for weight, saturates := range map[int8]bool{127: true, 64: false} {
		build := func(quantized bool) *ir.Model {
			return fixture.Through(func(b *irtest.Builder, x *ir.Value) *ir.Value {
				w := b.Op("DequantizeLinear", tensor.Of(slices.Repeat([]int8{weight}, 8), 4, 2), tensor.Scalar[float32](0.01))
				if quantized {
					x = fixture.FakeQuantized(b, x, 1, 0)
				}
				return b.Op("MatMul", x, w)
			}, 1, 4)
		}
		l := compare(t, build(false), build(true), fixture.RowsOf([]float32{255, 255, 1, 1}), numsuite.Options{Saturation: true}).Layers[0]
		if saturates && *l.Saturated != (numsuite.Saturated{Count: 2, Sums: 4}) || saturates != (l.Flags != nil) {
			t.Errorf("weights of %d: %+v, %v", weight, l.Saturated, l.Flags)
		}
	}
}

func TestAHardSigmoidFoldedIntoItsConv(t *testing.T) {
	m := fixture.Through(func(b *irtest.Builder, x *ir.Value) *ir.Value {
		x = b.Op("Conv", x, b.Weight(8, 8, 1, 1))
		gate := b.Op("HardSigmoid", b.Op("Conv", x, b.Random(1, 8, 8, 1, 1), b.Weight(8)))
		return b.Op("Conv", b.Op("Mul", x, gate), b.Weight(8, 8, 1, 1))
	}, 1, 8, 6, 6)
	data := fixture.Samples(irtest.New(13), 8, 1, 8, 6, 6)
	l := layerNamed(t, compare(t, m, fixture.Quantize(t, m, data, plan.QDQ, rules()), data, allViews), "Conv_1")
	if !slices.Contains(l.Nodes, "HardSigmoid") || *l.WeightSQNR < 40 || l.Causes.Clipping > 0.1 {
		t.Errorf("got %+v with %+v and %+v", l, l.Weight, l.Causes)
	}
}

// A factor that is folded across an activation is not the same on both its sides.
func TestWeightsCompareAcrossAHardSwish(t *testing.T) {
	for name, activation := range map[string]func(*irtest.Builder, *ir.Value) *ir.Value{
		"one node": func(b *irtest.Builder, x *ir.Value) *ir.Value { return b.Op("HardSwish", x) },
		"written out": func(b *irtest.Builder, x *ir.Value) *ir.Value {
			gate := b.Op("Clip", b.Op("Add", x, tensor.Scalar[float32](3)), tensor.Scalar[float32](0), tensor.Scalar[float32](6))
			return b.Op("Div", b.Op("Mul", x, gate), tensor.Scalar[float32](6))
		},
	} {
		b := irtest.New(14)
		y := activation(b, b.Op("Conv", b.Input("x", tensor.Float32, 1, 8, 6, 6), b.Weight(8, 8, 1, 1), b.Weight(8)))
		m, data := b.Model(b.Op("Conv", b.Op("Mul", y, tensor.Scalar[float32](3)), b.Weight(8, 8, 1, 1))), fixture.Samples(b, 8, 1, 8, 6, 6)
		r := compare(t, m, fixture.Quantize(t, m, data, plan.QDQ, rules()), data, allViews)
		for _, layer := range []string{"Conv", "Conv_1"} {
			if w := layerNamed(t, r, layer).Weight; w == nil || w.SQNR < 40 {
				t.Errorf("%s: the weights of %s give %+v, want over 40 dB", name, layer, w)
			}
		}
	}
}
