package opinfo_test

import (
	"slices"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/opinfo"
	"qtool/internal/tensor"
)

func TestWaveformWriters(t *testing.T) {
	b := irtest.New(13)
	hidden := b.Op("Conv", b.Input("x", tensor.Float32, 1, 4, -1), b.Weight(8, 4, 3))
	filter := func(op string, shape ...int) *ir.Value { return b.Op(op, hidden, b.Weight(shape...)) }
	mono, stereo, dense := filter("Conv", 1, 8, 7), filter("ConvTranspose", 8, 2, 16), filter("MatMul", 8, 8)
	named := b.Op("Tanh", dense)
	named.Name = "Waveform"
	for name, c := range map[string]struct{ output, writer *ir.Value }{
		"a vocoder":           {b.Op("Tanh", mono), mono},
		"a codec's decoder":   {stereo, stereo},
		"sound by its name":   {named, dense},
		"a shape is no sound": {b.Op("Reshape", mono, b.Op("Shape", dense)), mono},
		"features":            {hidden, nil},
		"a linear layer":      {dense, nil},
		"a score each step":   {filter("Conv", 1, 8, 1), nil},
		"a detector":          {b.Op("Sigmoid", mono), nil},
		"a mean":              {b.Op("ReduceMean", mono), nil},
		"an image":            {filter("Conv", 1, 8, 3, 3), nil},
	} {
		var want []*ir.Node
		if c.writer != nil {
			want = append(want, c.writer.Producer())
		}
		if got := opinfo.WaveformWriters(c.output); !slices.Equal(got, want) {
			t.Errorf("%s: %d writers, want %d", name, len(got), len(want))
		}
	}
}
