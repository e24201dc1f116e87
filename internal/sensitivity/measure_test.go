package sensitivity

import (
	"math"
	"slices"
	"testing"

	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/tensor"
)

func rounding(step float64) func(dst []float32, x *tensor.Tensor) {
	return func(dst []float32, x *tensor.Tensor) {
		for i, v := range x.Floats() {
			dst[i] = float32(math.Round(float64(v)/step)*step) - v
		}
	}
}

func scaling(factor float32) func(dst []float32, x *tensor.Tensor) {
	return func(dst []float32, x *tensor.Tensor) {
		for i, v := range x.Floats() {
			dst[i] = factor * v
		}
	}
}

func randomSamples(count int, shape ...int) *dataset.Set {
	b := irtest.New(17)
	samples := make([][]*tensor.Tensor, count)
	for i := range samples {
		samples[i] = []*tensor.Tensor{b.Random(1, shape...)}
	}
	return dataset.FromTensors(samples)
}

func measure(t *testing.T, m *ir.Model, data *dataset.Set, opts Options, sources ...Source) []float64 {
	t.Helper()
	noise, err := Measure(t.Context(), m, data, sources, opts)
	if err != nil {
		t.Fatal(err)
	}
	return noise
}

func expectNear(t *testing.T, got []float64, tolerance float64, want ...float64) {
	t.Helper()
	if !slices.EqualFunc(got, want, func(g, w float64) bool { return math.Abs(g-w) <= tolerance*w+1e-12 }) {
		t.Errorf("got %.4g, want %.4g", got, want)
	}
}

func noiseOf(t *testing.T, m, candidate *ir.Model, data *dataset.Set) Noise {
	t.Helper()
	y, err := NewYardstick(t.Context(), m, data, 2)
	if err != nil {
		t.Fatal(err)
	}
	noise, err := y.Noise(t.Context(), candidate)
	if err != nil {
		t.Fatal(err)
	}
	return noise
}

// withError returns a copy of m in which a term's constant has its error.
func withError(m *ir.Model, term Term) *ir.Model {
	changed := term.Value.Const.Clone()
	term.Error(changed.Floats(), term.Value.Const)
	for i, v := range term.Value.Const.Floats() {
		changed.Floats()[i] += v
	}
	clone := m.Clone()
	clone.ValuesByName()[term.Value.Name].Const = changed
	return clone
}

func TestPredictionAgreesWithTheYardstick(t *testing.T) {
	b := irtest.New(17)
	table, first, second := b.Weight(6, 8), b.Weight(8, 8), b.Weight(8, 5)
	x := b.Op("Add", b.Input("x", tensor.Float32, 3, 8), b.Op("Gather", table, tensor.Vector[int64](4, -1, 4)))
	hidden := b.Op("Tanh", b.Op("MatMul", x, first))
	m := b.Model(b.Op("Softmax", b.Op("MatMul", hidden, second)), b.Op("Mul", hidden, tensor.Scalar[float32](1000)))
	data := randomSamples(8, 3, 8)
	var sources []Source
	var want []float64
	for _, term := range []Term{{Value: first, Error: rounding(0.01)}, {Value: first, Error: rounding(0.003)}, {Value: second, Error: rounding(0.01)}, {Value: table, Error: rounding(0.01)}} {
		sources, want = append(sources, Source{term}), append(want, noiseOf(t, m, withError(m, term), data).Total)
	}
	got := measure(t, m, data, Options{Draws: 200, Jobs: 1}, sources...)
	expectNear(t, got, 0.15, want...)
	if again := measure(t, m, data, Options{Draws: 200, Jobs: 3}, sources...); !slices.Equal(again, got) {
		t.Errorf("three jobs give %v, and one %v", again, got)
	}
}

func TestAWaveformsNoiseIsThatOfItsSpectrum(t *testing.T) {
	b := irtest.New(17)
	filter := b.Weight(1, 1, 9)
	m, data := b.Model(b.Op("Conv", b.Input("x", tensor.Float32, 1, 1, 2000), filter)), randomSamples(2, 1, 1, 2000)
	if inverted := noiseOf(t, m, withError(m, Term{Value: filter, Error: scaling(-2)}), data); inverted.Total > 1e-12 {
		t.Errorf("a change of sign, which is not heard, has a noise of %g", inverted.Total)
	}
	term := Term{Value: filter, Error: rounding(0.01)}
	expectNear(t, measure(t, m, data, Options{Draws: 200}, Source{term}), 0.2, noiseOf(t, m, withError(m, term), data).Total)
}

func TestTermsOfOneSourceCanCancel(t *testing.T) {
	b := irtest.New(17)
	x := b.Input("x", tensor.Float32, 1)
	left, right := b.Op("Neg", x), b.Op("Neg", x)
	m := b.Model(b.Op("Add", left, right))
	got := measure(t, m, randomSamples(3, 1), Options{},
		Source{{Value: x, Error: scaling(0.1)}}, Source{{Value: x, Reader: left.Producer(), Error: scaling(0.1)}}, Source{{Value: left, Error: scaling(0.1)}, {Value: right, Error: scaling(-0.1)}}, nil)
	expectNear(t, got, 1e-5, 0.01, 0.0025, 0, 0)
}

func TestAKeptErrorIsTheWholeOneInParts(t *testing.T) {
	const rows = 2*compactBlock + 5
	b := irtest.New(17)
	weight := b.Weight(rows, 3)
	m, data := b.Model(b.Op("MatMul", b.Input("x", tensor.Float32, rows), weight)), randomSamples(4, rows)
	term, calls := Term{Value: weight, Error: rounding(0.01)}, 0
	kept := KeptTerm(Point{Value: weight}, func(dst []float32, first, end int) {
		calls++
		term.Error(dst, weight.Const.Rows(first, end))
	}, new([]float32))
	expectNear(t, measure(t, m, data, Options{}, Source{kept}), 1e-6, measure(t, m, data, Options{}, Source{term})...)
	expectNear(t, []float64{noiseOf(t, m, withError(m, kept), data).Total}, 0.02, noiseOf(t, m, withError(m, term), data).Total)
	if calls != 3 {
		t.Errorf("the error was computed in %d parts", calls)
	}
}

func TestMasksAndOffsetsAreNoNoise(t *testing.T) {
	b := irtest.New(17)
	x := b.Input("x", tensor.Float32, 3)
	masked := b.Op("Add", x, tensor.Vector(0, float32(math.Inf(-1)), 0))
	offset := func(dst []float32, _ *tensor.Tensor) { copy(dst, []float32{1, 1, 1}) }
	got := measure(t, b.Model(b.Op("Softmax", masked)), randomSamples(4, 3), Options{Draws: 200}, Source{{Value: masked, Error: scaling(0.1)}}, Source{{Value: x, Error: offset}})
	expectNear(t, got, 0.15, 0.01, 0)
}

func TestPerturbationWhereThereIsNoGradient(t *testing.T) {
	b := irtest.New(17)
	x := b.Input("x", tensor.Float32, 1)
	var inner *ir.Value
	body := b.Subgraph("body", func(b *irtest.Builder) []*ir.Value {
		b.Input("trip", tensor.Int64)
		going := b.Input("going", tensor.Bool)
		inner = b.Op("Mul", x, x)
		return []*ir.Value{going, inner}
	})
	chosen := b.Op("Loop", tensor.Scalar[int64](1), tensor.Scalar(true), body)
	m, data := b.Model(b.Op("Neg", chosen)), randomSamples(6, 1)
	got := measure(t, m, data, Options{}, Source{{Value: x, Error: scaling(1)}}, Source{{Value: inner, Error: scaling(0.1)}}, Source{{Value: chosen, Error: scaling(0.2)}})
	expectNear(t, got, 1e-4, 9, 0.01, 0.04)

	// Too many sources for a rerun each share them, and a large error is still told from a small one.
	var many []Source
	for i := range 2 * maxReruns {
		many = append(many, Source{{Value: inner, Error: scaling([]float32{0.1, 0.001}[i%2])}})
	}
	expectNear(t, measure(t, m, data, Options{}, many...)[:2], 0.03, 1e-2, 1e-6)
}

// A decoder that is merged from two: each branch looks tokens up and gives logits, and one computes a cache.
func TestSourcesInBranchesHaveGradients(t *testing.T) {
	b := irtest.New(17)
	ids, table := b.Input("ids", tensor.Int64, 1, 1), b.Const(b.Random(1, 3, 4))
	var rows, logits []*ir.Value
	branch := func(name string, cache func(*irtest.Builder) *ir.Value) ir.Attr {
		return b.Subgraph(name, func(b *irtest.Builder) []*ir.Value {
			rows = append(rows, b.Op("Gather", table, ids))
			logits = append(logits, b.Op("MatMul", rows[len(rows)-1], b.Weight(4, 8)))
			return []*ir.Value{logits[len(logits)-1], cache(b)}
		})
	}
	computed := func(b *irtest.Builder) *ir.Value { return b.Op("Reshape", rows[0], tensor.Vector[int64](1, 1, 1, 4)) }
	placeholder := func(b *irtest.Builder) *ir.Value { return b.Const(tensor.New(tensor.Float32, 0, 1, 1, 4)) }
	m := b.Model(b.Node("If", 2, b.Input("first", tensor.Bool), branch("then_branch", computed), branch("else_branch", placeholder)).Outputs()...)
	if judged := Judged(m); len(judged) != 1 || !judged[0].Centred {
		t.Fatalf("judged %v, want the centred logits alone", judged)
	}
	data := dataset.FromTensors([][]*tensor.Tensor{{tensor.Of([]int64{2}, 1, 1), tensor.Scalar(true)}})
	probe, err := NewProbe(t.Context(), m, data, []Point{{Value: rows[0]}}, nil, Options{})
	if err != nil || probe.Blocked(0) {
		t.Fatalf("no gradient in a branch: %v", err)
	}
	got := measure(t, m, data, Options{Draws: 1000},
		Source{{Value: logits[0], Error: scaling(0.1)}}, Source{{Value: table, Reader: rows[0].Producer(), Error: scaling(0.2)}}, Source{{Value: logits[1], Error: scaling(0.1)}})
	expectNear(t, got, 0.15, 0.01, 0.04, 0)
}

func TestIntegerOutputsCountWrongElements(t *testing.T) {
	b := irtest.New(17)
	x := b.Input("x", tensor.Float32, 2, 3)
	labels := b.Op("ArgMax", x, ir.Int("axis", 1))
	labels.Type.Elem = tensor.Int64
	raiseLast := func(dst []float32, _ *tensor.Tensor) { copy(dst, []float32{0, 0, 5, 0, 0, 0}) }
	data := dataset.FromTensors([][]*tensor.Tensor{{tensor.Of([]float32{3, 2, 1, 3, 2, 1}, 2, 3)}})
	expectNear(t, measure(t, b.Model(labels), data, Options{}, Source{{Value: x, Error: raiseLast}}, Source{{Value: x, Error: scaling(0.1)}}), 1e-6, 0.5, 0)
}
