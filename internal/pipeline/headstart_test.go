package pipeline

import (
	"bytes"
	"sync/atomic"
	"testing"

	"qtool/internal/collect"
	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/observe"
	"qtool/internal/onnxio"
	"qtool/internal/plan"
	"qtool/internal/tensor"
)

// convolutions has tensors so large that their histograms are drawn, which any change of the observers would move.
func convolutions() *ir.Model {
	b := irtest.New(17)
	y := b.Input("x", tensor.Float32, 1, 8, 48, 48)
	for range 3 {
		y = b.Op("Relu", b.Op("Conv", y, b.Weight(8, 8, 3, 3), ir.Ints("pads", 1, 1, 1, 1)))
	}
	return b.Model(y)
}

func TestCalibrationGoesOnFromTheChoiceToTheSameBytes(t *testing.T) {
	const samples = 100
	job := jobFor(convolutions(), samples)
	job.Recipe.Steps.Choose = new(false)
	var reads atomic.Int64
	feeds := job.Data
	job.Data = dataset.Computed(make([]string, samples), nil, func(i int) ([]*tensor.Tensor, error) {
		reads.Add(1)
		return feeds.Read(i)
	})
	calibrate := func(p *Prepared) (stats []byte, read int64) {
		var file bytes.Buffer
		reads.Store(0)
		if err := must(job.Calibrate(t.Context(), p)).Write(&file); err != nil {
			t.Fatal(err)
		}
		return file.Bytes(), reads.Load()
	}
	prepared := must(job.Prepare(t.Context()))
	want, all := calibrate(must(Open(must(onnxio.Decode(must(onnxio.Encode(prepared.Model)))))))
	for _, wantRead := range []int64{samples - rangeSamples, samples} {
		if got, read := calibrate(prepared); !bytes.Equal(got, want) || read != wantRead || all != samples {
			t.Errorf("read %d samples, want %d, and %d in stages; the same statistics: %t", read, wantRead, all, bytes.Equal(got, want))
		}
	}
}

func TestAHeadStartIsTakenOnlyWhereItHoldsAndPays(t *testing.T) {
	m, other := convolutions(), convolutions()
	other.Graph.Initializers()[0].Const = tensor.New(tensor.Float32, 8, 8, 3, 3)
	targets := []observe.Target{{Name: "a"}, {Name: "b"}, {Name: "c"}, {Name: "d"}, {Name: "e"}}
	for name, c := range map[string]struct {
		model  *ir.Model
		wanted []observe.Target
		taken  bool
	}{
		"the same":           {m.Clone(), targets, true},
		"one spare observer": {m.Clone(), targets[:4], true},
		"many spare ones":    {m.Clone(), targets[:3], false},
		"one is lacking":     {m.Clone(), append(targets[:4:4], observe.Target{Name: "f"}), false},
		"channels are too":   {m.Clone(), append(targets[:4:4], observe.Target{Name: "e", ChannelAxis: new(1)}), false},
		"other weights":      {other, targets, false},
	} {
		h := &headStart{m, collect.NewGathering(targets, nil)}
		p, observed := &Prepared{Model: c.model, Plan: &plan.Plan{Observed: c.wanted}}, len(c.wanted)
		if h.offerTo(p); c.taken {
			observed = len(targets)
		}
		if (p.headStart != nil) != c.taken || len(p.Plan.Observed) != observed {
			t.Errorf("%s: taken is %t, with %d observers", name, p.headStart != nil, len(p.Plan.Observed))
		}
	}
}

func TestNoHeadStartIsKeptForManySamples(t *testing.T) {
	for samples, kept := range map[int]bool{960: true, 961: false} {
		job := smallJob(samples)
		job.Recipe.Steps.Choose = new(false)
		if got := must(job.Prepare(t.Context())).headStart != nil; got != kept {
			t.Errorf("%d samples: kept is %t", samples, got)
		}
	}
}
