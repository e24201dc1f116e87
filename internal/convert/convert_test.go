package convert_test

import (
	"cmp"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"testing"

	"qtool/internal/backend"
	"qtool/internal/convert"
	"qtool/internal/dataset"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/kernels"
	"qtool/internal/pipeline"
	"qtool/internal/plan"
	"qtool/internal/qdq"
	"qtool/internal/recipe"
	"qtool/internal/tensor"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// job plans exactly what the settings say, on samples drawn around a mean.
func job(m *ir.Model, target string, mean float32, settings recipe.Settings, rules ...recipe.Rule) pipeline.Job {
	var shape []int
	for _, dim := range m.Graph.Feeds()[0].Type.Shape {
		shape = append(shape, dim.Size)
	}
	random, feeds := irtest.New(17), make([][]*tensor.Tensor, 16)
	for i := range feeds {
		x := random.Random(0.2, shape...)
		kernels.Affine(x.Floats(), x.Floats(), 1, mean)
		feeds[i] = []*tensor.Tensor{x}
	}
	settings.Mode = cmp.Or(settings.Mode, plan.Static)
	wanted := &recipe.Recipe{Default: settings, Rules: rules, Steps: recipe.Steps{Equalize: new(false), Smooth: new(false)}}
	return pipeline.Job{Model: m, Backend: must(backend.Load(target)), Recipe: wanted, Data: dataset.FromTensors(feeds)}
}

// columnBias returns the root mean square, over the last axis, of the mean error of the job's result.
func columnBias(t *testing.T, j pipeline.Job) float64 {
	float := must(engine.Compile(j.Model, engine.Options{})).NewWorker()
	quantized := must(engine.Compile(must(j.Run(t.Context())).Model, engine.Options{})).NewWorker()
	means := map[int]float64{}
	for i := range j.Data.Len() {
		feed := must(j.Data.Read(i))
		want, got := must(float.Run(feed, nil))[0], must(quantized.Run(feed, nil))[0]
		columns := want.Shape[want.Rank()-1]
		for k, value := range want.Floats() {
			means[k%columns] += float64(got.Floats()[k]-value) / float64(j.Data.Len()*want.Len()/columns)
		}
	}
	var squares float64
	for _, mean := range means {
		squares += mean * mean / float64(len(means))
	}
	return math.Sqrt(squares)
}

func TestBiasCorrectionCancelsTheMeanError(t *testing.T) {
	b := irtest.New(17)
	m := b.Model(b.Op("Gemm", b.Input("x", tensor.Float32, 32, 64), b.Weight(64, 16), b.Weight(16)))
	for _, mode := range []plan.Mode{plan.Static, plan.Storage} {
		bias := func(correct bool) float64 {
			return columnBias(t, job(m, "onnxruntime", 3, recipe.Settings{BiasCorrection: &correct}, recipe.Rule{Op: "Gemm", Settings: recipe.Settings{Mode: mode}}))
		}
		if with, without := bias(true), bias(false); with > without/10 {
			t.Errorf("%s: the mean error is %g with correction and %g without", mode, with, without)
		}
	}
}

// largestPair returns the largest sum of two neighbouring codes that the one MatMul of m adds.
func largestPair(m *ir.Model) (largest int) {
	for n := range m.Nodes() {
		if !n.Is("MatMul") {
			continue
		}
		weight := qdq.Stored(n.Input(1))
		codes, columns := tensor.Data[int8](weight), weight.Shape[1]
		for i := range codes {
			if i/columns%2 == 0 {
				sum := int(codes[i]) + int(codes[i+columns])
				largest = max(largest, sum, -sum)
			}
		}
	}
	return largest
}

func TestNoPairOfWeightsSaturatesWithoutVNNI(t *testing.T) {
	b := irtest.New(17)
	m := b.Model(b.Op("MatMul", b.Input("x", tensor.Float32, 4, 64), b.Weight(64, 32)))
	pairUnder := func(target string) int {
		return largestPair(must(job(m, target, 0, recipe.Settings{}).Run(t.Context())).Model)
	}
	if limited, free := pairUnder("onnxruntime"), pairUnder("onnxruntime-vnni"); limited > 128 || free <= 128 {
		t.Errorf("the largest pair is %d with the limit of 128, and %d without", limited, free)
	}
}

func TestABiasTooLargeForInt32WidensItsChannel(t *testing.T) {
	b := irtest.New(17)
	m := b.Model(b.Op("Gemm", b.Input("x", tensor.Float32, 4, 8), b.Random(1e-8, 8, 2), tensor.Vector[float32](5, -5)))
	if bias := columnBias(t, job(m, "onnxruntime", 0, recipe.Settings{})); bias > 1e-3 {
		t.Errorf("the output is off by %g", bias)
	}
}

func TestAPatternWithTwoWeightsQuantizesBoth(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lstm.yaml")
	patterns := "extends: onnxruntime\npatterns: [{name: lstm, match: [LSTM], operands: [activation, weight, weight, bias], types: [u8s8], output: none}]"
	if err := os.WriteFile(path, []byte(patterns), 0o600); err != nil {
		t.Fatal(err)
	}
	b := irtest.New(17)
	x := b.Input("x", tensor.Float32, 5, 1, 6)
	m := b.Model(b.Op("LSTM", x, b.Weight(1, 16, 6), b.Weight(1, 16, 4), b.Weight(1, 32), ir.Int("hidden_size", 4)))
	j := job(m, path, 0, recipe.Settings{})
	lstm := must(j.Run(t.Context())).Model.NodesByName()["LSTM"]
	for _, input := range []int{1, 2} {
		dq := qdq.Dequantizer(lstm.Input(input))
		if dq == nil || dq.Input(0).Const.Type != tensor.Int8 || dq.Input(1).Const.Len() != 16 || dq.Int("axis", 0) != 1 {
			t.Errorf("input %d is not int8 with a scale for each unit", input)
		}
	}
	if bias := columnBias(t, j); bias > 0.01 {
		t.Errorf("the output is off by %g", bias)
	}
}

func TestEncodeLeavesTheModelAndThePlanAlone(t *testing.T) {
	b := irtest.New(17)
	j := job(b.Model(b.Op("Relu", b.Op("Conv", b.Input("x", tensor.Float32, 1, 4, 6, 6), b.Weight(4, 4, 3, 3)))), "onnxruntime", 0, recipe.Settings{})
	p := must(j.Prepare(t.Context()))
	describe := func() string { return irtest.Describe(p.Model) + string(must(json.Marshal(p.Plan))) }
	before := describe()
	encoded, _, err := convert.Encode(t.Context(), p.Model, p.Plan, must(j.Calibrate(t.Context(), p)), convert.Options{})
	if err != nil || describe() != before || len(encoded.Quantizers) != 2 || encoded.Layers[0].Weights[0].Codes == nil {
		t.Errorf("got %+v and %v", encoded, err)
	}
}

func TestAddingOneNumberRoundsNothing(t *testing.T) {
	// remainder returns by how many steps the sum misses a code, at worst.
	remainder := func(op string, offset float32, observer string) (worst float64) {
		b := irtest.New(17)
		conv := func(x *ir.Value) *ir.Value { return b.Op("Conv", x, b.Weight(4, 4, 3, 3), ir.Ints("pads", 1, 1, 1, 1)) }
		m := b.Model(conv(b.Op(op, b.Op("Relu", conv(b.Input("x", tensor.Float32, 1, 4, 8, 8))), tensor.Scalar(offset))))
		j := job(m, "onnxruntime", 0, recipe.Settings{})
		j.Observer, j.Recipe.Steps.FoldAffine = observer, new(false)
		sum := must(j.Run(t.Context())).Model.NodesByName()[op]
		in, out := qdq.Read(qdq.Dequantizer(sum.Input(0))).Params[0], qdq.Read(qdq.SoleQuantizer(sum.Output(0))).Params[0]
		for code := range 256 {
			worst = max(worst, math.Abs(math.Remainder((float64(code)*float64(in.Scale)+float64(offset))/float64(out.Scale), 1)))
		}
		return worst
	}
	for _, op := range []string{"Add", "Sub"} {
		for _, offset := range []float32{0.031, -0.047, 0.11} {
			if aligned, named := remainder(op, offset, ""), remainder(op, offset, "mse"); aligned > 1e-3 || named < 0.01 {
				t.Errorf("%s of %g misses by %g steps, and by %g with an observer named", op, offset, aligned, named)
			}
		}
	}
}

func TestARuleReachesAResultThatOnlyTheNextLayerNeedsQuantized(t *testing.T) {
	b := irtest.New(17)
	m := b.Model(b.Op("MatMul", b.Op("MatMul", b.Input("x", tensor.Float32, 8, 32), b.Weight(32, 32)), b.Weight(32, 32)))
	between := func(rules ...recipe.Rule) float32 {
		result := must(job(m, "onnxruntime", 0, recipe.Settings{Observer: "percentile", Percentile: 80}, rules...).Run(t.Context())).Model
		return qdq.Read(result.NodesByName()["MatMul_1"].Input(0).Producer()).Params[0].Scale
	}
	if narrow, wide := between(), between(recipe.Rule{Name: "MatMul", Settings: recipe.Settings{Observer: "minmax"}}); wide < 2*narrow {
		t.Errorf("the scale is %g with the rule, and %g without", wide, narrow)
	}
}
