package rewrite_test

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/onnxio"
	"qtool/internal/rewrite"
	"qtool/internal/tensor"
)

type (
	pass    = func(*rewrite.Context) error
	builder = irtest.Builder
	value   = ir.Value
)

var (
	f32  = tensor.Scalar[float32]
	ints = tensor.Vector[int64]
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// build makes a model with one float input.
func build(opset int, shape []int, body func(b *builder, x *value) *value) *ir.Model {
	b := irtest.New(opset)
	return b.Model(body(b, b.Input("x", tensor.Float32, shape...)))
}

func conv(b *builder, x *value, out, in int, attrs ...any) *value {
	return b.Op("Conv", append([]any{x, b.Weight(out, in, 3, 3), b.Weight(out)}, attrs...)...)
}

func linear(b *builder, x *value, in, out int) *value {
	return b.Op("Add", b.Weight(out), b.Op("MatMul", x, b.Weight(in, out)))
}

func batchNorm(b *builder, x *value, channels int) *value {
	variance := tensor.Vector(slices.Repeat([]float32{0.7}, channels)...)
	return b.Op("BatchNormalization", x, b.Weight(channels), b.Weight(channels), b.Weight(channels), variance)
}

var padded = ir.Ints("pads", 1, 1, 1, 1)

// evaluate returns every value of a model, by name, for fixed random inputs. An unknown size is 3.
func evaluate(t *testing.T, m *ir.Model) map[string]*tensor.Tensor {
	t.Helper()
	random := rand.New(rand.NewPCG(3, 4))
	var feeds []*tensor.Tensor
	for _, v := range m.Graph.Feeds() {
		var shape []int
		for _, d := range v.Type.Shape {
			if shape = append(shape, d.Size); d.Size < 0 {
				shape[len(shape)-1] = 3
			}
		}
		data := make([]float32, tensor.Count(shape))
		for i := range data {
			data[i] = 2 * float32(random.NormFloat64())
		}
		feeds = append(feeds, tensor.Cast(tensor.Of(data, shape...), v.Type.Elem))
	}
	taps := slices.DeleteFunc(slices.Collect(m.Values()), func(v *value) bool { return v.Producer() == nil })
	seen := map[string]*tensor.Tensor{}
	plan, err := engine.Compile(m, engine.Options{Taps: taps})
	if err == nil {
		_, err = plan.NewWorker().Run(feeds, func(i int, x *tensor.Tensor) { seen[taps[i].Name] = x.Clone() })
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

// apply runs passes on m, and returns the result as saved and loaded. It checks that the outputs are unchanged,
// and that every other value still is what its name or its Origin says.
func apply(t *testing.T, m *ir.Model, passes ...pass) *ir.Model {
	t.Helper()
	c := rewrite.NewContext(m)
	original := m.Clone()
	before := evaluate(t, m)
	for _, p := range passes {
		err := p(c)
		if m.Graph.Prune(); err == nil {
			err = m.Check()
		}
		if err != nil {
			t.Fatalf("%v\n%s", err, m.Graph)
		}
	}
	m = must(onnxio.Decode(must(onnxio.Encode(m))))
	for i, v := range original.Graph.Outputs() {
		if got := m.Graph.Outputs()[i].Name; got != v.Name {
			t.Errorf("the output %q became %q", v.Name, got)
		}
	}
	after := evaluate(t, m)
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

func wantOps(t *testing.T, m *ir.Model, want string) {
	t.Helper()
	var ops []string
	for n := range m.Nodes() {
		ops = append(ops, n.Op)
	}
	if got := strings.Join(ops, " "); got != want {
		t.Errorf("got %q, want %q\n%s", got, want, m.Graph)
	}
}

// shape is a model and the operators that passes must leave of it.
type shape struct {
	name, want string
	body       func(b *builder, x *value) *value
}

func testShapes(t *testing.T, opset int, input []int, cases []shape, passes ...pass) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) { wantOps(t, apply(t, build(opset, input, c.body), passes...), c.want) })
	}
}

func keeping(op string) pass {
	return func(c *rewrite.Context) error {
		c.Keep = func(n *ir.Node) bool { return n.Op == op }
		return nil
	}
}

func upgradeTo(opset int) pass {
	return func(c *rewrite.Context) error { return rewrite.UpgradeOpset(c, opset) }
}

// toHalf turns a float32 model into a float16 one.
func toHalf(m *ir.Model) *ir.Model {
	for v := range m.Values() {
		if v.Type.Elem == tensor.Float32 {
			if v.Type.Elem = tensor.Float16; v.IsConst() {
				v.Const = tensor.Cast(v.Const, tensor.Float16)
			}
		}
	}
	return m
}

var (
	image  = []int{-1, 4, 6, 6}
	tokens = []int{-1, 5, 8}
)

func branches(b *builder, condition any, then, otherwise func(*builder) *value) *value {
	branch := func(name string, body func(*builder) *value) ir.Attr {
		return b.Subgraph(name, func(b *builder) []*value { return []*value{body(b)} })
	}
	return b.Op("If", condition, branch("then_branch", then), branch("else_branch", otherwise))
}
