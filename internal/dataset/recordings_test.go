package dataset

import (
	"encoding/binary"
	"slices"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/tensor"
)

// wav returns a mono file of floats at 16 kHz.
func wav(samples ...float32) []byte {
	format := must(binary.Append(nil, binary.LittleEndian, []uint32{16, 3 | 1<<16, 16000, 64000, 4 | 32<<16}))
	data := binary.LittleEndian.AppendUint32([]byte("data"), uint32(4*len(samples)))
	return slices.Concat([]byte("RIFF\x00\x00\x00\x00WAVEfmt "), format, data, tensor.Vector(samples...).Bytes)
}

func TestRecordingsAreCutIntoFeeds(t *testing.T) {
	folder := saveFolder(t, files{"a.wav": wav(1, 2, 3, 4, 5), "b.WAV": wav(6), "notes.txt": nil})
	beside := func(others ...*ir.Value) []*ir.Value { return append(floatInput(1, 3), others...) }
	for name, c := range map[string]struct {
		inputs []*ir.Value
		audio  Audio
		want   string
	}{
		"any length":   {floatInput(-1, -1), Audio{}, "float32[1 5] [1 2 3 4 5] | float32[1 1] [6]"},
		"one channel":  {floatInput(1, 1, -1), Audio{}, "float32[1 1 5] [1 2 3 4 5] | float32[1 1 1] [6]"},
		"fixed length": {floatInput(1, 3), Audio{}, "float32[1 3] [1 2 3] | float32[1 3] [4 5 0] | float32[1 3] [6 0 0]"},
		"a batch":      {floatInput(2, -1), Audio{}, "float32[2 5] [1 2 3 4 5 6 0 0 0 0]"},
		"overlap":      {floatInput(-1), Audio{Chunk: 4, Overlap: new(1)}, "float32[4] [0 1 2 3] | float32[4] [3 4 5 0] | float32[4] [0 6 0 0]"},
		"mask and rate": {
			append(floatInput(1, 5), input("attention_mask", tensor.Int64, 1, 5), input("sr", tensor.Int64, 1)), Audio{},
			"float32[1 5] [1 2 3 4 5], int64[1 5] [1 1 1 1 1], int64[1] [16000] | float32[1 5] [6 0 0 0 0], int64[1 5] [1 0 0 0 0], int64[1] [16000]",
		},
		"only overlap":     {floatInput(1, 3), Audio{Overlap: new(3)}, "error: leaves nothing new"},
		"features":         {floatInput(1, 80, 3000), Audio{}, "error: give --preprocess"},
		"a state":          {beside(input("h", tensor.Float32, 1, 8)), Audio{}, "error: give --state OUTPUT=h"},
		"a model for text": {beside(input("input_ids", tensor.Int64, 1, -1)), Audio{}, "error: holds recordings"},
	} {
		expect(t, name, contents(t, folder, c.inputs, Options{Audio: c.audio}), c.want)
	}
}

func TestARecordingThatCannotBeReadIsNamed(t *testing.T) {
	folder := saveFolder(t, files{"a.wav": wav(1), "b.flac": []byte("<html>")})
	expect(t, "damaged", contents(t, folder, floatInput(-1), Options{}), "error: b.flac: not a WAV, FLAC, MP3 or Ogg file")
	expect(t, "another format", contents(t, saveFolder(t, files{"a.m4a": nil}), floatInput(-1), Options{}), "error: save it as WAV")
}

// summer returns its state plus its input times a gain.
func summer(gain float32) *ir.Model {
	b := irtest.New(13)
	next := b.Op("Add", b.Op("Mul", b.Input("x", tensor.Float32, 1, 1), tensor.Scalar(gain)), b.Input("sum", tensor.Float32, 1, 1))
	next.Name = "next"
	return b.Model(next)
}

func TestAStateIsCarriedThroughEachRecording(t *testing.T) {
	defer func(limit int) { knownStateBytes = limit }(knownStateBytes)
	folder := saveFolder(t, files{"a.wav": wav(1, 2, 3, 4), "b.wav": wav(5, 6)})
	opts := Options{States: []State{{Output: "next", Input: "sum"}}}
	for _, knownStateBytes = range []int{1 << 20, 0} {
		data := must(open(t, folder, summer(1).Graph.Feeds(), opts).CarriedBy(t.Context(), summer(1), nil))
		// A subset, in any order, has the states of the whole, and another model has its own.
		subset := data.Select([]int{3, 5, 1, 4, 2})
		other := must(subset.NewCarrier(t.Context(), summer(10), nil))
		for i, want := range []float32{6, 5, 1, 0, 3} {
			feed := must(subset.Read(i))
			if own := must(other.Carry(subset, i, feed)); feed[1].Floats()[0] != want || own[1].Floats()[0] != 10*want {
				t.Errorf("%s has the states %v and %v, want %v and ten times that", subset.Name(i), feed[1].Floats(), own[1].Floats(), want)
			}
		}
	}
	opts.States[0].Output = "nxet"
	_, err := open(t, folder, summer(1).Graph.Feeds(), opts).CarriedBy(t.Context(), summer(1), nil)
	expect(t, "a misspelt output", "error: "+err.Error(), `error: no output "nxet"`)
}
