package dataset

import (
	"testing"

	"qtool/internal/tensor"
	"qtool/internal/text"
)

func TestEveryPassShowsOnTheContextsDisplay(t *testing.T) {
	var shown string
	ctx := text.WithProgress(t.Context(), func(label string, total int) (step, done func()) {
		shown = text.Count(total, label)
		return func() { shown += "." }, func() { shown += " done" }
	})
	idle := func() func(int, []*tensor.Tensor) error { return func(int, []*tensor.Tensor) error { return nil } }
	if err := FromTensors(make([][]*tensor.Tensor, 3)).Each(text.Doing(ctx, "check"), 2, nil, idle); err != nil || shown != "3 checks... done" {
		t.Errorf("%q, %v", shown, err)
	}
}
