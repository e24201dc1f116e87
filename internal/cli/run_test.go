package cli

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/onnxio"
	"qtool/internal/tensor"
)

// lookupModel saves model.onnx, which looks up its input in the table 10, 20, 30, in a new working folder.
func lookupModel(t *testing.T) {
	t.Chdir(t.TempDir())
	b := irtest.New(17)
	y := b.Op("Gather", tensor.Vector[float32](10, 20, 30), b.Input("index", tensor.Int64, -1))
	y.Name = "found"
	if _, err := onnxio.Save(b.Model(y), "model.onnx", onnxio.SaveOptions{}); err != nil {
		t.Fatal(err)
	}
}

// saveLookups writes one sample for each index, in ONNX's test layout.
func saveLookups(t *testing.T, dir string, indices ...int64) {
	for k, index := range indices {
		set := filepath.Join(dir, "test_data_set_"+strconv.Itoa(k))
		var encoded bytes.Buffer
		if err := onnxio.WriteTensor(&encoded, "index", tensor.Vector(index)); err != nil {
			t.Fatal(err)
		}
		if err := os.MkdirAll(set, 0o777); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(set, "input_0.pb"), encoded.Bytes(), 0o666); err != nil {
			t.Fatal(err)
		}
	}
}

func runLookups(t *testing.T, status int, message string, args ...string) {
	t.Helper()
	var stderr strings.Builder
	if got := Main(append([]string{"run", "model.onnx"}, args...), &stderr, &stderr); got != status || !strings.Contains(stderr.String(), message) {
		t.Fatalf("%v: status %d and %q, want %d and %q", args, got, stderr.String(), status, message)
	}
}

// savedLookups returns the values in every file under dir, hidden ones too.
func savedLookups(t *testing.T, dir string) (found []float32) {
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		_, value, err := onnxio.ReadTensor(path)
		if err == nil {
			found = append(found, value.Floats()...)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func TestRunJoinsSamplesInAnNPZ(t *testing.T) {
	lookupModel(t)
	saveLookups(t, "data", 2, 0, 1)
	runLookups(t, 0, "", "--data", "data", "-o", "out.npz", "--jobs", "3")

	set, err := dataset.Open("out.npz", []*ir.Value{{Name: "found", Type: ir.TypeOf(tensor.New(tensor.Float32, 3))}}, dataset.Options{})
	if err != nil {
		t.Fatal(err)
	}
	got, err := set.Read(0)
	if err != nil || !slices.Equal(got[0].Floats(), []float32{30, 10, 20}) {
		t.Errorf("got %v, error %v", got, err)
	}
	if err := set.Close(); err != nil {
		t.Error(err)
	}
}

func TestRunReplacesAFolderOnlyWhenItSucceeds(t *testing.T) {
	lookupModel(t)
	saveLookups(t, "three", 2, 0, 1)
	saveLookups(t, "bad", 0, 7)
	saveLookups(t, "one", 1)

	runLookups(t, exitFailed, `Gather "Gather"`, "--data", "bad", "-o", "out/")
	if entries, err := os.ReadDir("."); err != nil || len(entries) != 4 {
		t.Errorf("a failed run left %v, error %v", entries, err)
	}
	runLookups(t, 0, "", "--data", "three", "-o", "out/")
	runLookups(t, exitFailed, "test_data_set_1", "--data", "bad", "-o", "out")
	if got := savedLookups(t, "out"); !slices.Equal(got, []float32{30, 10, 20}) {
		t.Errorf("after a failed run the folder holds %v", got)
	}
	runLookups(t, 0, "", "--data", "one", "-o", "out")
	if got := savedLookups(t, "out"); !slices.Equal(got, []float32{20}) {
		t.Errorf("after a shorter run the folder holds %v", got)
	}
}

func TestRunRefusesBadPaths(t *testing.T) {
	lookupModel(t)
	saveLookups(t, "data", 0)
	saveLookups(t, "other", 0)
	runLookups(t, exitUsage, "-o must name", "--data", "data")
	runLookups(t, exitUsage, "-o must name", "--data", "data", "-o", "out.txt")
	runLookups(t, exitUsage, "--data is required", "-o", "out.npz")
	runLookups(t, exitFailed, "holds test data", "--data", "data", "-o", "other/")
	runLookups(t, exitFailed, "not a folder", "--data", "data", "-o", "model.onnx/")
	runLookups(t, exitFailed, "cannot write", "--data", "data", "-o", "missing/out.npz")
}
