//go:build !race

package main

import (
	"os"
	"regexp"
	"syscall"
	"testing"

	"qtool/internal/ir/irtest"
	"qtool/internal/onnxio"
	"qtool/internal/tensor"
)

// Each value of the model is 5 MiB, so that sixteen workers would need several times the limit.
func TestProcessStaysWithinMaxMemory(t *testing.T) {
	const rows, columns, samples, limit = 160 << 10, 8, 16, 192 << 20
	t.Parallel()
	w := workspace{t, t.TempDir()}
	b := irtest.New(17)
	y := b.Input("x", tensor.Float32, rows, 1)
	y = b.Op("Relu", b.Op("MatMul", y, b.Weight(1, columns)))
	_, err := onnxio.Save(b.Model(b.Op("MatMul", y, b.Weight(columns, columns))), w.path("model.onnx"), onnxio.SaveOptions{})
	w.check(err)
	w.check(os.Mkdir(w.path("out"), 0o755))
	w.array("data.npy", samples*rows, 1, b.Random(1, samples*rows).Bytes...)
	w.mustRun("prepare model.onnx -o prepared.onnx")

	for _, c := range []struct{ args, result string }{
		{"calibrate prepared.onnx -o out/m.stats", "m.stats"},
		{"quantize model.onnx --samples 4 -o out/m.onnx", "m.onnx"},
		{"compare model.onnx out/m.onnx --samples 8 --no-advice --json out/m.json", "m.json"},
	} {
		args := c.args + " --data data.npy --jobs 16"
		w.mustRun(args)
		want := w.outputs(c.result)
		cmd := w.command("", args+" --max-memory 192MiB")
		if printed, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("qtool %s: %v\n%s", args, err, printed)
		}
		if peak := cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss << 10; peak > limit {
			t.Errorf("qtool %s took %d MiB", args, peak>>20)
		}
		if len(want) != 1 || want[c.result] != w.outputs(c.result)[c.result] {
			t.Errorf("qtool %s: the limit changes the result", args)
		}
	}

	// The size that a refusal names is enough.
	const calibrate = "calibrate prepared.onnx --data data.npy -o out/m.stats --max-memory "
	refused := w.command("", calibrate+"100MiB")
	printed, _ := refused.CombinedOutput()
	need := regexp.MustCompile(`one sample needs about (\d+MiB)`).FindSubmatch(printed)
	if refused.ProcessState.ExitCode() != 1 || need == nil {
		t.Fatalf("%v:\n%s", refused.ProcessState, printed)
	}
	w.mustRun(calibrate + string(need[1]))
	if cmd := w.command("", calibrate+"plenty"); cmd.Run() == nil || cmd.ProcessState.ExitCode() != 2 {
		t.Errorf("a size that is no number: %v", cmd.ProcessState)
	}
}
