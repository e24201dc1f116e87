package dataset

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/onnxio"
	"qtool/internal/tensor"
)

func TestFolderIsInNaturalOrderWithoutStrays(t *testing.T) {
	dir := saveFolder(t, files{
		"s10.npy": npy(tensor.Vector[float32](10)), "s2.npz": npz(zip.Store, files{"any": npy(tensor.Vector[float64](2, 2))}),
		"s09.npy": npy(tensor.Vector[float32](9)), "t/s1.npy": npy(tensor.Vector[float32](11)),
		"README.md": nil, "figure.png": nil, ".s0.npy": nil, ".cache/s0.npy": nil, "__MACOSX/s0.npy": nil,
	})
	// Where links cannot be made, there is no loop to avoid.
	_ = os.Symlink(dir, filepath.Join(dir, "t", "loop"))
	expect(t, "folder", contents(t, dir, floatInput(-1), Options{}), "float32[2] [2 2] | float32[1] [9] | float32[1] [10] | float32[1] [11]")
	expect(t, "rank", contents(t, dir, floatInput(1, -1), Options{}), `error: s2.npz: found float64[2], and input "x" wants float32[1 ?]`)
	expect(t, "empty", contents(t, saveFolder(t, files{"README": nil}), floatInput(1), Options{}), "error: holds no samples")
}

func TestUnreadableSamples(t *testing.T) {
	good := npy(tensor.Vector[float32](1))
	dir := saveFolder(t, files{"1.npy": good, "2.npy": good[:20], "3.npy": nil, "4.npy": good})
	expect(t, "by default", contents(t, dir, floatInput(1), Options{}), "error: 2.npy: truncated")
	var warnings []string
	skip := Options{SkipUnreadable: true, Warn: func(message string) { warnings = append(warnings, message) }}
	expect(t, "skipping", contents(t, dir, floatInput(1), skip), "float32[1] [1] |  |  | float32[1] [1]")
	if slices.Sort(warnings); len(warnings) != 2 || !strings.Contains(warnings[0], "2.npy") {
		t.Errorf("warnings are %q", warnings)
	}
	expect(t, "skipping all", contents(t, dir, floatInput(2), skip), "error: none of the samples can be read")
}

func TestONNXTestLayout(t *testing.T) {
	pb := func(name string, v float32) []byte {
		var file bytes.Buffer
		must(0, onnxio.WriteTensor(&file, name, tensor.Vector(v)))
		return file.Bytes()
	}
	inputs := append(floatInput(1), input("y", tensor.Float32, 1))
	dir := saveFolder(t, files{
		"model.onnx": nil, "test_data_set_10/input_0.pb": pb("y", 4), "test_data_set_10/input_1.pb": pb("x", 3),
		"test_data_set_2/input_0.pb": pb("", 1), "test_data_set_2/input_1.pb": pb("", 2), "test_data_set_2/output_0.pb": nil,
	})
	expect(t, "sets", contents(t, dir, inputs, Options{}), "float32[1] [1], float32[1] [2] | float32[1] [3], float32[1] [4]")
	expect(t, "one set", contents(t, filepath.Join(dir, "test_data_set_2"), inputs, Options{}), "float32[1] [1], float32[1] [2]")
	expect(t, "no inputs", contents(t, dir, nil, Options{}), " | ")
	expect(t, "a missing file", contents(t, dir, append(inputs, input("z", tensor.Float32)), Options{}), "error: input_2.pb")
}

func TestSamplesAndShards(t *testing.T) {
	path := save(t, "x.npy", npy(counting(tensor.Float32, 10)))
	for want, c := range map[string]struct{ samples, shard, shards int }{
		"[0 2 5 7]": {4, 1, 1}, "[0 1 2 3 4 5 6 7 8 9]": {11, 1, 1}, "[3 4 5]": {0, 2, 3}, "[5 7]": {4, 2, 2}, "[]": {0, 1, 11},
	} {
		s := open(t, path, floatInput(), Options{Samples: c.samples}).Shard(c.shard, c.shards)
		var got []float32
		for i := range s.Len() {
			got = append(got, must(s.Read(i))[0].Floats()...)
		}
		expect(t, fmt.Sprint(c), fmt.Sprint(got), want)
	}
}

func TestConstants(t *testing.T) {
	inputs := []*ir.Value{input("rate", tensor.Int16), input("x", tensor.Float32, -1), input("state", tensor.Float32, -1, -1)}
	inputs[1].Type.Shape[0].Symbol, inputs[2].Type.Shape[1].Symbol = "batch", "batch"
	path, state := save(t, "x.npy", npy(counting(tensor.Float32, 1, 2))), save(t, "state.npy", npy(counting(tensor.Float64, 1, 3)))
	for want, constants := range map[string]map[string]string{
		"int16[] [16000], float32[2] [0 1], float32[1 2] [0.5 0.5]": {"rate": "16000", "state": "0.5"},
		"int16[] [8], float32[2] [0 1], float32[1 3] [0 1 2]":       {"rate": "8", "state": state},
		`error: did you mean "rate"?`:                               {"rat": "1"},
		"error: 44100 does not fit":                                 {"rate": "44100"},
		"error: want one int16 value":                               {"rate": "1.5"},
		"error: or --const NAME=VALUE":                              {"rate": "1"},
	} {
		expect(t, fmt.Sprint(constants), contents(t, path, inputs, Options{Constants: constants}), want)
	}
}

func TestNoConstantIsSuggestedForTheSignal(t *testing.T) {
	ids, encoded := input("input_ids", tensor.Int64, -1, -1), input("encoder_hidden_states", tensor.Float32, -1, 1500, 4)
	for suggested, inputs := range map[bool][]*ir.Value{
		false: {ids, encoded, input("audio", tensor.Float32, -1, -1), input("image", tensor.Float32, 1, 3, 8, 8)},
		true:  {input("sr", tensor.Int64), input("h", tensor.Float32, 2, -1, 64), input("attention_mask", tensor.Float32, -1, -1)},
	} {
		for _, v := range inputs {
			if advice := remedy(v, "add it"); strings.Contains(advice, "--const") != suggested {
				t.Errorf("%s: %s", v.Name, advice)
			}
		}
	}
	expect(t, "the hint for two signals", constantsHint([]*ir.Value{ids, encoded}), "")
	var warned string
	must(parseConstants([]*ir.Value{ids, encoded}, map[string]string{encoded.Name: "0"}, func(w string) { warned = w }))
	if !strings.Contains(warned, "give the export's folder") {
		t.Errorf("warned %q", warned)
	}
}

func TestEachReportsTheEarliestFailure(t *testing.T) {
	laterFailed := make(chan struct{})
	err := FromTensors(make([][]*tensor.Tensor, 20)).Each(t.Context(), 4, nil, func() func(int, []*tensor.Tensor) error {
		return func(i int, _ []*tensor.Tensor) error {
			if i == 5 {
				<-laterFailed
				panic("first")
			}
			if i == 6 {
				defer close(laterFailed)
				return errors.New("second")
			}
			return nil
		}
	})
	expect(t, "error", fmt.Sprint(err), "data[5]: internal error: first")
}

func TestNPZWriterJoinsInSampleOrder(t *testing.T) {
	dir := t.TempDir()
	w := must(NewNPZWriter(dir, []string{"a/b", "unused", "scalar"}))
	must(0, errors.Join(w.Add(1, 0, tensor.Of([]int32{3, 4}, 1, 2)), w.Add(0, 0, tensor.Of([]int32{1, 2}, 1, 2)),
		w.Add(0, 2, tensor.Scalar(true)), w.Add(1, 2, tensor.Scalar(false))))
	expect(t, "other rows", fmt.Sprint("error: ", w.Add(2, 0, counting(tensor.Int32, 1, 3))), "error: cannot be joined")
	expect(t, "other type", fmt.Sprint("error: ", w.Add(0, 1, counting(tensor.BFloat16, 1))), "error: no type for bfloat16")
	var file bytes.Buffer
	must(0, errors.Join(w.Write(&file), w.Close()))
	inputs := []*ir.Value{input("a/b", tensor.Int32, 1, 2), input("scalar", tensor.Bool)}
	expect(t, "read back", contents(t, save(t, "out.npz", file.Bytes()), inputs, Options{}), "int32[1 2] [1 2], bool[] [1] | int32[1 2] [3 4], bool[] [0]")
	if left := must(os.ReadDir(dir)); len(left) > 0 {
		t.Errorf("%v was left", left)
	}
}

func TestPadding(t *testing.T) {
	for name, c := range map[string]struct {
		mask  []int64
		shape []int
		want  string
	}{
		"both sides":        {[]int64{1, 1, 0, 0, 0, 1}, []int{2, 3, 2}, "float32[1 3 2] [0 1 2 3 10 11]"},
		"flattened":         {[]int64{1, 0, 0, 1, 1, 0}, []int{6, 1}, "float32[3 1] [0 3 4]"},
		"holes":             {[]int64{1, 0, 1, 1, 1, 0}, []int{2, 3, 1}, "float32[2 3 1] [0 1 2 3 4 5]"},
		"not a mask":        {[]int64{1, 2, 0, 1, 1, 0}, []int{2, 3, 1}, "float32[2 3 1] [0 1 2 3 4 5]"},
		"all zeros":         {make([]int64, 6), []int{2, 3, 1}, "float32[2 3 1] [0 1 2 3 4 5]"},
		"pooled":            {[]int64{1, 1, 0, 1, 1, 0}, []int{2, 3}, "float32[2 3] [0 1 2 3 4 5]"},
		"as many heads too": {[]int64{1, 0, 1, 0}, []int{2, 2, 2, 1}, "float32[2 2 2 1] [0 1 2 3 4 5 6 7]"},
	} {
		var p Padding
		p.Find([]*tensor.Tensor{tensor.Of(c.mask, 2, len(c.mask)/2)})
		got := p.Strip(counting(tensor.Float32, c.shape...))
		expect(t, name, fmt.Sprint(got, got.Floats()), c.want)
	}
}

func TestWhichInputIsTheMask(t *testing.T) {
	for names, want := range map[string]int{
		"input_ids token_type_ids attention_mask": 2, "ids key_padding_mask": -1, "attention_mask decoder_attention_mask": -1,
	} {
		var inputs []*ir.Value
		for name := range strings.FieldsSeq(names) {
			inputs = append(inputs, input(name, tensor.Int64, -1, -1))
		}
		if got := must(findMask(inputs, "")); got != want {
			t.Errorf("%s: got %d, want %d", names, got, want)
		}
		if got := must(findMask(inputs, inputs[1].Name)); got != 1 {
			t.Errorf("%s: naming the second gives %d", names, got)
		}
	}
}
