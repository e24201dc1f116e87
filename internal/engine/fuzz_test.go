package engine

import (
	"slices"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/mutant"
	"qtool/internal/ops"
	"qtool/internal/tensor"
)

// FuzzMutatedModels damages a model, and demands an error or a result of the same form with and without fusion.
func FuzzMutatedModels(f *testing.F) {
	setForTest(f, &ops.MaxTensorBytes, 1<<20)
	setForTest(f, &maxTrips, 100)
	for i := range sampleModels {
		for kind := range byte(8) {
			f.Add(byte(i), []byte{kind + 1, kind, 1, 17 * kind})
		}
	}
	f.Fuzz(func(t *testing.T, model byte, changes []byte) {
		m := mutant.Pick(sampleModels, model)()
		feed := sampleFeed(m)
		mutant.Change(m, changes)
		if m.Check() != nil || Check(m) != nil {
			return
		}
		got, errFused := attempt(m, Options{}, feed)
		want, err := attempt(m, Options{Taps: slices.Collect(m.Values())}, feed)
		if err == nil && errFused != nil {
			t.Fatalf("only the fused plan fails: %v\n%s", errFused, m.Graph)
		}
		for i, w := range want {
			if g := got[i]; g.Type != w.Type || !slices.Equal(g.Shape, w.Shape) || len(w.Bytes) != w.Len()*w.Type.Size() {
				t.Fatalf("output %d is %s, but without fusion %s of %d bytes\n%s", i, g, w, len(w.Bytes), m.Graph)
			}
		}
	})
}

func attempt(m *ir.Model, opts Options, feed []*tensor.Tensor) ([]*tensor.Tensor, error) {
	plan, err := Compile(m, opts)
	if err != nil {
		return nil, err
	}
	return plan.NewWorker().Run(feed, nil)
}
