package engine

import (
	"testing"

	"qtool/internal/ir/irtest"
	"qtool/internal/tensor"
)

func TestStreamingKeepsNoCopyOfAWeight(t *testing.T) {
	b := irtest.New(17)
	w := b.Weight(64, 96)
	m := b.Model(b.Op("MatMul", b.Op("MatMul", b.Input("x", tensor.Float32, 3, 64), w), b.Op("Transpose", w)))
	x, streamed := b.Random(1, 3, 64), compile(t, m, Options{Stream: true})
	expect(t, results(t, streamed, x), results(t, compile(t, m, Options{}), x)...)
	for i := range w.Const.Floats() {
		w.Const.Floats()[i] *= 2
	}
	expect(t, results(t, streamed, x), results(t, compile(t, m, Options{}), x)...)
}
