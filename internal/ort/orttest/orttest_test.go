package orttest

import (
	"testing"

	"qtool/internal/engine"
	"qtool/internal/ir/irtest"
	"qtool/internal/tensor"
)

func TestMain(m *testing.M) { Main(m) }

func TestProcessOnlyTheRefusingRuntimeRefuses(t *testing.T) {
	b := irtest.New(17)
	m := b.Model(b.Op("Relu", b.Input("x", tensor.Float32, 2)))
	for library, refuses := range map[string]bool{Sound: false, Refusing: true} {
		if _, err := Start(t, library).Compile(t.Context(), m, engine.Options{}); (err != nil) != refuses {
			t.Errorf("%s: got %v", library, err)
		}
	}
}
