package runner

import (
	"testing"

	"qtool/internal/engine"
	"qtool/internal/ir/irtest"
	"qtool/internal/tensor"
)

func TestNoRunnerMeansTheEngine(t *testing.T) {
	b := irtest.New(17)
	program, err := Compile(t.Context(), nil, b.Model(b.Op("Neg", b.Input("x", tensor.Float32, 1))), engine.Options{})
	if err != nil {
		t.Fatal(err)
	}
	got, err := program.NewWorker().RunContext(t.Context(), []*tensor.Tensor{tensor.Vector[float32](3)}, nil)
	if err != nil || got[0].Floats()[0] != -3 {
		t.Errorf("got %v, %v", got, err)
	}
}
