package engine

import (
	"bytes"
	"slices"
	"strings"
	"sync"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/memory"
	"qtool/internal/tensor"
)

func TestWritingInPlaceSparesWhatIsStillNeeded(t *testing.T) {
	b := irtest.New(17)
	x := b.Input("x", tensor.Float32, 2)
	negated := b.Op("Neg", x)
	view := b.Op("Reshape", negated, ints(1, 2))
	// Relu is the last to read negated, whose storage the view shares.
	positive := b.Op("Relu", negated)
	m := b.Model(b.Op("Mul", positive, positive), view, b.Op("Abs", b.Op("Identity", x)), x)

	feed := floats(1, -2)
	expect(t, results(t, compile(t, m, Options{}), feed), floats(0, 4), floats(-1, 2).Reshaped(1, 2), floats(1, 2), floats(1, -2))
}

func TestFootprintFollowsTheFeedAndLifetimes(t *testing.T) {
	const row = 4 * 8
	b := irtest.New(17)
	x := b.Input("x", tensor.Float32, -1, 8)
	y := x
	for range 5 {
		y = b.Op("Relu", b.Op("MatMul", y, b.Weight(8, 8)))
	}
	feed := tensors(b.Random(1, 10, 8))
	want := memory.Footprint{Weights: 5 * 8 * row, Feed: 10 * row, Peak: 2 * 10 * row, Total: 5 * 10 * row}
	if got := Footprint(b.Model(y), feed); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if !Footprint(b.Model(b.Op("NonZero", y)), feed).Partial {
		t.Error("a size that depends on the data counts as known")
	}
}

func TestBuffersAreReusedByLifetime(t *testing.T) {
	const side = 64
	b := irtest.New(17)
	y := b.Input("x", tensor.Float32, side, side)
	for range 50 {
		y = b.Op("Relu", b.Op("Transpose", y))
	}
	w := compile(t, b.Model(y), Options{}).NewWorker()
	if _, err := w.Run([]*tensor.Tensor{b.Random(1, side, side)}, nil); err != nil || w.pool.total != 2*side*side*4 {
		t.Errorf("the worker holds %d bytes, want two tensors; error: %v", w.pool.total, err)
	}
}

func TestShapesMayChangeBetweenRuns(t *testing.T) {
	b := irtest.New(17)
	x := b.Input("x", tensor.Undefined)
	x.Type = ir.Type{}
	w := compile(t, b.Model(b.Op("ReduceSum", b.Op("Add", x, x), ir.Int("keepdims", 0))), Options{}).NewWorker()
	for _, n := range []int{3, 1000, 0, 20} {
		got, err := w.Run([]*tensor.Tensor{ints(slices.Repeat([]int64{1}, n)...)}, nil)
		if err != nil {
			t.Fatal(err)
		}
		expect(t, got, tensor.Scalar(int64(2*n)))
	}
}

func TestWarmRunsDoNotAllocate(t *testing.T) {
	if raceDetector {
		t.Skip("the race detector makes sync.Pool drop what it holds")
	}
	for i, build := range []func() *ir.Model{residualModel, encoderModel, gatedModel, quantizedModel, shapesModel, loopModel} {
		m := build()
		w, feed := compile(t, m, Options{Taps: m.Graph.Outputs()}).NewWorker(), sampleFeed(m)
		run := func() {
			if _, err := w.Run(feed, func(int, *tensor.Tensor) {}); err != nil {
				t.Fatal(err)
			}
		}
		run()
		if n := testing.AllocsPerRun(10, run); n > 0 {
			t.Errorf("model %d allocates %v times a run", i, n)
		}
	}
}

func TestThreadsAndWorkersGiveTheSameBits(t *testing.T) {
	b := irtest.New(17)
	y := b.Op("Relu", b.Op("Conv", b.Input("x", tensor.Float32, 1, 32, 30, 30), b.Weight(48, 32, 3, 3)))
	m := b.Model(b.Op("Softmax", b.Op("MatMul", b.Op("Reshape", y, ints(48, -1)), b.Weight(28*28, 200))))
	feed := sampleFeed(m)
	want, plan := results(t, compile(t, m, Options{}), feed...), compile(t, m, Options{Threads: 3})
	var group sync.WaitGroup
	for range 3 {
		group.Go(func() {
			if got, err := plan.NewWorker().Run(feed, nil); err != nil || !bytes.Equal(got[0].Bytes, want[0].Bytes) {
				t.Errorf("the result differs; error: %v", err)
			}
		})
	}
	group.Wait()
}

func TestCompileLeavesTheModelAlone(t *testing.T) {
	for _, build := range sampleModels {
		m := build()
		describe := func() (text string) {
			for v := range m.Values() {
				text += v.Type.String() + strings.Repeat("+", v.NumUses())
			}
			return text + m.Graph.String()
		}
		before := describe()
		compile(t, m, Options{Taps: m.Graph.Outputs()})
		if err := Check(m); err != nil || describe() != before {
			t.Errorf("the model changed to\n%s\nerror: %v", m.Graph, err)
		}
	}
}

func TestTapsSeeInputsConstantsAndUnreadValues(t *testing.T) {
	b := irtest.New(17)
	x, weight := b.Input("x", tensor.Float32, 1), b.Const(floats(3))
	folded := b.Op("Neg", weight)
	product := b.Op("Mul", x, folded)
	unread := b.Op("Abs", product)
	m := b.Model(b.Op("Add", product, number(1)))

	seen := make([]*tensor.Tensor, 6)
	w := compile(t, m, Options{Taps: values(unread, product, folded, weight, x, product)}).NewWorker()
	if _, err := w.Run([]*tensor.Tensor{floats(2)}, func(i int, v *tensor.Tensor) { seen[i] = v.Clone() }); err != nil {
		t.Fatal(err)
	}
	expect(t, seen, floats(6), floats(-6), floats(-3), floats(3), floats(2), floats(-6))
}

func TestPartOfAGraph(t *testing.T) {
	b := irtest.New(17)
	x, other := b.Input("x", tensor.Float32, 2), b.Input("other", tensor.Float32, 1)
	halves := b.Node("Split", 2, b.Op("Unheard", x))
	weight := b.Const(floats(10))
	sum := b.Op("Add", b.Op("Mul", halves.Output(0), weight), halves.Output(1))
	m := b.Model(b.Op("Sub", sum, other))

	plan := compile(t, m, Options{Inputs: halves.Outputs(), Outputs: values(sum)})
	expect(t, results(t, plan, floats(1), floats(2)), floats(12))

	// A value that is fed wins over a constant, and over a node that has to run for another of its outputs.
	plan = compile(t, m, Options{Inputs: values(halves.Input(0), halves.Output(0), weight), Outputs: values(sum)})
	expect(t, results(t, plan, floats(1, 2), floats(5), floats(100)), floats(502))

	if _, err := Compile(m, Options{Inputs: values(sum)}); err == nil || !strings.Contains(err.Error(), `"other"`) {
		t.Errorf("got %v, want the missing input named", err)
	}
}

func TestCheckListsEverythingUnsupported(t *testing.T) {
	b := irtest.New(17)
	x := b.Input("x", tensor.Bool)
	branch := func(b *irtest.Builder) []*ir.Value { return values(b.Op("Unheard", x)) }
	y := b.Op("If", x, b.Subgraph("then_branch", branch), b.Subgraph("else_branch", branch))
	m := b.Model(b.Op("Gelu", b.Op("Relu", y, ir.Int("leak", 1))))
	want := []string{
		`unsupported operator Unheard (opset 17), in Unheard "Unheard" and 1 more`,
		`Relu: unsupported attribute "leak", in Relu "Relu"`,
		`unsupported operator Gelu (opset 17), in Gelu "Gelu"`,
	}
	if got := Unsupported(m); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	expectFailure(t, m, nil, want...)
}

func TestFailuresNameTheNodeAndSpareTheWorker(t *testing.T) {
	b := irtest.New(17)
	x := b.Input("x", tensor.Float32, -1)
	w := compile(t, b.Model(b.Op("Add", b.Op("Neg", x), floats(1, 2))), Options{}).NewWorker()
	_, err := w.Run([]*tensor.Tensor{floats(1, 2, 3)}, nil)
	if want := `Add "Add" on float32[3], float32[2]: shapes [3] and [2] do not broadcast`; err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
	if _, err := w.Run(nil, nil); err == nil {
		t.Error("a run without inputs succeeded")
	}
	got, err := w.Run([]*tensor.Tensor{floats(1, 1)}, nil)
	if err != nil {
		t.Fatal(err)
	}
	expect(t, got, floats(0, 1))

	// Where reads a third input that is not there, and panics.
	m := b.Model(b.Op("Where", x, x))
	expectFailure(t, m, []*tensor.Tensor{floats(1)}, `Where "Where"`, "do not fit")
}

func TestAbsurdSizesAreRefused(t *testing.T) {
	const huge = 1 << 40
	for op, inputs := range map[string][][]any{
		"ConstantOfShape": {{ints(huge)}, {ints(1<<32, 1<<32)}, {ints(2, -1)}, {ints(0, huge)}, {ints(slices.Repeat([]int64{1}, 100)...)}},
		"Expand":          {{floats(1), ints(huge, 1)}, {floats(1), ints(-1, -1)}},
		"Tile":            {{floats(1, 2, 3, 4), ints(1 << 62)}, {floats(1), ints(-1)}},
		"Range":           {{number(0), number(1e30), number(1)}, {number(0), number(1), number(0)}, {ints(-1 << 62), ints(1 << 62), ints(1)}},
		"Reshape":         {{floats(), ints(1<<32, 1<<32)}},
	} {
		for _, args := range inputs {
			b := irtest.New(17)
			expectFailure(t, b.Model(b.Op(op, args...)), nil, op+` "`+op+`"`)
		}
	}
}

// Allocations stand in for time, which a test cannot measure reliably.
func TestCompileIsLinearInNodes(t *testing.T) {
	allocations := func(layers int) float64 {
		b := irtest.New(17)
		y, weight := b.Input("x", tensor.Float32, 1, 4), b.Weight(4, 4)
		for range layers {
			y = b.Op("Relu", b.Op("Add", b.Op("MatMul", y, b.Op("Transpose", weight)), y))
		}
		m := b.Model(y)
		return testing.AllocsPerRun(1, func() { compile(t, m, Options{}) })
	}
	if small, large := allocations(100), allocations(1000); large > 11*small {
		t.Errorf("ten times the nodes take %v allocations against %v", large, small)
	}
}

func TestSizeClassesRiseAndWasteLittle(t *testing.T) {
	lastClass, lastRounded := sizeClass(0)
	for size := 1; size <= memory.LargeBuffer; size += 1 + size/64 {
		class, rounded := sizeClass(size)
		own, _ := sizeClass(rounded)
		if rounded < size || size > largestSmall && 4*rounded > 5*size || own != class || class < lastClass || (class == lastClass) != (rounded == lastRounded) {
			t.Fatalf("%d bytes get class %d of %d bytes, after class %d of %d", size, class, rounded, lastClass, lastRounded)
		}
		lastClass, lastRounded = class, rounded
	}
}
