package engine

import (
	"math"
	"slices"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

// gradientsOf also checks that recomputing changes no bit. A point that is not visited has a nil gradient.
func gradientsOf(t *testing.T, m *ir.Model, opts GradientOptions, feed, seeds []*tensor.Tensor) []*tensor.Tensor {
	t.Helper()
	kept := runBackward(t, m, opts, feed, seeds)
	same := func(a, b *tensor.Tensor) bool {
		return a == b || a != nil && b != nil && slices.Equal(a.Bytes, b.Bytes)
	}
	for _, opts.Recompute = range []float64{0.5, 1} {
		if !slices.EqualFunc(kept, runBackward(t, m, opts, feed, seeds), same) {
			t.Errorf("recomputing a share of %v changes the gradients", opts.Recompute)
		}
	}
	return kept
}

// runBackward runs twice, so that buffers are reused.
func runBackward(t *testing.T, m *ir.Model, opts GradientOptions, feed, seeds []*tensor.Tensor) []*tensor.Tensor {
	t.Helper()
	plan, err := CompileGradient(m, opts)
	if err != nil {
		t.Fatal(err)
	}
	w, gradients := plan.NewWorker(), make([]*tensor.Tensor, len(opts.Points))
	for range 2 {
		if _, err := w.Forward(t.Context(), feed, nil); err != nil {
			t.Fatal(err)
		}
		if err := w.Backward(t.Context(), seeds, func(point int, _, g *tensor.Tensor) { gradients[point] = g.Clone() }); err != nil {
			t.Fatal(err)
		}
	}
	return gradients
}

func tensors(list ...*tensor.Tensor) []*tensor.Tensor { return list }

func TestGradientThroughFusionsAndSharedValues(t *testing.T) {
	b := irtest.New(17)
	x, w := b.Const(b.Random(1, 3, 4)), b.Const(b.Random(1, 4, 4))
	h := b.Op("Add", b.Op("Mul", b.Op("MatMul", x, b.Op("Transpose", w)), number(0.7)), number(0.1))
	h = b.Op("Mul", h, b.Op("Sigmoid", h))
	y := b.Op("Add", b.Op("Tanh", b.Op("MatMul", h, w)), b.Op("Mul", h, h))
	unread := b.Node("Split", 2, b.Op("Add", y, x), ir.Int("axis", 1))
	expectFiniteDifferences(t, b.Model(unread.Output(1), h), values(x, w))
}

func TestRecomputingKeepsFewValues(t *testing.T) {
	const side, layers = 16, 100
	b := irtest.New(17)
	x := b.Input("x", tensor.Float32, side, side)
	y := x
	for range layers {
		y = b.Op("Tanh", y)
	}
	m, feed := b.Model(y), tensors(b.Random(1, side, side))
	held := func(recompute float64) int {
		plan, err := CompileGradient(m, GradientOptions{Points: []Point{{Value: x}}, Recompute: recompute})
		if err != nil {
			t.Fatal(err)
		}
		w := plan.NewWorker()
		if _, err = w.Forward(t.Context(), feed, nil); err == nil {
			err = w.Backward(t.Context(), feed, func(int, *tensor.Tensor, *tensor.Tensor) {})
		}
		if err != nil {
			t.Fatal(err)
		}
		return w.worker.pool.total / len(feed[0].Bytes)
	}
	if all, half, few := held(0), held(0.5), held(1); all < layers || half < layers/2 || half > 2*layers/3 || few > layers/3 {
		t.Errorf("the worker holds %d values, %d if it recomputes half, and %d if it recomputes all", all, half, few)
	}
}

func TestPointsWhoseShapeSufficesKeepNoValue(t *testing.T) {
	const side, layers = 16, 20
	b := irtest.New(17)
	points := []Point{{Value: b.Input("x", tensor.Float32, side, side)}}
	for i := range layers {
		points = append(points, Point{Value: b.Op("Neg", points[i].Value)})
	}
	plan, err := CompileGradient(b.Model(points[layers].Value), GradientOptions{Points: points, ShapeSuffices: func(i int) bool { return i != 2 }})
	if err != nil {
		t.Fatal(err)
	}
	w, feed, visited := plan.NewWorker(), tensors(b.Random(1, side, side)), 0
	if _, err = w.Forward(t.Context(), feed, nil); err == nil {
		err = w.Backward(t.Context(), feed, func(i int, x, _ *tensor.Tensor) {
			if visited++; !slices.Equal(x.Shape, feed[0].Shape) || i == 2 && !slices.Equal(x.Bytes, feed[0].Bytes) {
				t.Errorf("point %d has the value %s", i, x)
			}
		})
	}
	if held := w.worker.pool.total / len(feed[0].Bytes); err != nil || visited != len(points) || held > 5 {
		t.Errorf("%d points were visited, with %d values held; error: %v", visited, held, err)
	}
}

func TestGradientAsOneReaderSeesIt(t *testing.T) {
	b := irtest.New(17)
	x := b.Input("x", tensor.Float32, 2)
	double, triple := b.Op("Mul", x, number(2)), b.Op("Mul", x, number(3))
	points := []Point{{x, triple.Producer()}, {x, nil}, {x, double.Producer()}}
	got := gradientsOf(t, b.Model(b.Op("Add", double, triple)), GradientOptions{Points: points}, tensors(floats(1, 1)), tensors(floats(1, -1)))
	expect(t, got, floats(3, -3), floats(5, -5), floats(2, -2))
}

func TestIntegersStopTheGradientAndMissingRulesBlockIt(t *testing.T) {
	b := irtest.New(17)
	x, order, early := b.Input("x", tensor.Float32, 3), b.Input("order", tensor.Float32, 3), b.Input("early", tensor.Float32, 3)
	late := b.Op("Tan", early)
	picked := b.Op("Gather", b.Op("Add", x, late), b.Node("TopK", 2, order, ints(1)).Output(1))
	m := b.Model(b.Op("Reshape", picked, b.Op("Shape", picked)))
	opts := GradientOptions{Points: []Point{{Value: x}, {Value: late}, {Value: order}, {Value: early}}}
	plan, err := CompileGradient(m, opts)
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range []bool{false, false, false, true} {
		if plan.Blocked(i) != want {
			t.Errorf("point %d: blocked is %v", i, !want)
		}
	}
	got := gradientsOf(t, m, opts, tensors(floats(1, 2, 3), floats(0, 9, 1), floats(0, 0, 0)), tensors(floats(2)))
	expect(t, got[:2], floats(0, 2, 0), floats(0, 2, 0))
	if got[2] != nil || got[3] != nil {
		t.Errorf("got the gradients %v, want none", got[2:])
	}
	if plan.NewWorker().Backward(t.Context(), tensors(floats(2)), nil) == nil {
		t.Error("a backward pass ran without a forward pass")
	}
}

func TestGradientPassesStraightThroughQuantizers(t *testing.T) {
	for _, domain := range []string{"", ir.MicrosoftDomain} {
		b := irtest.New(17)
		x, scale, zero := b.Input("x", tensor.Float32, 4), b.Const(number(0.5)), tensor.Scalar[uint8](2)
		q := b.Op("QuantizeLinear", x, scale, zero)
		m := b.Model(b.Op("DequantizeLinear", q, scale, zero))
		m.Opsets.Set(ir.MicrosoftDomain, 1)
		for n := range m.Nodes() {
			n.Domain = domain
		}
		feed, seeds := tensors(floats(-3, 0.6, 10.4, 200)), tensors(floats(1, 2, 3, 4))
		opts := GradientOptions{Points: []Point{{Value: x}}}
		if got := gradientsOf(t, m, opts, feed, seeds); got[0] != nil {
			t.Errorf("the gradient %v passed unasked", got[0].Floats())
		}
		opts.StraightThrough = true
		expect(t, gradientsOf(t, m, opts, feed, seeds), floats(0, 2, 3, 0))
		// The scale's slope is the rounding error in steps inside the range, and the bound outside it.
		opts.Points = append(opts.Points, Point{Value: scale})
		expect(t, gradientsOf(t, m, opts, feed, seeds), floats(0, 2, 3, 0), number(1*-2+2*-0.2+3*0.2+4*253))
	}
}

func TestGradientOfScalesByChannel(t *testing.T) {
	for axis := range 2 {
		b := irtest.New(17)
		scales := b.Const(floats(0.5, 2))
		y := b.Op("DequantizeLinear", tensor.Of([]int8{1, -2, 3, 4}, 2, 2), scales, tensor.Vector[int8](1, 0), ir.Int("axis", axis))
		expectFiniteDifferences(t, b.Model(y), values(scales))
	}
}

func TestMaskedRowDoesNotSpreadNaN(t *testing.T) {
	b := irtest.New(17)
	x, hidden := b.Input("x", tensor.Float32, 2), float32(math.Inf(-1))
	p := b.Op("Softmax", b.Op("Add", x, tensor.Of([]float32{0, 0, hidden, hidden}, 2, 2)))
	m := b.Model(b.Op("Where", b.Op("IsNaN", p), number(0), p))
	got := gradientsOf(t, m, GradientOptions{Points: []Point{{Value: x}}}, tensors(floats(0, 0)), tensors(tensor.Of([]float32{1, 0, 1, 0}, 2, 2)))
	expect(t, got, floats(0.25, -0.25))
}

func TestGradientInFloat16(t *testing.T) {
	b := irtest.New(17)
	x, half := b.Input("x", tensor.Float16, 1, 2), func(t *tensor.Tensor) *tensor.Tensor { return tensor.Cast(t, tensor.Float16) }
	m := b.Model(b.Op("Relu", b.Op("MatMul", x, half(tensor.Of([]float32{1, -2, 3, -4}, 2, 2)))))
	ones := tensor.Of([]float32{1, 1}, 1, 2)
	expect(t, gradientsOf(t, m, GradientOptions{Points: []Point{{Value: x}}}, tensors(half(ones)), tensors(ones)), tensor.Of([]float32{1, 3}, 1, 2))
}

func TestGradientFollowsTheBranchesThatRan(t *testing.T) {
	b := irtest.New(17)
	x, w := b.Const(b.Random(1, 3, 4)), b.Const(b.Random(1, 4, 4))
	outer, inner := b.Input("outer", tensor.Bool), b.Input("inner", tensor.Bool)
	halves := b.Node("Split", 2, b.Op("Tanh", x), ir.Int("axis", 1))
	var product *ir.Value
	nested := b.Subgraph("then_branch", func(b *irtest.Builder) []*ir.Value {
		product = b.Op("MatMul", x, w)
		squared := b.Subgraph("then_branch", func(b *irtest.Builder) []*ir.Value { return values(b.Op("Mul", product, product)) })
		return values(b.Op("If", inner, squared, b.Subgraph("else_branch", func(*irtest.Builder) []*ir.Value { return values(x) })))
	})
	other := b.Subgraph("else_branch", func(b *irtest.Builder) []*ir.Value {
		return values(b.Op("Concat", halves.Output(0), halves.Output(0), ir.Int("axis", 1)))
	})
	m := b.Model(b.Op("Sigmoid", b.Op("If", outer, nested, other)), halves.Output(1))
	opts := GradientOptions{Points: []Point{{Value: x}, {Value: w}, {Value: product}}}
	seeds := tensors(b.Random(1, 3, 4), b.Random(1, 3, 2))
	for _, taken := range [][2]bool{{true, true}, {true, false}, {false, true}} {
		feed := tensors(tensor.Scalar(taken[0]), tensor.Scalar(taken[1]))
		got := gradientsOf(t, m, opts, feed, seeds)
		if reached := taken[0] && taken[1]; (got[1] != nil) != reached || (got[2] != nil) != reached {
			t.Fatalf("with %v the weight's gradient is %v, and the product's %v", taken, got[1], got[2])
		}
		weighed := func() (sum float32) {
			plan, err := Compile(m, Options{})
			if err != nil {
				t.Fatal(err)
			}
			results, err := plan.NewWorker().Run(feed, nil)
			if err != nil {
				t.Fatal(err)
			}
			return kernels.Dot(results[0].Floats(), seeds[0].Floats()) + kernels.Dot(results[1].Floats(), seeds[1].Floats())
		}
		for point, v := range values(x, w) {
			for i := 0; got[point] != nil && i < v.Const.Len(); i++ {
				const step = 0.01
				elements := v.Const.Floats()
				elements[i] += step
				above := weighed()
				elements[i] -= 2 * step
				slope := (above - weighed()) / (2 * step)
				elements[i] += step
				if g := got[point].Floats()[i]; math.Abs(float64(g-slope)) > 5e-3 {
					t.Errorf("with %v, element %d of point %d has the gradient %g and the slope %g", taken, i, point, g, slope)
				}
			}
		}
	}
}

func TestRerunRepeatsOnlyWhatChanges(t *testing.T) {
	b := irtest.New(17)
	x := b.Input("x", tensor.Float32, 1)
	before := b.Op("Neg", x)
	var inner *ir.Value
	branch := func(b *irtest.Builder) []*ir.Value {
		inner = b.Op("Abs", before)
		return values(b.Op("Mul", inner, number(10)))
	}
	y := b.Op("If", b.Op("Greater", x, number(0)), b.Subgraph("else_branch", branch), b.Subgraph("then_branch", branch))
	m := b.Model(b.Op("Add", y, before))
	plan, err := CompileRerun(m, m.Graph.Outputs(), []Point{{Value: before}, {Value: inner}})
	if err != nil {
		t.Fatal(err)
	}
	w := plan.NewWorker()
	first, err := w.Run(t.Context(), tensors(floats(2)))
	if err != nil {
		t.Fatal(err)
	}
	for point, want := range []float32{55, 48} {
		got, err := w.Rerun(t.Context(), []int{point}, func(int, *tensor.Tensor) *tensor.Tensor { return floats(5) })
		if err != nil {
			t.Fatal(err)
		}
		expect(t, slices.Concat(first, got), floats(18), floats(want))
	}
	if got := operators(&Plan{main: plan.after([]int{1})}); got != "If Add" {
		t.Errorf("reran %s, want If Add", got)
	}
}
