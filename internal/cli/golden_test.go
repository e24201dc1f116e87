package cli

import (
	"flag"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"qtool/internal/atomicfile"
	"qtool/internal/backend"
	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/onnxio"
	"qtool/internal/plan"
	"qtool/internal/tensor"
)

var update = flag.Bool("update", false, "rewrite the files in testdata/golden")

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// goldenRecipes leave out 2 bits and the floats, whose coarse codes would let the kernel tiers' rounding show in the figures.
var goldenRecipes = []string{"dynamic", "int16-activations", "int4-weights", "int8", "int8-weights"}

// TestGolden prints the plan and the quantized graph of each small model under each runtime's backend and each recipe.
func TestGolden(t *testing.T) {
	t.Setenv(backend.ProcessorVariable, string(backend.DotProduct))
	for name, build := range goldenModels {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			saveWithSamples(t, dir, build(irtest.New(17)))
			got, path := describeAll(dir), filepath.Join("testdata", "golden", name+".txt")
			if *update {
				if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			if diff := cmp.Diff(strings.Split(string(must(os.ReadFile(path))), "\n"), strings.Split(got, "\n"), cmp.Comparer(sameLine)); diff != "" {
				t.Errorf("%s differs; if that is meant, run make golden\n%s", path, diff)
			}
		})
	}
}

// sameLine lets the figures of a constant differ in the last digit of its root mean square, since kernel tiers
// round a few codes the other way.
func sameLine(a, b string) bool {
	nameA, figuresA, _ := strings.Cut(a, " mean ")
	nameB, figuresB, _ := strings.Cut(b, " mean ")
	if a == b || nameA != nameB {
		return a == b
	}
	var meanA, rmsA, meanB, rmsB float64
	_, errA := fmt.Sscanf(figuresA, "%g rms %g", &meanA, &rmsA)
	_, errB := fmt.Sscanf(figuresB, "%g rms %g", &meanB, &rmsB)
	digit := 1.01 * math.Pow(10, math.Floor(math.Log10(max(rmsA, rmsB)))-1)
	return errA == nil && errB == nil && math.Abs(meanA-meanB) <= digit && math.Abs(rmsA-rmsB) <= digit
}

// saveWithSamples writes model.onnx and samples.npz. The model has one input.
func saveWithSamples(t *testing.T, dir string, m *ir.Model) {
	must(onnxio.Save(m, filepath.Join(dir, "model.onnx"), onnxio.SaveOptions{}))
	input, random := m.Graph.Feeds()[0], irtest.New(17)
	var shape []int
	for _, dim := range input.Type.Shape {
		shape = append(shape, dim.Size)
	}
	samples := must(dataset.NewNPZWriter(dir, []string{input.Name}))
	defer func() { _ = samples.Close() }()
	for i := range 12 {
		sample := random.Random(1, shape...)
		if input.Type.Elem.IsInteger() {
			sample = tensor.Cast(random.Random(30, shape...), input.Type.Elem)
		}
		if err := samples.Add(i, 0, sample); err != nil {
			t.Fatal(err)
		}
	}
	if err := atomicfile.Write(filepath.Join(dir, "samples.npz"), samples.Write); err != nil {
		t.Fatal(err)
	}
}

// describeAll gives each result once, under the list of the settings that lead to it.
func describeAll(dir string) string {
	var cases [][]string
	for _, b := range backend.Backends.Shipped() {
		for _, r := range goldenRecipes {
			if b != "onnx" {
				cases = append(cases, []string{b, r, ""})
			}
		}
	}
	cases = append(cases, []string{backend.Default, "int8", "qoperator"}, []string{backend.Default, "int8", "fakequant"})
	var results []string
	headings := map[string]string{}
	for _, c := range cases {
		result := describeCase(dir, c[0], c[1], c[2])
		if headings[result] == "" {
			results = append(results, result)
		}
		headings[result] += "== " + strings.TrimSpace(strings.Join(c, " ")) + "\n"
	}
	var text strings.Builder
	for _, result := range results {
		text.WriteString(headings[result] + result + "\n")
	}
	return text.String()
}

func describeCase(dir, backendName, recipeName, format string) string {
	in := func(name string) string { return filepath.Join(dir, name) }
	var messages, ignored strings.Builder
	for _, args := range [][]string{
		{"prepare", in("model.onnx"), "--data", in("samples.npz"), "--backend", backendName, "--recipe", recipeName,
			"--remainder", "float32", "-o", in("prepared.onnx")},
		{"calibrate", in("prepared.onnx"), "--data", in("samples.npz"), "-o", in("stats")},
		{"convert", in("prepared.onnx"), "--stats", in("stats"), "--format", format, "-o", in("quantized.onnx")},
	} {
		if Main(args, &ignored, &messages) != 0 {
			return strings.ReplaceAll(messages.String(), dir+string(filepath.Separator), "")
		}
	}
	prepared := must(onnxio.Decode(must(os.ReadFile(in("prepared.onnx")))))
	quantized := must(onnxio.Decode(must(os.ReadFile(in("quantized.onnx")))))
	return messages.String() + describePlan(must(plan.Read(prepared))) + irtest.Describe(quantized)
}

func describePlan(p *plan.Plan) string {
	var text strings.Builder
	for _, l := range p.Layers {
		fmt.Fprintf(&text, "layer %s %v %s", l.Name, l.Nodes, l.Mode)
		if l.Mode != plan.Float {
			fmt.Fprintf(&text, " (%s)", describeTypes(l))
		}
		fmt.Fprintf(&text, ": %s\n", l.Reason)
	}
	return text.String()
}
