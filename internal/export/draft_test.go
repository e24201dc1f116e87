package export

import (
	"os"
	"path/filepath"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/onnxio"
	"qtool/internal/tensor"
)

// linear returns a model whose weight is large enough for a data file.
func linear(outputs int) *ir.Model {
	b := irtest.New(17)
	return b.Model(b.Op("MatMul", b.Input("x", tensor.Float32, 1, 32), b.Weight(32, outputs)))
}

// rewritten replaces the model of the export in dir with a smaller one, twice, and returns the copy.
func rewritten(t *testing.T, dir string) *Folder {
	f, err := Open(dir)
	must(t, err)
	out := filepath.Join(t.TempDir(), "out")
	for range 2 {
		draft, err := f.NewDraft(out)
		must(t, err)
		_, err = draft.Save(f.Models[0], linear(16), false)
		must(t, err)
		_, err = draft.Commit(t.Context())
		must(t, err)
	}
	f, err = Open(out)
	must(t, err)
	return f
}

func TestExternalDataKeepsItsName(t *testing.T) {
	dir := folderOf(t, "config.json")
	_, err := onnxio.Save(linear(64), filepath.Join(dir, "model.onnx"), onnxio.SaveOptions{External: true, DataName: "model.onnx_data"})
	must(t, err)
	out := rewritten(t, dir)
	wantEqual(t, []string{"config.json", "model.onnx", "model.onnx_data"}, out.Files)
	wantEqual(t, 32*16*4, sizeOf(t, out, "model.onnx_data"))

	// A variant that reads the same file keeps it.
	must(t, os.Link(filepath.Join(dir, "model.onnx"), filepath.Join(dir, "model_O1.onnx")))
	out = rewritten(t, dir)
	wantEqual(t, 32*64*4, sizeOf(t, out, "model.onnx_data"))
	wantEqual(t, []string{"model.onnx.1.data"}, out.dataFilesOf("model.onnx"))
}

func sizeOf(t *testing.T, f *Folder, name string) int {
	info, err := os.Stat(filepath.Join(f.Root, name))
	must(t, err)
	return int(info.Size())
}
