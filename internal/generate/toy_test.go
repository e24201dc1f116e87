package generate

import (
	"os"
	"path/filepath"
	"testing"

	"qtool/internal/dataset"
	"qtool/internal/export"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/onnxio"
	"qtool/internal/tensor"
)

// The toy's likeliest token is one more than the sum of the prompt and the text so far, modulo the vocabulary. The
// next likeliest is the one after that, and so on. Its caches hold the tokens themselves.
const vocabulary = 11

type toy struct {
	encodes bool
	// flawAt, unless it is 0, is a likeliest token that the toy passes over.
	flawAt int
}

func floats(b *irtest.Builder, v *ir.Value, shape ...int64) *ir.Value {
	return b.Op("Reshape", b.Op("Cast", v, ir.Int("to", int(tensor.Float32))), tensor.Vector(shape...))
}

func (toy) encoder() *ir.Model {
	b := irtest.New(17)
	hidden := floats(b, b.Op("Mul", b.Input("input_ids", tensor.Int64, -1, -1), b.Input("attention_mask", tensor.Int64, -1, -1)), 1, -1, 1)
	hidden.Name = "last_hidden_state"
	return b.Model(hidden)
}

// body returns the logits, the decoder's cache and the encoder's.
func (y toy) body(b *irtest.Builder, in map[string]*ir.Value, cached bool) []*ir.Value {
	own, other := floats(b, in["input_ids"], 1, 1, -1, 1), b.Op("Identity", tensor.New(tensor.Float32, 0, 1, 1, 1))
	if cached {
		own = b.Op("Concat", in["past_key_values.0.decoder.key"], own, ir.Int("axis", 2))
	}
	sum := b.Op("ReduceSum", own)
	if y.encodes && cached {
		sum = b.Op("Add", sum, b.Op("ReduceSum", in["past_key_values.0.encoder.key"]))
	} else if y.encodes {
		other = floats(b, in["encoder_hidden_states"], 1, 1, -1, 1)
		sum = b.Op("Add", sum, b.Op("ReduceSum", other))
	}
	table := make([]float32, vocabulary*vocabulary)
	for i := range table {
		best := (i/vocabulary + 1) % vocabulary
		if best == y.flawAt && best != 0 {
			best++
		}
		table[i] = -float32((i%vocabulary - best + vocabulary) % vocabulary)
	}
	row := b.Op("Mod", b.Op("Cast", floats(b, sum, 1, 1), ir.Int("to", int(tensor.Int64))), tensor.Scalar[int64](vocabulary))
	return []*ir.Value{b.Op("Gather", tensor.Of(table, vocabulary, vocabulary), row), own, other}
}

func (y toy) decoder(role export.Role) *ir.Model {
	b, in := irtest.New(17), map[string]*ir.Value{}
	add := func(name string, elem tensor.DType, shape ...int) { in[name] = b.Input(name, elem, shape...) }
	add("input_ids", tensor.Int64, -1, -1)
	if y.encodes {
		add("encoder_attention_mask", tensor.Int64, -1, -1)
	} else {
		add("attention_mask", tensor.Int64, -1, -1)
		add("position_ids", tensor.Int32, -1, -1)
	}
	if y.encodes && role != export.DecoderWithPast {
		add("encoder_hidden_states", tensor.Float32, -1, -1, 1)
	}
	if role != export.Decoder {
		add("past_key_values.0.decoder.key", tensor.Float32, -1, 1, -1, 1)
	}
	if role != export.Decoder && y.encodes {
		add("past_key_values.0.encoder.key", tensor.Float32, -1, 1, -1, 1)
	}
	var outputs []*ir.Value
	if role == export.MergedDecoder {
		add("use_cache_branch", tensor.Bool, 1)
		outputs = b.Node("If", 3, in["use_cache_branch"],
			b.Subgraph("then_branch", func(b *irtest.Builder) []*ir.Value { return y.body(b, in, true) }),
			b.Subgraph("else_branch", func(b *irtest.Builder) []*ir.Value { return y.body(b, in, false) })).Outputs()
	} else {
		outputs = y.body(b, in, role != export.Decoder)
	}
	for i, name := range []string{"logits", "present.0.decoder.key", "present.0.encoder.key"} {
		outputs[i].Name = name
	}
	if role == export.DecoderWithPast || !y.encodes {
		outputs = outputs[:2]
	}
	return b.Model(outputs...)
}

var fileNames = map[export.Role]string{
	export.Lone: "model.onnx", export.Encoder: "encoder_model.onnx", export.Decoder: "decoder_model.onnx",
	export.DecoderWithPast: "decoder_with_past_model.onnx", export.MergedDecoder: "decoder_model_merged.onnx",
}

// folder writes the toy with decoders of the given roles.
func (y toy) folder(t *testing.T, config string, roles ...export.Role) *export.Folder {
	t.Helper()
	models := map[export.Role]*ir.Model{}
	for _, role := range roles {
		models[role] = y.decoder(role)
	}
	if y.encodes {
		models[export.Encoder] = y.encoder()
	}
	return writeFolder(t, config, models)
}

func writeFolder(t *testing.T, config string, models map[export.Role]*ir.Model) *export.Folder {
	t.Helper()
	dir := t.TempDir()
	for role, m := range models {
		_, err := onnxio.Save(m, filepath.Join(dir, fileNames[role]), onnxio.SaveOptions{})
		must(t, err)
	}
	if config != "" {
		must(t, os.WriteFile(filepath.Join(dir, "generation_config.json"), []byte(config), 0o600))
	}
	f, err := export.Open(dir)
	must(t, err)
	return f
}

func open(t *testing.T, f *export.Folder) *Generator {
	t.Helper()
	g, err := Open(f)
	must(t, err)
	t.Cleanup(func() { must(t, g.Close()) })
	return g
}

// promptsFor returns a sample for each list of tokens. A token of -1 is padding.
func promptsFor(g *Generator, texts ...[]int64) *dataset.Set {
	var feeds [][]*tensor.Tensor
	for _, text := range texts {
		feed := step{prompt: &prompt{}, tokens: text}.feed(g.prompted())
		for i, token := range text {
			if token < 0 {
				tensor.Data[int64](feed[1])[i] = 0
			}
		}
		feeds = append(feeds, feed)
	}
	return dataset.FromTensors(feeds)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
