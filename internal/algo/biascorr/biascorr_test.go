package biascorr

import (
	"slices"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/opinfo"
)

func TestTheBiasCancelsTheMeanErrorOfEachGroup(t *testing.T) {
	conv := ir.NewNode("conv", "Conv", nil, nil, ir.Int("group", 2))
	layout := opinfo.LayoutOf(ir.Use{Node: conv, Index: 1}, []int{2, 2, 2})
	c := New(conv, layout, []float64{1, 10, 100, 1000})
	// Each row holds two inputs for the first tap, then two for the second.
	c.AddRow(0, []float32{0.5, 0, 0, 0.25})
	c.AddRow(1, []float32{-0.5, 0, 0, 0})
	if got := Apply([]float64{1, 2}, c.Drift); !slices.Equal(got, []float64{-2, 52}) {
		t.Errorf("the bias is %v, want [-2 52]", got)
	}
	if got := Apply(nil, c.Drift); !slices.Equal(got, []float64{-3, 50}) {
		t.Errorf("a new bias is %v, want [-3 50]", got)
	}
	if New(conv, layout, []float64{1, 2, 3}) != nil {
		t.Error("means of another channel count were taken")
	}
}
