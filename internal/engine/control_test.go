package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/ops"
	"qtool/internal/tensor"
)

func TestLoopWithABranchAndCaptures(t *testing.T) {
	m := loopModel()
	var inBranch []*tensor.Tensor
	w := compile(t, m, Options{Taps: m.NodesByName()["Add"].Outputs()}).NewWorker()
	filled := func(x float32) []float32 { return slices.Repeat([]float32{x}, 20) }
	got, err := w.Run([]*tensor.Tensor{floats(filled(-1)...)}, func(_ int, t *tensor.Tensor) { inBranch = append(inBranch, t.Clone()) })
	if err != nil {
		t.Fatal(err)
	}
	expect(t, got, floats(filled(10)...), tensor.Of(slices.Concat(filled(2), filled(5), filled(10)), 3, 20))
	expect(t, inBranch, floats(filled(5)...))
}

// fibonacci swaps its carried values on every trip, and goes on while the larger is below the bound.
func fibonacci(bound float32) *ir.Model {
	b := irtest.New(16)
	loop := b.Node("Loop", 3, b.Input("count", tensor.Int64), b.Input("start", tensor.Bool), floats(0), floats(1),
		b.Subgraph("body", func(b *irtest.Builder) []*ir.Value {
			b.Input("i", tensor.Int64)
			b.Input("going", tensor.Bool)
			x, y := b.Input("x", tensor.Float32, 1), b.Input("y", tensor.Float32, 1)
			sum := b.Op("Min", b.Op("Add", x, y), number(1e9))
			return values(b.Op("Less", sum, number(bound)), y, sum, x)
		}))
	return b.Model(loop.Outputs()...)
}

func TestLoopEndsByCountOrCondition(t *testing.T) {
	plan := compile(t, fibonacci(8), Options{})
	run := func(count int64, start bool) []*tensor.Tensor {
		return results(t, plan, tensor.Scalar(count), tensor.Scalar(start))
	}
	expect(t, run(math.MaxInt64, true), floats(5), floats(8), floats(0, 1, 1, 2, 3).Reshaped(5, 1))
	expect(t, run(2, true), floats(1), floats(2), floats(0, 1).Reshaped(2, 1))
	expect(t, run(2, false), floats(0), floats(1), tensor.New(tensor.Float32, 0, 1))
	expect(t, run(-1, true), floats(0), floats(1), tensor.New(tensor.Float32, 0, 1))
}

func TestEndlessLoopsAreStopped(t *testing.T) {
	m, feed := fibonacci(2e9), []*tensor.Tensor{tensor.Scalar[int64](math.MaxInt64), tensor.Scalar(true)}
	t.Run("by the caller", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		w := compile(t, m, Options{Taps: m.NodesByName()["Add"].Outputs()}).NewWorker()
		if _, err := w.RunContext(ctx, feed, func(int, *tensor.Tensor) { cancel() }); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	})
	t.Run("by the limit on trips", func(t *testing.T) {
		setForTest(t, &maxTrips, 1000)
		expectFailure(t, m, feed, `Loop "Loop"`, "limit of 1000 iterations")
	})
	t.Run("by the limit on size", func(t *testing.T) {
		setForTest(t, &ops.MaxTensorBytes, 1000)
		expectFailure(t, m, feed, `Loop "Loop"`, "limit")
	})
	t.Run("before they start", func(t *testing.T) {
		m.NodesByName()["Loop"].SetInput(1, nil)
		expectFailure(t, m, feed, `Loop "Loop"`, "a trip count of")
	})
}

func TestAFaultInABranchMattersOnlyWhenItIsTaken(t *testing.T) {
	b := irtest.New(16)
	m := b.Model(b.Op("If", b.Input("which", tensor.Bool),
		b.Subgraph("then_branch", func(b *irtest.Builder) []*ir.Value { return values(b.Op("Gather", floats(1), ints(7))) }),
		b.Subgraph("else_branch", func(b *irtest.Builder) []*ir.Value { return values(b.Op("Neg", floats(1))) })))
	expect(t, results(t, compile(t, m, Options{}), tensor.Scalar(false)), floats(-1))
	expectFailure(t, m, []*tensor.Tensor{tensor.Scalar(true)}, `If "If": Gather "Gather"`, "index 7")
	expectFailure(t, m, []*tensor.Tensor{number(1)}, "single bool")
}

func TestScanFollowsAxesAndDirections(t *testing.T) {
	plan := compile(t, scanModel(), Options{})
	expect(t, results(t, plan, floats(1, 2, 3, 10, 20, 30).Reshaped(2, 3)), floats(6, 60), floats(3, 5, 6, 30, 50, 60).Reshaped(2, 3))
	expect(t, results(t, plan, tensor.New(tensor.Float32, 2, 0)), floats(0, 0), tensor.New(tensor.Float32, 2, 0))
}

func TestScanOfOpset8HasABatchWithLengths(t *testing.T) {
	b := irtest.New(8)
	scan := b.Node("Scan", 2, ints(2, 1), floats(0, 0, 100, 100).Reshaped(2, 2), b.Input("x", tensor.Float32, 2, 2, 2),
		b.Subgraph("body", runningSum), ir.Int("num_scan_inputs", 1))
	got := results(t, compile(t, b.Model(scan.Outputs()...), Options{}), floats(1, 2, 3, 4, 5, 6, 7, 8).Reshaped(2, 2, 2))
	expect(t, got, floats(4, 6, 105, 106).Reshaped(2, 2), floats(1, 2, 4, 6, 105, 106, 0, 0).Reshaped(2, 2, 2))
}

func TestSequences(t *testing.T) {
	got := results(t, compile(t, sequenceModel(), Options{}), floats(1, 2, 3, 4, 5, 6).Reshaped(3, 2))
	expect(t, got, floats(30, 40, 50, 60, -5, -6).Reshaped(3, 2), tensor.Scalar[int64](3))
}

// function makes a function of one input in the default domain.
func function(name string, opset int, body func(b *irtest.Builder, x *ir.Value) *ir.Value, defaults ...ir.Attr) *ir.Function {
	b := irtest.New(opset)
	m := b.Model(body(b, b.Input("x", tensor.Undefined)))
	return &ir.Function{Name: name, Opsets: m.Opsets, Defaults: defaults, Body: m.Graph}
}

func TestFunctionsResolveAttributesAndKeepTheirOpset(t *testing.T) {
	b := irtest.New(17)
	x := b.Input("x", tensor.Float32, 1)
	m := b.Model(b.Op("Outer", x, ir.Float("rate", 0.5)), b.Op("Outer", x), b.Op("Bare", x))
	leaky := func(b *irtest.Builder, x *ir.Value) *ir.Value {
		return b.Op("Unsqueeze", b.Op("LeakyRelu", x, ir.Attr{Name: "alpha", Ref: "slope"}), ir.Ints("axes", 0))
	}
	m.Functions = []*ir.Function{
		function("Outer", 17, func(b *irtest.Builder, x *ir.Value) *ir.Value {
			return b.Op("Inner", x, ir.Attr{Name: "slope", Ref: "rate"})
		}),
		function("Inner", 11, leaky, ir.Float("slope", 0.25)),
		function("Bare", 11, leaky),
	}
	got := results(t, compile(t, m, Options{}), floats(-100))
	expect(t, got, floats(-50).Reshaped(1, 1), floats(-25).Reshaped(1, 1), floats(-1).Reshaped(1, 1))
}

func TestRunawayFunctionsAreRefused(t *testing.T) {
	// Each function calls the next twice, and the last calls the given operator.
	model := func(last string) *ir.Model {
		b := irtest.New(17)
		m := b.Model(b.Op("F0", b.Input("x", tensor.Float32, 1)))
		for i, next := 100, last; i >= 0; i, next = i-1, fmt.Sprint("F", i) {
			m.Functions = append(m.Functions, function(fmt.Sprint("F", i), 17, func(b *irtest.Builder, x *ir.Value) *ir.Value {
				return b.Op(next, b.Op(next, x))
			}))
		}
		return m
	}
	expectFailure(t, model("F3"), nil, `F0 "F0"`, "calls itself")
	expectFailure(t, model("Relu"), nil, `F0 "F0"`, "beyond the limit")
}
