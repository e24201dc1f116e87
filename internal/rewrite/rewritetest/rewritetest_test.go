package rewritetest

import (
	"testing"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

func TestAgreesNoticesAChangedValue(t *testing.T) {
	want := tensor.Vector[float32](1, 2)
	if !agrees(want, tensor.Vector[float32](1, 2), &ir.Origin{}) || agrees(want, tensor.Vector[float32](1, 2.5), &ir.Origin{}) {
		t.Error("only equal values agree")
	}
	if !agrees(want, tensor.Vector[float32](3, 6), &ir.Origin{Name: "x", Axis: -1, Scale: []float32{3}}) {
		t.Error("a value must agree through its origin")
	}
}
