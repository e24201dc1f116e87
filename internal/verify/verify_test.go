package verify

import (
	"slices"
	"testing"

	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/numsuite/fixture"
	"qtool/internal/ort"
	"qtool/internal/ort/orttest"
	"qtool/internal/tensor"
)

func TestMain(m *testing.M) { orttest.Main(m) }

// convolutions returns three in a row, of which the middle one has no padding.
func convolutions(quantized bool) (*ir.Model, *dataset.Set) {
	b := irtest.New(17)
	x := b.Input("x", tensor.Float32, 1, 2, 6, 6)
	for _, name := range []string{"first", "middle", "last"} {
		if quantized {
			x = fixture.FakeQuantized(b, x, 0.06, 128)
		}
		x = b.Op("Conv", x, b.Weight(2, 2, 3, 3), b.Const(tensor.Vector[float32](1, -1)))
		x.Producer().Name = name
		if name != "middle" {
			x.Producer().SetAttr(ir.Ints("pads", 1, 1, 1, 1))
		}
	}
	return b.Model(x), fixture.Samples(b, 2, 1, 2, 6, 6)
}

func TestProcessFindsTheLayerThatDiffers(t *testing.T) {
	ref, data := convolutions(false)
	cand, _ := convolutions(true)
	sound := fixture.Must(Run(t.Context(), ref, cand, data, Options{Runtime: orttest.Start(t, orttest.Sound)}))
	if !sound.Engine.Agrees || sound.FirstDifference != nil || len(sound.Layers) != 3 {
		t.Errorf("a sound runtime gave %+v", sound)
	}
	fixture.Near(t, "the speedup", sound.Speedup, 3.0/9, 1e-9)

	faulty := fixture.Must(Run(t.Context(), ref, cand, data, Options{Runtime: orttest.Start(t, orttest.DropsBias)}))
	if faulty.Engine.Agrees || faulty.FirstDifference == nil || *faulty.FirstDifference != "middle" {
		t.Errorf("a faulty runtime gave %+v, %+v", faulty, faulty.Difference)
	}
}

func TestKernelsTakeTheUsersNames(t *testing.T) {
	m, _ := convolutions(true)
	activation := ir.NewNode("tanh", "Tanh", m.Graph.Outputs(), []*ir.Value{{Name: "y"}})
	m.Graph.SetOutputs(m.Graph.Append(activation).Output(0))
	got := layersOf(m, []ort.Kernel{
		{Name: "first_token_3", Op: "QLinearConv"},
		{Name: "Transpose", Op: "Transpose"},
		{Name: "y_nchwc", Op: "FusedConv"},
		{Name: "fresh", Op: "MatMulNBits"},
	})
	want := []Layer{
		{Name: "first", Kernel: "QLinearConv", Arithmetic: Integer},
		{Name: "last", Kernel: "FusedConv", Arithmetic: Float},
		{Name: "fresh", Kernel: "MatMulNBits", Arithmetic: WeightOnly},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
