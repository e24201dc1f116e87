package choose_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"qtool/internal/backend"
	"qtool/internal/choose"
	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/onnxio"
	"qtool/internal/pipeline"
	"qtool/internal/plan"
	"qtool/internal/recipe"
	"qtool/internal/sensitivity"
	"qtool/internal/tensor"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func jobFor(t *testing.T, m *ir.Model) pipeline.Job {
	t.Setenv(backend.ProcessorVariable, string(backend.DotProduct))
	var shape []int
	for _, dim := range m.Graph.Feeds()[0].Type.Shape {
		shape = append(shape, dim.Size)
	}
	random, feeds := irtest.New(17), make([][]*tensor.Tensor, 18)
	for i := range feeds {
		feeds[i] = []*tensor.Tensor{random.Random(1, shape...)}
	}
	unbalanced := &recipe.Recipe{Steps: recipe.Steps{Equalize: new(false), Smooth: new(false)}}
	return pipeline.Job{Model: m, Backend: must(backend.Load(backend.Default)), Recipe: unbalanced, Data: dataset.FromTensors(feeds)}
}

// withOutlier is five convolutions. The second writes one channel that dwarfs the rest and that the third does not read,
// so the tensor's own SQNR is fine, and all that matters in it is lost.
func withOutlier(size float32) *ir.Model {
	const channels = 64
	b := irtest.New(17)
	v := b.Input("x", tensor.Float32, 1, channels, 8, 8)
	for i := range 5 {
		weight, bias := b.Random(0.06, channels, channels, 3, 3), b.Random(0.1, channels)
		if i == 1 {
			bias.Floats()[0] = size
		}
		for row := 0; i == 2 && row < channels; row++ {
			clear(weight.Floats()[row*channels*9:][:9])
		}
		v = b.Op("Relu", b.Op("Conv", v, weight, bias, ir.Ints("pads", 1, 1, 1, 1)))
	}
	return b.Model(v)
}

// outcome returns the modes of the layers with weights, and the SQNR on the job's data.
func outcome(t *testing.T, job pipeline.Job) (modes string, sqnr float64) {
	result := must(job.Run(t.Context()))
	var all []string
	for _, l := range result.Summary.Layers {
		if l.Op == "Conv" || l.Op == "MatMul" {
			all = append(all, string(l.Mode))
		}
	}
	yardstick := must(sensitivity.NewYardstick(t.Context(), job.Model, job.Data, 0))
	return strings.Join(all, " "), choose.Decibels(must(yardstick.Noise(t.Context(), result.Model)).Total)
}

const allStatic = "static static static static static"

func TestOnlyTheLayersAroundTheHarmfulQuantizerAreLifted(t *testing.T) {
	job := jobFor(t, withOutlier(1000))
	if modes, sqnr := outcome(t, job); modes != "static storage storage static static" || sqnr < 25 {
		t.Errorf("the default gives %s, at %.1f dB", modes, sqnr)
	}
	account := must(job.Prepare(t.Context())).Plan.Choice
	if worst := account.Lifts[0]; worst.Name != "Conv_1" || worst.OutputShare < 0.9 || worst.ForSpeed || account.Samples != 6 || account.SQNR < 25 {
		t.Errorf("the account is %+v", account)
	}
}

func TestAnEasyModelIsLeftAlone(t *testing.T) {
	if modes, _ := outcome(t, jobFor(t, withOutlier(0))); modes != allStatic {
		t.Errorf("got %s", modes)
	}
}

func TestTheUsersWordWins(t *testing.T) {
	for name, change := range map[string]func(*recipe.Recipe){
		"switched off":   func(r *recipe.Recipe) { r.Steps.Choose = new(false) },
		"a default mode": func(r *recipe.Recipe) { r.Default.Mode = plan.Static },
		"a rule's mode": func(r *recipe.Recipe) {
			r.Rules = []recipe.Rule{{Name: "Conv_1", Settings: recipe.Settings{Mode: plan.Static}}}
		},
		"a rule's range": func(r *recipe.Recipe) {
			r.Rules = []recipe.Rule{{Op: "Conv", Settings: recipe.Settings{Observer: "minmax"}}}
		},
	} {
		job := jobFor(t, withOutlier(1000))
		change(job.Recipe)
		if modes, sqnr := outcome(t, job); modes != allStatic || sqnr > 10 {
			t.Errorf("%s gives %s, at %.1f dB", name, modes, sqnr)
		}
	}
}

func TestAnAimIsReachedAtAnyPriceShortOfFloat(t *testing.T) {
	job := jobFor(t, withOutlier(0))
	_, usual := outcome(t, job)
	job.Recipe.AimSQNR = new(usual + 6)
	if modes, sqnr := outcome(t, job); sqnr < usual+5.5 || !strings.Contains(modes, "stor") {
		t.Errorf("aiming 6 dB above %.1f gives %s, at %.1f dB", usual, modes, sqnr)
	}
}

func TestATargetWithWideKernelsGetsThose(t *testing.T) {
	job := jobFor(t, withOutlier(1000))
	job.Backend = must(backend.Load("qnn"))
	job.Recipe.Default.Activations.Bits, job.Recipe.AimSQNR = 8, new(20.0)
	lifts := must(job.Lifts(t.Context()))
	if _, sqnr := outcome(t, job); len(lifts) != 2 || lifts[0].To != "16 bits" || lifts[1].To != "16 bits" || sqnr < 20 {
		t.Errorf("lifted %+v, for %.1f dB", lifts, sqnr)
	}
}

func TestWhatGainsNothingIsNotQuantizedAndKeepsItsFloatForm(t *testing.T) {
	b := irtest.New(17)
	v := b.Input("x", tensor.Float32, 1, 3, 48, 48)
	for range 3 {
		v = b.Op("HardSwish", b.Op("Conv", v, b.Weight(3, 3, 3, 3), b.Weight(3), ir.Ints("pads", 1, 1, 1, 1)))
	}
	job := jobFor(t, b.Model(v))
	job.Backend.Costs.Use = "plain"
	for n := range must(job.Run(t.Context())).Model.Nodes() {
		if n.Is("QuantizeLinear", "Clip", "Add") {
			t.Errorf("the result has %s", n)
		}
	}
}

func TestJobsChangeNothing(t *testing.T) {
	job := jobFor(t, withOutlier(100))
	bytesOn := func(jobs int) []byte {
		job.Jobs = jobs
		return must(onnxio.Encode(must(job.Prepare(t.Context())).Model))
	}
	if !bytes.Equal(bytesOn(1), bytesOn(3)) {
		t.Error("the prepared models differ")
	}
}

func TestATailThatTheOutputsIgnoreIsClipped(t *testing.T) {
	// The first product's lower tail is long, and the Max throws it away.
	b := irtest.New(17)
	x := b.Input("x", tensor.Float32, 1, 16, 16, 16)
	rare := b.Op("Mul", b.Op("Relu", b.Op("Sub", x, tensor.Scalar[float32](3))), tensor.Scalar[float32](-100))
	diagonal := tensor.Of(slices.Repeat([]float32{1}, 16), 16, 1, 1, 1)
	spiked := b.Op("Conv", b.Op("Sum", x, rare), diagonal, ir.Int("group", 16))
	job := jobFor(t, b.Model(b.Op("Max", spiked, tensor.Scalar[float32](0))))
	job.Recipe.Steps.Choose = new(false)
	_, weighed := outcome(t, job)
	job.Recipe.Steps.WeighClipping = new(false)
	if _, plain := outcome(t, job); weighed < plain+1 {
		t.Errorf("%.1f dB with the step, and %.1f without", weighed, plain)
	}
}

func TestAnOutputWhoseLengthChangesIsNoRuin(t *testing.T) {
	b := irtest.New(17)
	scores := b.Op("Reshape", b.Op("MatMul", b.Input("x", tensor.Float32, 64, 64), b.Weight(64, 64)), tensor.Vector[int64](-1))
	job := jobFor(t, b.Model(b.Op("Compress", scores, b.Op("Greater", scores, tensor.Scalar[float32](1)))))
	if p := must(job.Prepare(t.Context())).Plan; p.Layers[0].Mode != plan.Static || p.Choice.Samples != 0 {
		t.Errorf("the product is %s, after %+v", p.Layers[0].Mode, p.Choice)
	}
}

func TestNoLayerGoesToFloatUnpriced(t *testing.T) {
	b := irtest.New(17)
	v := b.Op("HardSwish", b.Op("Conv", b.Input("x", tensor.Float32, 1, 16, 96, 96), b.Weight(32, 16, 1, 1)))
	v = b.Op("HardSwish", b.Op("Conv", v, b.Weight(32, 1, 5, 5), ir.Int("group", 32), ir.Ints("pads", 2, 2, 2, 2)))
	job := jobFor(t, b.Model(b.Op("Conv", v, b.Weight(32, 32, 1, 1))))
	job.Backend.Costs.Use, job.Data = "plain", job.Data.Spread(2)
	options := must(job.Options(t.Context(), 1))
	for _, p := range options.Points {
		lifted := job
		lifted.Recipe = choose.Apply(job.Recipe, options.Lifts(p.Choice))
		for _, l := range must(lifted.Run(t.Context())).Summary.Layers {
			if l.Mode == plan.Float && !l.Excluded {
				t.Fatalf("under %v, %s is float because %s", p.Choice, l.Name, l.Reason)
			}
		}
	}
}
