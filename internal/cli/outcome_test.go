package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"qtool/internal/backend"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/plan"
	"qtool/internal/tensor"
)

// manyOutputs has the worst of its outputs last.
func manyOutputs(b *irtest.Builder) *ir.Model {
	x := b.Op("Squeeze", b.Op("Unsqueeze", b.Input("x", tensor.Float32, 4, 64), tensor.Of([]int64{0}, 1)), tensor.Of([]int64{0}, 1))
	var outputs []*ir.Value
	for range 5 {
		x = b.Op("Tanh", b.Op("MatMul", x, b.Weight(64, 64)))
		outputs = append(outputs, x)
	}
	return b.Model(outputs...)
}

// measured matches the figures that differ in their last digits between kernels.
var measured = regexp.MustCompile(`-?\d+(\.\d+(e-\d+)?|e-\d+)`)

// TestGoldenSummaries holds what quantize prints, and checks that its JSON says the same.
func TestGoldenSummaries(t *testing.T) {
	t.Setenv(backend.ProcessorVariable, string(backend.DotProduct))
	path := must(filepath.Abs(filepath.Join("testdata", "golden", "summaries.txt")))
	const data = "model.onnx -o q.onnx --data samples.npz --recipe "
	var got strings.Builder
	for _, c := range []struct {
		build func(*irtest.Builder) *ir.Model
		args  string
	}{
		{attentionBlock, data + "static.yaml"},
		{manyOutputs, data + "clipped.yaml --exclude MatMul_1"},
		{manyOutputs, "model.onnx -o q.onnx --recipe dynamic"},
		{manyOutputs, "export -o out --data samples.npz --recipe clipped.yaml"},
	} {
		t.Chdir(t.TempDir())
		saveWithSamples(t, ".", c.build(irtest.New(17)))
		const static = "steps: {choose: false}\ndefault: {mode: static, "
		for name, content := range map[string]string{
			"static.yaml": static + "observer: minmax}", "clipped.yaml": static + "observer: percentile, percentile: 70}",
			"export/config.json": "{}", "export/model.onnx": string(must(os.ReadFile("model.onnx"))),
		} {
			if os.MkdirAll("export", 0o755) != nil || os.WriteFile(name, []byte(content), 0o644) != nil {
				t.Fatal("cannot write ", name)
			}
		}
		var printed, warnings bytes.Buffer
		if Main(strings.Fields("quantize --json r.json "+c.args), &printed, &warnings) != 0 {
			t.Fatal(&warnings)
		}
		checkSaysTheSame(t, printed.String(), must(os.ReadFile("r.json")))
		fmt.Fprintf(&got, "$ qtool quantize %s\n%s\n", c.args, measured.ReplaceAllString(printed.String(), "#"))
	}
	if *update {
		if err := os.WriteFile(path, []byte(got.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if diff := cmp.Diff(string(must(os.ReadFile(path))), got.String()); diff != "" {
		t.Errorf("the summaries changed; if that is meant, run make golden:\n%s", diff)
	}
}

func checkSaysTheSame(t *testing.T, printed string, encoded []byte) {
	t.Helper()
	var o outcome
	if err := json.Unmarshal(encoded, &o); err != nil {
		t.Fatal(err)
	}
	says := []string{sizeChange(o.SourceBytes, o.Bytes), describeFloatShare(o.Weights), o.Unchecked, o.Next, o.Quantized[0].Treatment}
	if o.Verdict != nil {
		says = append(says, fmt.Sprintf("%s: %s", o.Verdict.Grade, o.Verdict.Reason), fmt.Sprintf("on %d calibration samples", o.Check.Samples))
	}
	for _, part := range says {
		if !strings.Contains(printed, part) {
			t.Errorf("the JSON has %q, and the summary is:\n%s", part, printed)
		}
	}
	if strings.Contains(printed, "qtool compare") != (o.Next != "") || (o.Verdict == nil) == (o.Unchecked == "") {
		t.Errorf("the JSON lacks something:\n%s", encoded)
	}
}

func TestPartsOfANodeCountOnce(t *testing.T) {
	var layers []plan.Layer
	for _, name := range []string{"first", "second"} {
		projection := plan.Layer{Name: name, Op: "Attention", Mode: plan.Dynamic}
		layers = append(layers, projection, projection, projection, projection.Floated("why"))
	}
	if quantized, float := groupLayers(worthListing(layers)); fmt.Sprint(quantized[0].Operators, float[0].Operators) != "[parts of 2 Attention] [parts of 2 Attention]" {
		t.Error(quantized, float)
	}
}
