// Package rewritetest checks that passes keep a model's float result.
package rewritetest

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"qtool/internal/collect"
	"qtool/internal/dataset"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/observe"
	"qtool/internal/onnxio"
	"qtool/internal/rewrite"
	"qtool/internal/tensor"
)

// Pass is one change to a model.
type Pass = func(*rewrite.Context) error

// Build makes a model with one float input.
func Build(opset int, shape []int, body func(b *irtest.Builder, x *ir.Value) *ir.Value) *ir.Model {
	b := irtest.New(opset)
	return b.Model(body(b, b.Input("x", tensor.Float32, shape...)))
}

// feed returns fixed random inputs. An unknown size is 3.
func feed(m *ir.Model) []*tensor.Tensor {
	random := rand.New(rand.NewPCG(3, 4))
	var feeds []*tensor.Tensor
	for _, v := range m.Graph.Feeds() {
		var shape []int
		for _, d := range v.Type.Shape {
			if d.Size < 0 {
				d.Size = 3
			}
			shape = append(shape, d.Size)
		}
		data := make([]float32, tensor.Count(shape))
		for i := range data {
			data[i] = 2 * float32(random.NormFloat64())
		}
		feeds = append(feeds, tensor.Cast(tensor.Of(data, shape...), v.Type.Elem))
	}
	return feeds
}

// Observe returns the statistics of the targets, for the inputs that Evaluate uses.
func Observe(t *testing.T, m *ir.Model, targets ...observe.Target) *observe.Stats {
	t.Helper()
	stats, err := collect.Statistics(t.Context(), m, targets, dataset.FromTensors([][]*tensor.Tensor{feed(m)}), collect.Options{Jobs: 1})
	if err != nil {
		t.Fatal(err)
	}
	return stats
}

// Extremes returns the least and greatest value of each of v's channels.
func Extremes(t *testing.T, m *ir.Model, v *ir.Value, axis int) (lo, hi []float32) {
	t.Helper()
	return Observe(t, m, observe.Target{Name: v.Name, ChannelAxis: &axis}).Tensor(v.Name).ChannelExtremes()
}

// Spread returns how many times the loudest channel of a node's input exceeds the median one.
func Spread(t *testing.T, m *ir.Model, node string, axis int) float32 {
	t.Helper()
	lo, hi := Extremes(t, m, m.NodesByName()[node].Input(0), axis)
	magnitudes := make([]float32, len(hi))
	for i := range hi {
		magnitudes[i] = max(hi[i], -lo[i])
	}
	slices.Sort(magnitudes)
	return magnitudes[len(hi)-1] / magnitudes[len(hi)/2]
}

func reloaded(t *testing.T, m *ir.Model) *ir.Model {
	t.Helper()
	file, err := onnxio.Encode(m)
	if err == nil {
		m, err = onnxio.Decode(file)
	}
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// Evaluate returns every value of a model, by name, for fixed random inputs.
func Evaluate(t *testing.T, m *ir.Model) map[string]*tensor.Tensor {
	t.Helper()
	taps := slices.DeleteFunc(slices.Collect(m.Values()), func(v *ir.Value) bool { return v.Producer() == nil })
	seen := map[string]*tensor.Tensor{}
	plan, err := engine.Compile(m, engine.Options{Taps: taps})
	if err == nil {
		_, err = plan.NewWorker().Run(feed(m), func(i int, x *tensor.Tensor) { seen[taps[i].Name] = x.Clone() })
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, m.Graph)
	}
	return seen
}

// channelOf returns the index, along an axis counted from the end, of element i.
func channelOf(x *tensor.Tensor, axis, i int) int {
	_, size, inner := x.Around(x.Rank() + axis)
	return i / inner % size
}

func sqnr(want, got []float32) float64 {
	signal, noise := 1e-30, 1e-40
	for i, w := range want {
		signal, noise = signal+math.Pow(float64(w), 2), noise+math.Pow(float64(w-got[i]), 2)
	}
	return 10 * math.Log10(signal/noise)
}

// Apply runs passes on m, and returns the result as saved and loaded. It checks that the outputs are unchanged,
// and that every other value still is what its name or its Origin says.
func Apply(t *testing.T, m *ir.Model, passes ...Pass) *ir.Model {
	t.Helper()
	c := rewrite.NewContext(m)
	original := m.Clone()
	before := Evaluate(t, m)
	for _, p := range passes {
		err := p(c)
		m.Graph.Prune()
		if err := cmp.Or(err, m.Check()); err != nil {
			t.Fatalf("%v\n%s", err, m.Graph)
		}
	}
	m = reloaded(t, m)
	for i, v := range original.Graph.Outputs() {
		if got := m.Graph.Outputs()[i].Name; got != v.Name {
			t.Errorf("the output %q became %q", v.Name, got)
		}
	}
	after := Evaluate(t, m)
	for v := range m.Values() {
		origin := cmp.Or(v.Origin, &ir.Origin{Name: v.Name})
		if want, got := before[origin.Name], after[v.Name]; want != nil && got != nil && !agrees(want, got, origin) {
			t.Fatalf("%s no longer holds %s\nbefore:\n%s\nafter:\n%s", v.Name, origin.Name, original.Graph, m.Graph)
		}
	}
	return m
}

func agrees(want, got *tensor.Tensor, origin *ir.Origin) bool {
	if want.Type != got.Type || !slices.Equal(want.Shape, got.Shape) {
		return false
	}
	pick := func(list []float32, i int, none float32) float32 {
		switch len(list) {
		case 0:
			return none
		case 1:
			return list[0]
		}
		return list[channelOf(want, origin.Axis, i)]
	}
	expected, least := slices.Clone(want.Floats()), 80.0
	for i := range expected {
		expected[i] = expected[i]*pick(origin.Scale, i, 1) + pick(origin.Shift, i, 0)
	}
	if want.Type == tensor.Float16 {
		least = 45
	}
	return sqnr(expected, got.Floats()) >= least
}

// WantOps checks the operators of m, in order.
func WantOps(t *testing.T, m *ir.Model, want string) {
	t.Helper()
	var ops []string
	for n := range m.Nodes() {
		ops = append(ops, n.Op)
	}
	if got := strings.Join(ops, " "); got != want {
		t.Errorf("got %q, want %q\n%s", got, want, m.Graph)
	}
}
