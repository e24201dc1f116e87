package numsuite_test

import (
	"math"
	"slices"
	"sync/atomic"
	"testing"

	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/numsuite"
	"qtool/internal/numsuite/fixture"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/plan"
	"qtool/internal/tensor"
)

// branches adds two quantized paths. The coarse one is turned down so far that its error is harmless.
func branches(quantized bool, after func(*irtest.Builder, *ir.Value) *ir.Value) *ir.Model {
	return fixture.Through(func(b *irtest.Builder, x *ir.Value) *ir.Value {
		path := func(step, gain float32) *ir.Value {
			y := b.Op("Sin", x)
			if quantized {
				y = fixture.FakeQuantized(b, y, step, 128)
			}
			return b.Op("Mul", y, tensor.Scalar(gain))
		}
		return after(b, b.Op("Add", path(0.4, 0.05), path(0.04, 1.5)))
	}, 1, 256)
}

func TestTheLayerWithTheWorstOwnErrorCanBeHarmless(t *testing.T) {
	// Rounding to whole numbers has no gradient.
	labels := func(b *irtest.Builder, y *ir.Value) *ir.Value {
		return b.Op("Cast", b.Op("Mul", y, tensor.Scalar[float32](4)), ir.Int("to", int(tensor.Int64)))
	}
	for name, c := range map[string]struct {
		after func(*irtest.Builder, *ir.Value) *ir.Value
		share float64
	}{
		// The errors are as 0.4 x 0.05 to 0.04 x 1.5, or 1 to 3. Power goes by their squares, and changed labels nearly by themselves.
		"by gradient": {fixture.Identity, 0.9}, "by perturbation": {labels, 0.8},
	} {
		r := compare(t, branches(false, c.after), branches(true, c.after), fixture.Samples(irtest.New(13), 32, 1, 256), allViews)
		worst := r.WorstLayers()
		if len(worst) != 2 || worst[0].Name != "Mul_1" || *worst[0].LocalSQNR < *worst[1].LocalSQNR+15 {
			t.Fatalf("%s: %+v, %v", name, worst, r.Notes)
		}
		fixture.Near(t, name+": the fine path's share", *worst[0].OutputShare, c.share, 0.06)
		fixture.Near(t, name+": both shares", *worst[0].OutputShare+*worst[1].OutputShare, 1, 1e-6)
	}
}

func TestAQuantizerIsChargedOnceToTheLayerThatWritesIt(t *testing.T) {
	build := func(quantized bool) *ir.Model {
		return fixture.Through(func(b *irtest.Builder, x *ir.Value) *ir.Value {
			round := func(v *ir.Value, step float32) *ir.Value {
				if !quantized {
					return v
				}
				return fixture.FakeQuantized(b, v, step, 128)
			}
			// The second and third coarse quantizers find their values rounded already.
			y := round(b.Op("Sin", round(x, 0.03)), 0.5)
			y = round(b.Op("Relu", round(b.Op("Transpose", y), 0.5)), 0.5)
			return b.Op("Add", round(b.Op("Tanh", y), 0.01), round(b.Op("Sigmoid", y), 0.01))
		}, 1, 256)
	}
	r := compare(t, build(false), build(true), fixture.Samples(irtest.New(13), 16, 1, 256), allViews)
	if share := *layerNamed(t, r, "Sin").OutputShare; share < 0.99 {
		t.Errorf("the share of Sin is %.3f", share)
	}
}

func TestSharesAreNullWhenNotMeasured(t *testing.T) {
	ref, data := branches(false, fixture.Identity), fixture.Samples(irtest.New(13), 2, 1, 256)
	for name, r := range map[string]*numsuite.Report{
		"no error":   compare(t, ref, ref, data, allViews),
		"no shadows": compare(t, ref, branches(true, fixture.Identity), data, numsuite.Options{Propagation: true}),
	} {
		if len(r.Layers) == 0 || slices.ContainsFunc(r.Layers, func(l numsuite.Layer) bool { return l.OutputShare != nil }) {
			t.Errorf("%s: %+v", name, r.Layers)
		}
	}
}

func TestALayerThatBreaksTheOutputRanksFirst(t *testing.T) {
	broken := branches(true, fixture.Identity)
	broken.NodesByName()["Mul"].Input(1).Const = tensor.Scalar(float32(math.NaN()))
	r := compare(t, branches(false, fixture.Identity), broken, fixture.Samples(irtest.New(13), 2, 1, 256), allViews)
	if worst := r.WorstLayers()[0]; worst.Name != "Mul" {
		t.Errorf("the worst is %s", worst.Name)
	}
}

func TestOnlyOnePassOfACheckOrAComparisonGrowsWithTheSamples(t *testing.T) {
	ref, rows := fixture.Perceptron()
	cand, feed := fixture.Quantize(t, ref, rows, plan.QDQ, fixture.Unscaled), fixture.Must(rows.Read(0))
	opts := allViews
	opts.Saturation, opts.Advice = true, adviceBelow(60)
	reads := func(samples int) [2]int {
		var count atomic.Int64
		data := dataset.Computed(make([]string, samples), nil, func(int) ([]*tensor.Tensor, error) {
			count.Add(1)
			return feed, nil
		})
		fixture.Must(metrics.Check(t.Context(), ref, cand, data, false, 0))
		checked := int(count.Swap(0))
		compare(t, ref, cand, data, opts)
		return [2]int{checked, int(count.Load()) - samples}
	}
	if few, many := reads(150), reads(1500); few != many {
		t.Errorf("the check, and the comparison's other passes, read %v of 150 samples and %v of 1500", few, many)
	}
}
