package export

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantEqual[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want an error with %q", err, part)
	}
}

// folderOf makes a folder in which each file holds its own name.
func folderOf(t *testing.T, names string) string {
	dir := t.TempDir()
	for name := range strings.FieldsSeq(names) {
		path := filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o777))
		must(t, os.WriteFile(path, []byte(name), 0o666))
	}
	return dir
}

func TestModelsAreToldFromVariants(t *testing.T) {
	for _, c := range []struct {
		files    string
		models   []Model
		variants []string
	}{
		{"model.onnx model.onnx.data genai_config.json", []Model{{"model.onnx", Lone}}, nil},
		{"model_optimized.onnx", []Model{{"model_optimized.onnx", Lone}}, nil},
		{"text_encoder.onnx text_encoder.int8.onnx .cache/x.onnx", []Model{{"text_encoder.onnx", Lone}}, []string{"text_encoder.int8.onnx"}},
		{"onnx/model.onnx onnx/model_O2.onnx onnx/model_q4.onnx", []Model{{"onnx/model.onnx", Lone}}, []string{"onnx/model_O2.onnx", "onnx/model_q4.onnx"}},
		{
			"decoder_model.onnx decoder_model_merged.onnx decoder_with_past_model.onnx encoder_model.onnx",
			[]Model{{"encoder_model.onnx", Encoder}, {"decoder_model.onnx", Decoder}, {"decoder_with_past_model.onnx", DecoderWithPast}, {"decoder_model_merged.onnx", MergedDecoder}}, nil,
		},
		{
			"decoder_model_fp16.onnx decoder_model_merged.onnx decoder_model_merged_q4.onnx",
			[]Model{{"decoder_model_merged.onnx", MergedDecoder}}, []string{"decoder_model_fp16.onnx", "decoder_model_merged_q4.onnx"},
		},
		{"decoder.onnx decoder_with_past.onnx", []Model{{"decoder.onnx", Decoder}, {"decoder_with_past.onnx", DecoderWithPast}}, nil},
	} {
		f, err := Open(folderOf(t, c.files))
		must(t, err)
		wantEqual(t, c.models, f.Models)
		wantEqual(t, c.variants, f.Variants)
	}
}

func TestFoldersWithoutAClearModelAreRefused(t *testing.T) {
	_, err := Open(folderOf(t, "config.json model.safetensors"))
	wantError(t, err, "holds no .onnx file")
	_, err = Open(folderOf(t, "model_fp16.onnx model_q4.onnx"))
	wantError(t, err, "model_fp16.onnx, model_q4.onnx")
}

func TestSettingsAreFoundAboveTheModels(t *testing.T) {
	dir := folderOf(t, "tokenizer.json config.json onnx/model.onnx other/model.ort")
	whole, err := Open(dir)
	must(t, err)
	inner, err := Open(filepath.Join(dir, "onnx"))
	must(t, err)
	alone, _ := Beside(filepath.Join(dir, "onnx", "model.onnx"))
	for _, f := range []*Folder{whole, inner, alone} {
		wantEqual(t, filepath.Join(dir, "tokenizer.json"), f.Tokenizer)
		wantEqual(t, filepath.Join(dir, "config.json"), f.Config)
		wantEqual(t, "", f.PreprocessorConfig)
	}
	alone, _ = Beside(filepath.Join(dir, "other", "model.ort"))
	wantEqual(t, "", alone.Tokenizer)
}

func TestOnlyADecoderBringsTheModelsBesideIt(t *testing.T) {
	dir := folderOf(t, "encoder_model.onnx decoder_model.onnx decoder_model_q4.onnx")
	f, m := Beside(filepath.Join(dir, "decoder_model.onnx"))
	wantEqual(t, []Model{{"encoder_model.onnx", Encoder}, m}, f.Models)
	for _, name := range []string{"encoder_model.onnx", "decoder_model_q4.onnx"} {
		f, _ = Beside(filepath.Join(dir, name))
		wantEqual(t, []Model{{name, Lone}}, f.Models)
	}
}

func TestLinksAreFollowed(t *testing.T) {
	blobs, dir := folderOf(t, "a1 onnx/model.onnx"), t.TempDir()
	must(t, os.Symlink(filepath.Join(blobs, "a1"), filepath.Join(dir, "tokenizer.json")))
	must(t, os.Symlink(filepath.Join(blobs, "onnx"), filepath.Join(dir, "onnx")))
	f, err := Open(dir)
	must(t, err)
	wantEqual(t, []string{"onnx/model.onnx", "tokenizer.json"}, f.Files)

	must(t, os.Symlink(dir, filepath.Join(dir, "self")))
	_, err = Open(dir)
	wantError(t, err, "self is a link to a folder that holds it")
	must(t, os.Symlink("absent", filepath.Join(dir, "config.json")))
	_, err = Open(dir)
	wantError(t, err, "config.json is a link to absent")
}

func TestPairs(t *testing.T) {
	f, err := Open(folderOf(t, "encoder_model.onnx decoder_model.onnx decoder_model_merged.onnx"))
	must(t, err)
	encoder, merged := f.Models[0], f.Models[2]
	other := folderOf(t, "onnx/encoder_model_quantized.onnx onnx/decoder_model_merged_quantized.onnx")
	want := []Pair{{encoder, filepath.Join(other, "onnx/encoder_model_quantized.onnx")}, {merged, filepath.Join(other, "onnx/decoder_model_merged_quantized.onnx")}}
	pairs, err := f.Pairs(other)
	must(t, err)
	wantEqual(t, want, pairs)
	pairs, err = f.Pairs(want[1].Candidate)
	must(t, err)
	wantEqual(t, want[1:], pairs)

	_, err = f.Pairs("int8.onnx")
	wantError(t, err, "does not say which model")
	_, err = f.Pairs(folderOf(t, "decoder_model.onnx"))
	wantError(t, err, "nothing to set beside")
}
