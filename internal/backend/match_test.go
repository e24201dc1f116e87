package backend

import (
	"testing"

	"qtool/internal/ir/irtest"
	"qtool/internal/tensor"
)

func TestFromFindsTheLongestShapeAtARoot(t *testing.T) {
	target, err := Load("openvino")
	if err != nil {
		t.Fatal(err)
	}
	var patterns []*Pattern
	for i := range target.Patterns {
		patterns = append(patterns, &target.Patterns[i])
	}
	b := irtest.New(13)
	x := b.Input("x", tensor.Float32, 1, 2, 4, 4)
	gated, shared := b.Op("Conv", x, b.Weight(2, 2, 1, 1)), b.Op("Conv", x, b.Weight(2, 2, 1, 1))
	matcher := NewMatcher(b.Model(b.Op("Mul", gated, b.Op("Sigmoid", gated)), b.Op("Relu", shared), b.Op("Neg", shared)))
	if m := matcher.From(gated.Producer(), patterns); len(m.Nodes) != 3 || !m.Last().Is("Mul") {
		t.Errorf("a Conv with its swish is %v", m.Nodes)
	}
	if m := matcher.From(shared.Producer(), patterns); len(m.Nodes) != 1 {
		t.Errorf("a Conv with two readers is %v", m.Nodes)
	}
}
