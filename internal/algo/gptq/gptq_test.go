package gptq_test

import (
	"cmp"
	"math"
	"reflect"
	"strings"
	"testing"

	"qtool/internal/algo/algotest"
	"qtool/internal/algo/gptq"
	"qtool/internal/algo/tie"
	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/memory"
	"qtool/internal/plan"
	"qtool/internal/quant"
	"qtool/internal/rewrite"
	"qtool/internal/rounding"
	rt "qtool/internal/rounding/roundingtest"
	"qtool/internal/tensor"
)

func TestRoundUsesTheRowsOfEverySampleInOrder(t *testing.T) {
	seen, _ := correlated()
	var feeds [][]*tensor.Tensor
	for first := 0; first < samples; first += 50 {
		feeds = append(feeds, []*tensor.Tensor{tensor.Of(seen[first*inputs:][:50*inputs], 50, inputs)})
	}
	for _, jobs := range []int{1, 3} {
		b := irtest.New(17)
		x := b.Input("x", tensor.Float32, -1, inputs)
		m := b.Model(b.Op("Add", b.Op("MatMul", x, b.Weight(inputs, outputs)), b.Op("MatMul", x, b.Weight(inputs, outputs))))
		p := algotest.Plan(m, tensor.Uint4, quant.PerBlock, "")
		weights := tie.Weights(m, p)
		if err := gptq.Round(t.Context(), m, gptq.Choose(p, weights, true), dataset.FromTensors(feeds), gptq.Options{Jobs: jobs}); err != nil {
			t.Fatal(err)
		}
		gptq.Store(rewrite.NewContext(m), weights)
		for _, l := range p.Layers {
			w := l.Weight()
			want := rt.Must(gptq.Compensate(plan.MatrixOf(w.Use(m.NodesByName())), w.Grid(), feedbackOf(seen, 1), 1))
			if w.Rounding != plan.GPTQ || !reflect.DeepEqual(m.ValuesByName()[w.Rounded.Codes].Const, want.Codes) {
				t.Errorf("%d jobs: %s has other codes than its Hessian gives", jobs, l.Name)
			}
		}
	}
}

func TestAWeightThatCannotBeRoundedIsNamed(t *testing.T) {
	b := irtest.New(17)
	m := b.Model(b.Op("LSTM", b.Input("x", tensor.Float32, 3, 1, 4), b.Weight(1, 16, 4), b.Weight(1, 16, 4), ir.Int("hidden_size", 4)))
	p := algotest.Plan(m, tensor.Int8, quant.PerChannel, plan.GPTQ)
	if chosen := gptq.Choose(p, tie.Weights(m, p), true); chosen != nil || len(p.Warnings) != 2 || !strings.Contains(p.Warnings[1], "input 2 of LSTM") {
		t.Errorf("chose %d weights, and warned %q", len(chosen), p.Warnings)
	}
}

func TestTheLimitOnMemoryChangesNoCode(t *testing.T) {
	const wide = 512
	t.Cleanup(func() { memory.Limit(math.MaxInt64) })
	round := func(spare int64) (codes []*rounding.Blocks, err error) {
		b := irtest.New(17)
		x := b.Input("x", tensor.Float32, -1, wide)
		for range 3 {
			x = b.Op("Relu", b.Op("MatMul", x, b.Weight(wide, wide)))
		}
		m := b.Model(x)
		weights := tie.Weights(m, algotest.Plan(m, tensor.Uint4, quant.PerBlock, ""))
		memory.Limit(memory.Footprint{}.Need(memory.Running) + spare)
		err = cmp.Or(memory.Expect(memory.Footprint{}, memory.Running),
			gptq.Round(t.Context(), m, weights, dataset.FromTensors([][]*tensor.Tensor{{b.Random(1, 64, wide)}}), gptq.Options{Jobs: 1}))
		for _, w := range weights {
			codes = append(codes, w.Codes)
		}
		return codes, err
	}
	// A Hessian takes 1 MiB, and the batches get a fifth of what is spare.
	together, err := round(1 << 30)
	if apart, errApart := round(3 << 20); err != nil || errApart != nil || !reflect.DeepEqual(together, apart) {
		t.Errorf("the codes differ: %v, %v", err, errApart)
	}
	if _, err := round(1 << 20); err == nil || !strings.Contains(err.Error(), "raise --max-memory") {
		t.Errorf("without room for one Hessian and its factor: got %v", err)
	}
}
