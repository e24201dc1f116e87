package cli

import (
	"encoding/json"
	"strings"
	"testing"

	"qtool/internal/inspect"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/onnxio"
	"qtool/internal/tensor"
)

// saveInspected writes, in a new working folder, a float model, and a quantized one whose second Conv falls back.
func saveInspected(t *testing.T) {
	t.Chdir(t.TempDir())
	save := func(path string, m *ir.Model) {
		if _, err := onnxio.Save(m, path, onnxio.SaveOptions{}); err != nil {
			t.Fatal(err)
		}
	}
	b := irtest.New(17)
	save("float.onnx", b.Model(b.Op("Conv", b.Input("in\x1b[2J", tensor.Float32, -1, 2, 4, 4), b.Weight(2, 2, 1, 1))))

	b = irtest.New(17)
	y, scale := b.Input("x", tensor.Float32, 1, 2, 4, 4), tensor.Scalar[float32](0.1)
	for range 2 {
		x := b.Op("DequantizeLinear", b.Op("QuantizeLinear", y, scale), scale)
		y = b.Op("Conv", x, b.Op("DequantizeLinear", tensor.Of([]int8{100, 100, 1, 1}, 2, 2, 1, 1), scale))
	}
	save("int8.onnx", b.Model(y))

	b = irtest.New(17)
	save("odd.onnx", b.Model(b.Op("Mystery", b.Input("x", tensor.Float32))))
}

func TestInspectPrints(t *testing.T) {
	saveInspected(t)
	for _, c := range []struct {
		args   string
		status int
		want   []string
	}{
		{"inspect float.onnx", 0, []string{"A float model", `in\x1b[2J  float32[?, 2, 4, 4]`, "Conv:1", "float32 [2 2 1 1]"}},
		{"inspect float.onnx --backend tensorrt", 0, []string{"To quantize for tensorrt", "1 Conv: static int8"}},
		{"inspect float.onnx --exclude Conv", 0, []string{"To quantize for onnxruntime: nothing"}},
		{"prepare float.onnx --backend openvino -o prepared.onnx", 0, nil},
		{"inspect prepared.onnx", 0, []string{"A prepared model", "To quantize for openvino"}},
		{"inspect prepared.onnx --backend qnn", exitUsage, []string{"was prepared for openvino"}},
		{"inspect int8.onnx --backend onnxruntime", 0, []string{"1 Conv: as uint8 x int8", "1 Conv: its output is not quantized\n      Conv_1", "Trap saturation"}},
		{"inspect int8.onnx --recipe dynamic", exitUsage, []string{"this one is quantized"}},
		{"inspect odd.onnx --backend onnxruntime", 0, []string{"unsupported operator Mystery", "there is no plan"}},
		{"inspect int8.onnx --backend onxruntime", exitFailed, []string{`did you mean "onnxruntime"`}},
		{"inspect int8.onnx --json int8.onnx", exitFailed, []string{"int8.onnx"}},
		{"inspect int8.onnx --top -1", exitUsage, []string{"--top"}},
	} {
		var out strings.Builder
		if status := Main(strings.Fields(c.args), &out, &out); status != c.status {
			t.Errorf("%s: status %d, want %d\n%s", c.args, status, c.status, &out)
		}
		for _, want := range c.want {
			if !strings.Contains(out.String(), want) {
				t.Errorf("%s: no %q in\n%s", c.args, want, &out)
			}
		}
	}
}

func TestInspectWritesOnlyJSONToStandardOutput(t *testing.T) {
	saveInspected(t)
	var stdout, stderr strings.Builder
	if status := Main([]string{"inspect", "int8.onnx", "--backend", "onnxruntime-vnni", "--json", "-"}, &stdout, &stderr); status != 0 {
		t.Fatal(stderr.String())
	}
	var r inspect.Report
	if err := json.Unmarshal([]byte(stdout.String()), &r); err != nil {
		t.Fatal(err)
	}
	if r.Format != 1 || r.Plan != nil || len(r.Target.Nodes) != 2 || len(r.Target.Traps) != 0 {
		t.Errorf("got %s", &stdout)
	}
}
