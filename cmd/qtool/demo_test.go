// onnx-go's tensor library builds only for amd64, and its pointer arithmetic stops the race detector.
//go:build amd64 && !race

package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	onnx "github.com/owulveryck/onnx-go"
	"github.com/owulveryck/onnx-go/backend/x/gorgonnx"
	"gorgonia.org/tensor"

	"qtool/internal/cli"
)

// A prepared model is ordinary ONNX: a reader and an engine that share no code with ours get the float result from it.
func TestOnnxGoRunsThePreparedDemo(t *testing.T) {
	const original = "../../demo/fashion.onnx"
	prepared := filepath.Join(t.TempDir(), "prepared.onnx")
	var printed strings.Builder
	if cli.Main([]string{"prepare", original, "--data", "../../demo/calib.npz", "-o", prepared}, &printed, &printed) != 0 {
		t.Fatal(printed.String())
	}

	want, got := runWithOnnxGo(t, original), runWithOnnxGo(t, prepared)
	if len(want) != 10 || slices.Max(want)-slices.Min(want) < 1 {
		t.Fatalf("the original's logits are %v, want ten that differ", want)
	}
	if diff := cmp.Diff(want, got, cmpopts.EquateApprox(1e-4, 1e-4)); diff != "" {
		t.Errorf("logits (-original +prepared):\n%s", diff)
	}
}

// runWithOnnxGo returns a model's logits for a striped image.
func runWithOnnxGo(t *testing.T, path string) []float32 {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("%s: %v", path, err)
		}
	}
	pixels := make([]float32, 28*28)
	for i := range pixels {
		pixels[i] = float32(i%7) / 6
	}

	data, err := os.ReadFile(path)
	check(err)
	graph := gorgonnx.NewGraph()
	model := onnx.NewModel(graph)
	check(model.UnmarshalBinary(data))
	check(model.SetInput(0, tensor.New(tensor.WithShape(1, 1, 28, 28), tensor.WithBacking(pixels))))
	check(graph.Run())
	outputs, err := model.GetOutputTensors()
	check(err)
	return outputs[0].Data().([]float32)
}
