package pass_test

import (
	"slices"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/numsuite/fixture"
	"qtool/internal/numsuite/pass"
	"qtool/internal/tensor"
)

func TestViewsSeeLoggedValuesAndRecordInOrder(t *testing.T) {
	r := pass.NewReference(fixture.Through(func(b *irtest.Builder, x *ir.Value) *ir.Value { return b.Op("Abs", b.Op("Neg", x)) }, 1, 1))
	slot := r.Log(r.NodesByName()["Neg"].Output(0))
	var got []float32
	view := func() pass.Meter {
		return func(s *pass.Sample) (func(), error) {
			logged, output := s.Logged[slot][0].Floats()[0], s.Outputs[0].Floats()[0]
			return func() { got = append(got, logged, output) }, nil
		}
	}
	if err := r.Run(t.Context(), fixture.RowsOf([]float32{1}, []float32{2}, []float32{3}), 3, nil, view); err != nil {
		t.Fatal(err)
	}
	if want := []float32{-1, 1, -2, 2, -3, 3}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestInputsPairByNameWhateverTheirOrder(t *testing.T) {
	build := func(first, second string) *ir.Graph {
		b := irtest.New(13)
		return b.Model(b.Op("Add", b.Input(first, tensor.Float32, 1), b.Input(second, tensor.Float32, 1))).Graph
	}
	if p := fixture.Must(pass.MatchPorts(build("a", "b"), build("b", "a"))); !slices.Equal(p.Feeds, []int{1, 0}) {
		t.Errorf("by name: %v", p.Feeds)
	}
	if p := fixture.Must(pass.MatchPorts(build("a", "b"), build("c", "d"))); !slices.Equal(p.Feeds, []int{0, 1}) {
		t.Errorf("with no name in common: %v", p.Feeds)
	}
}
