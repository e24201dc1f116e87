package learn_test

import (
	"bytes"
	"math"
	"slices"
	"strings"
	"testing"

	"qtool/internal/backend"
	"qtool/internal/convert"
	"qtool/internal/convert/emit"
	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/onnxio"
	"qtool/internal/pipeline"
	"qtool/internal/plan"
	"qtool/internal/quant"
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

// samples returns the feeds from first up to end of one endless list.
func samples(m *ir.Model, first, end int) *dataset.Set {
	var shape []int
	for _, dim := range m.Graph.Feeds()[0].Type.Shape {
		shape = append(shape, dim.Size)
	}
	random, feeds := irtest.New(17), make([][]*tensor.Tensor, end)
	for i := range feeds {
		feeds[i] = []*tensor.Tensor{random.Random(1, shape...)}
	}
	return dataset.FromTensors(feeds[first:])
}

func jobFor(m *ir.Model, settings recipe.Settings) pipeline.Job {
	r := &recipe.Recipe{Default: settings, Learning: recipe.Learning{Epochs: 6}}
	r.Steps.Choose, r.Steps.Equalize = new(false), new(false)
	return pipeline.Job{Model: m, Backend: must(backend.Load(backend.Default)), Recipe: r, Data: samples(m, 10, 50)}
}

// clipping leaves much for training to mend.
var clipping = recipe.Settings{Mode: plan.Static, Observer: "percentile", Percentile: 90}

// network has a clamp to absorb, quantizers that share an encoding, a fixed one, pruned weights, and a channel that
// is all bias.
func network() *ir.Model {
	b := irtest.New(17)
	first := b.Random(0.4, 16, 8, 1, 1)
	for i := range first.Floats() {
		if i%5 == 0 {
			first.Floats()[i] = 0
		} else if i < 8 {
			first.Floats()[i] *= 1e-9
		}
	}
	bias := b.Random(0.3, 16)
	bias.Floats()[0] = 0.5
	scale, zero := b.Const(tensor.Scalar[float32](0.03)), b.Const(tensor.Scalar[uint8](128))
	x := b.Op("DequantizeLinear", b.Op("QuantizeLinear", b.Input("x", tensor.Float32, 1, 8, 8, 8), scale, zero), scale, zero)
	x = b.Op("Conv", x, b.Const(first), b.Const(bias))
	x = b.Op("Clip", x, b.Const(tensor.Scalar[float32](0)), b.Const(tensor.Scalar[float32](1)))
	x = b.Op("MaxPool", x, ir.Ints("kernel_shape", 2, 2))
	x = b.Op("Sigmoid", b.Op("Conv", x, b.Weight(8, 16, 3, 3), b.Weight(8)))
	return b.Model(b.Op("Conv", x, b.Weight(8, 8, 1, 1), b.Weight(8)))
}

func without(job pipeline.Job) pipeline.Job {
	plain := *job.Recipe
	plain.Learning = recipe.Learning{}
	job.Recipe = &plain
	return job
}

func modelBytes(t *testing.T, job pipeline.Job) []byte {
	t.Helper()
	return must(onnxio.Encode(must(job.Run(t.Context())).Model))
}

// sqnr is measured on samples that no job has seen.
func sqnr(t *testing.T, float, candidate *ir.Model) float64 {
	t.Helper()
	yardstick := must(sensitivity.NewYardstick(t.Context(), float, samples(float, 50, 90), 1))
	return -10 * math.Log10(must(yardstick.Noise(t.Context(), candidate)).Total)
}

func TestItGainsOnOtherSamples(t *testing.T) {
	for _, form := range []plan.Form{plan.QDQ, plan.QOperator, plan.FakeQuant} {
		job := jobFor(network(), clipping)
		job.Form = form
		before, after := sqnr(t, job.Model, must(without(job).Run(t.Context())).Model), sqnr(t, job.Model, must(job.Run(t.Context())).Model)
		if after < before+3 {
			t.Errorf("%s: from %.1f dB to %.1f dB", form, before, after)
		}
	}
}

// Without a bias or a range to train, and with one scale, the gain must come from the codes.
func TestRoundingIsLearned(t *testing.T) {
	b := irtest.New(17)
	// The inputs of the second product move together, so that one weight can make up for another.
	x := b.Op("MatMul", b.Input("x", tensor.Float32, 1, 16, 4), b.Weight(4, 32))
	job := jobFor(b.Model(b.Op("MatMul", x, b.Weight(32, 8))), recipe.Settings{Mode: plan.Storage, Weights: recipe.WeightChoice{Granularity: quant.PerTensor}})
	job.Recipe.Learning.Epochs = 20
	before, after := sqnr(t, job.Model, must(without(job).Run(t.Context())).Model), sqnr(t, job.Model, must(job.Run(t.Context())).Model)
	if after < before+3 {
		t.Errorf("from %.1f dB to %.1f dB", before, after)
	}
}

func TestJobsAndStagesChangeNothing(t *testing.T) {
	job := jobFor(network(), clipping.With(recipe.Settings{Rounding: plan.GPTQ}))
	job.Jobs = 1
	want := modelBytes(t, job)
	if bytes.Equal(want, modelBytes(t, without(job))) {
		t.Fatal("nothing was learned")
	}
	job.Jobs = 3
	stored := must(onnxio.Decode(must(onnxio.Encode(must(job.Prepare(t.Context())).Model))))
	if got := sqnr(t, job.Model, stored); got < 100 {
		t.Errorf("the prepared model is %.1f dB from the float one", got)
	}
	prepared := must(pipeline.Open(stored))
	staged := must(job.Convert(t.Context(), prepared, must(job.Calibrate(t.Context(), prepared))))
	if !bytes.Equal(want, must(onnxio.Encode(staged.Model))) {
		t.Error("the stages on three cores differ from one run on one")
	}
}

func encode(t *testing.T, job pipeline.Job) *emit.Encoded {
	t.Helper()
	p := must(job.Prepare(t.Context()))
	encoded, _, err := convert.Encode(t.Context(), p.Model, p.Plan, must(job.Calibrate(t.Context(), p)), convert.Options{})
	return must(encoded, err)
}

func TestThePlansConstraintsHold(t *testing.T) {
	job := jobFor(network(), clipping)
	job.Recipe.Learning.Epochs = 20
	before, after := encode(t, without(job)), encode(t, job)
	moved, fixed, shared := 0, 0, 0
	for i, q := range after.Quantizers {
		switch {
		case q.Leader == nil && q.Params != before.Quantizers[i].Params, q.Leader != nil && q.Params != q.Leader.Params:
			t.Errorf("%s has left its encoding", q)
		case q.Leader == nil:
			fixed++
		case q.Leader != q:
			shared++
		case q.Params != before.Quantizers[i].Params:
			moved++
		}
	}
	if moved == 0 || fixed == 0 || shared == 0 {
		t.Errorf("%d ranges moved, %d are fixed and %d shared; want some of each", moved, fixed, shared)
	}
	changed := 0
	for i, l := range after.Layers {
		if len(l.Weights) > 0 {
			checkLayer(t, l)
			if !bytes.Equal(l.Weights[0].Codes.Bytes, before.Layers[i].Weights[0].Codes.Bytes) {
				changed++
			}
		}
	}
	if changed == 0 {
		t.Error("no code changed")
	}
	for n := range must(job.Run(t.Context())).Model.Nodes() {
		if n.Is("Clip") {
			t.Error("the range no longer does the Clip's work")
		}
	}
}

func checkLayer(t *testing.T, l *emit.Layer) {
	t.Helper()
	w := l.Weights[0]
	if w.Rounding != plan.Learned || w.PairSum == 0 {
		t.Fatalf("%s has the rounding %q and the limit %d", l, w.Rounding, w.PairSum)
	}
	codes, layout := w.Codes.Floats(), plan.LayoutOf(w.Use)
	for i, value := range w.Use.Value().Const.Floats() {
		if code := int32(codes[i]); code < w.Scheme.Format.Min || code > w.Scheme.Format.Max || value == 0 && code != 0 {
			t.Errorf("%s: the weight %g has the code %d", l, value, code)
		}
	}
	layout.Matrix(w.Codes.Shape).EachRow(codes, func(row int, codes []float32) {
		for k := 0; k+1 < len(codes); k++ {
			if (k%2 == 0 || layout.PairsStartAnywhere()) && math.Abs(float64(codes[k]+codes[k+1])) > float64(w.PairSum) {
				t.Errorf("%s: row %d has the pair %v", l, row, codes[k:k+2])
			}
		}
	})
	for row, code := range l.Bias.Codes.Ints() {
		if max(code, -code) > 1<<30+1<<10 {
			t.Errorf("%s: the bias of row %d is %d", l, row, code)
		}
	}
}

func TestIntegerPortsAreKept(t *testing.T) {
	job := jobFor(network(), clipping)
	job.Recipe.IO = recipe.IO{Inputs: tensor.Uint8, Outputs: tensor.Uint8}
	result := must(job.Run(t.Context()))
	if len(result.Summary.Boundary) != 2 || bytes.Equal(must(onnxio.Encode(result.Model)), modelBytes(t, without(job))) {
		t.Errorf("the ports are %v, and the warnings %q", result.Summary.Boundary, result.Warnings)
	}
}

func TestWhatCannotBeTrainedIsLeftWithAWarning(t *testing.T) {
	product := func(after func(*irtest.Builder, *ir.Value) *ir.Value) *ir.Model {
		b := irtest.New(17)
		return b.Model(after(b, b.Input("x", tensor.Float32, 4, 32)))
	}
	plain := func(b *irtest.Builder, x *ir.Value) *ir.Value { return b.Op("MatMul", x, b.Weight(32, 32)) }
	storage := recipe.Settings{Mode: plan.Storage}
	few := jobFor(product(plain), storage)
	few.Data = few.Data.Spread(9)
	for want, job := range map[string]pipeline.Job{
		"at least 10 samples":  few,
		"no weights in blocks": jobFor(product(plain), must(recipe.Load("int4-weights")).Default),
		"no gradient":          jobFor(product(func(b *irtest.Builder, x *ir.Value) *ir.Value { return b.Op("ArgMax", plain(b, x)) }), storage),
		"main graph": jobFor(product(func(b *irtest.Builder, x *ir.Value) *ir.Value {
			branch := func(b *irtest.Builder) []*ir.Value { return []*ir.Value{plain(b, x)} }
			positive := b.Op("Greater", b.Op("ReduceSum", x, ir.Int("keepdims", 0)), b.Const(tensor.Scalar[float32](0)))
			return b.Op("If", positive, b.Subgraph("then_branch", branch), b.Subgraph("else_branch", branch))
		}), storage),
		"gained nothing": jobFor(product(plain), storage),
	} {
		result := must(job.Run(t.Context()))
		if !slices.ContainsFunc(result.Warnings, func(w string) bool { return strings.Contains(w, want) }) {
			t.Errorf("the warnings %q lack %q", result.Warnings, want)
		}
		if !bytes.Equal(must(onnxio.Encode(result.Model)), modelBytes(t, without(job))) {
			t.Errorf("%s: the model changed", want)
		}
	}
}

func TestTheRestIsTrainedAroundASharedWeight(t *testing.T) {
	b := irtest.New(17)
	shared := b.Weight(32, 32)
	x := b.Op("Tanh", b.Op("MatMul", b.Input("x", tensor.Float32, 4, 32), b.Weight(32, 32)))
	job := jobFor(b.Model(b.Op("MatMul", b.Op("Tanh", b.Op("MatMul", x, shared)), shared)), clipping)
	job.Recipe.Steps.Smooth = new(false)
	result := must(job.Run(t.Context()))
	if len(result.Warnings) != 1 || !strings.Contains(result.Warnings[0], "cannot train the weights of 2 layers") {
		t.Errorf("the warnings are %q", result.Warnings)
	}
	if before, after := sqnr(t, job.Model, must(without(job).Run(t.Context())).Model), sqnr(t, job.Model, result.Model); after < before+1 {
		t.Errorf("from %.1f dB to %.1f dB", before, after)
	}
}

func TestLearningNeedsData(t *testing.T) {
	job := jobFor(network(), recipe.Settings{Mode: plan.Storage})
	job.Data = nil
	if _, err := job.Run(t.Context()); err == nil || !strings.Contains(err.Error(), "needs --data") {
		t.Errorf("got %v", err)
	}
}
