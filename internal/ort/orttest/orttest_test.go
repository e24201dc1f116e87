package orttest

import (
	"slices"
	"testing"

	"qtool/internal/engine"
	"qtool/internal/ir/irtest"
	"qtool/internal/tensor"
)

func TestMain(m *testing.M) { Main(m) }

func TestProcessTheSoundRuntimeComputesWhatTheModelSays(t *testing.T) {
	b := irtest.New(17)
	m := b.Model(b.Op("Relu", b.Input("x", tensor.Float32, 2)))
	program, err := Start(t, Sound).Compile(t.Context(), m, engine.Options{})
	if err != nil {
		t.Fatal(err)
	}
	got, err := program.NewWorker().RunContext(t.Context(), []*tensor.Tensor{tensor.Vector[float32](-1, 2)}, nil)
	if err != nil || !slices.Equal(got[0].Floats(), []float32{0, 2}) {
		t.Errorf("got %v and %v", got, err)
	}
}
