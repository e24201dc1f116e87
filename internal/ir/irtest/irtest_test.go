package irtest

import (
	"testing"

	"qtool/internal/tensor"
)

func TestDescribeShowsWhatTheBuilderMade(t *testing.T) {
	b := New(17)
	m := b.Model(b.Op("Clip", b.Input("x", tensor.Float32, -1), nil, tensor.Vector[float32](1, 7)))
	want := "opsets [{ 17}]\ninput x float32[?]\nClip:0 = Clip(x, , const)\noutput Clip:0\nconst const float32[2] mean 4 rms 5\n"
	if got := Describe(m); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}
