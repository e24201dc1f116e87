package mutant

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"qtool/configs"
	"qtool/internal/backend"
	"qtool/internal/dataset"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/onnxio"
	"qtool/internal/ops"
	"qtool/internal/pipeline"
	"qtool/internal/plan"
	"qtool/internal/recipe"
	"qtool/internal/tensor"
)

var formats = []plan.Form{plan.QDQ, plan.QOperator, plan.FakeQuant}

func TestMain(m *testing.M) {
	ops.MaxTensorBytes = 1 << 20
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// shipped returns every backend with every recipe.
func shipped() (all []pipeline.Job) {
	for _, name := range backend.Backends.Shipped() {
		b := must(backend.Load(name))
		for _, wanted := range recipe.Recipes.Shipped() {
			all = append(all, pipeline.Job{Backend: b, Recipe: must(recipe.Load(wanted)), Jobs: 1})
		}
	}
	return all
}

// reloaded passes m through a file's bytes, as between two commands.
func reloaded(m *ir.Model) (*ir.Model, error) {
	if err := m.Check(); err != nil {
		return nil, err
	}
	file, err := onnxio.Encode(m)
	if err != nil {
		return nil, err
	}
	return onnxio.Decode(file)
}

// refused reports whether there is an error, which must not be one that blames qtool.
func refused(t *testing.T, err error) bool {
	t.Helper()
	if err != nil && strings.Contains(err.Error(), "internal error") {
		t.Fatal(err)
	}
	return err != nil
}

func prepare(t *testing.T, m *ir.Model, job pipeline.Job) (*ir.Model, error) {
	job.Model = m
	p, err := job.Prepare(t.Context())
	if err != nil {
		return nil, err
	}
	return p.Model, nil
}

// finish calibrates and converts a prepared model, and returns nil if it is refused.
func finish(t *testing.T, m *ir.Model, data *dataset.Set, format plan.Form) *ir.Model {
	t.Helper()
	m, err := reloaded(m)
	if err != nil {
		return nil
	}
	p, err := pipeline.Open(m)
	if refused(t, err) {
		return nil
	}
	job := pipeline.Job{Data: data, Form: format, Observer: "minmax", Jobs: 1}
	stats, err := job.Calibrate(t.Context(), p)
	if err != nil {
		return nil
	}
	if _, err := job.Convert(t.Context(), p, stats); refused(t, err) {
		return nil
	}
	return must(reloaded(m))
}

func outputs(m *ir.Model, data *dataset.Set) ([]*tensor.Tensor, error) {
	compiled, err := engine.Compile(m, engine.Options{})
	if err != nil {
		return nil, err
	}
	return compiled.NewWorker().Run(must(data.Read(0)), nil)
}

// FuzzQuantize demands that a damaged model is refused or quantized, and that it still runs if it ran before.
func FuzzQuantize(f *testing.F) {
	settings := shipped()
	for i := range settings {
		f.Add(byte(i), byte(i), byte(i), i%7 != 0, []byte{byte(i), byte(i), 1, byte(17 * i)}[:i%3*2])
	}
	f.Fuzz(func(t *testing.T, model, setting, format byte, traced bool, changes []byte) {
		m, opts := Pick(floatModels, model)(), Pick(settings, setting)
		data := samplesFor(m)
		Change(m, changes)
		m, err := reloaded(m)
		if err != nil {
			return
		}
		want, errFloat := outputs(m.Clone(), data)
		if traced {
			opts.Data = data
		}
		if m, err = prepare(t, m, opts); refused(t, err) {
			return
		}
		if _, err := plan.Read(must(reloaded(m))); err != nil {
			t.Fatal(err)
		}
		if m = finish(t, m, data, Pick(formats, format)); m == nil || errFloat != nil {
			return
		}
		got, err := outputs(m, data)
		if err != nil {
			t.Fatalf("only the quantized model fails: %v\n%s", err, m.Graph)
		}
		for i, w := range want {
			if got[i].Type != w.Type || !slices.Equal(got[i].Shape, w.Shape) {
				t.Fatalf("output %d was %s and is %s\n%s", i, w, got[i], m.Graph)
			}
		}
	})
}

var jsonWord = regexp.MustCompile(`"[^"]*"|-?[\d.e-]*\d|true`)

// changeJSON replaces, for each four bytes, one key or value with another of the text's or with an awkward one.
func changeJSON(content string, changes []byte) string {
	for i := 0; i+4 <= min(len(changes), 16); i += 4 {
		words := jsonWord.FindAllStringIndex(content, -1)
		word := func(b []byte) []int { return words[(int(b[0])<<8+int(b[1]))%len(words)] }
		old, other := word(changes[i:]), word(changes[i+2:])
		with := content[other[0]:other[1]]
		if content[old[0]] != '"' {
			with = strconv.FormatInt(Pick(awkwardNumbers, changes[i+3]), 10)
		}
		content = content[:old[0]] + with + content[old[1]:]
	}
	return content
}

// FuzzPreparedModel damages the plan and the graph of a prepared model, which calibrate and convert then read.
func FuzzPreparedModel(f *testing.F) {
	const planKey = "qtool.plan"
	settings, prepared := shipped(), map[[2]int]*ir.Model{}
	for i := range byte(15) {
		f.Add(i, i, i, []byte{0, 9 * i, 0, i}[:i%2*4], []byte{i, i, 1, 17 * i}[:(i+1)%2*4])
	}
	f.Fuzz(func(t *testing.T, model, setting, format byte, planChanges, graphChanges []byte) {
		key := [2]int{int(model) % len(floatModels), int(setting) % len(settings)}
		if prepared[key] == nil {
			m, opts := floatModels[key[0]](), settings[key[1]]
			opts.Data = samplesFor(m)
			var err error
			if m, err = prepare(t, m, opts); refused(t, err) {
				return
			}
			prepared[key] = m
		}
		m := prepared[key].Clone()
		data := samplesFor(m)
		stored, _ := m.Meta(planKey)
		m.SetMeta(planKey, changeJSON(stored, planChanges))
		Change(m, graphChanges)
		finish(t, m, data, Pick(formats, format))
	})
}

// FuzzConfigs reads YAML as a backend and as a recipe, and quantizes by whichever it is.
func FuzzConfigs(f *testing.F) {
	for _, folder := range []string{"backends", "recipes"} {
		for i, entry := range must(configs.Files.ReadDir(folder)) {
			f.Add(byte(i), must(configs.Files.ReadFile(folder+"/"+entry.Name())))
		}
	}
	f.Add(byte(0), []byte("extends: int8\nkeep: Gemm\nio: {inputs: uint8, outputs: int16}\npreprocess: {size: 4x4, scale: 1/255, mean: [1]}\n"+
		"rules:\n- &a {op: Conv, percentile: 99, weights: {granularity: block, block_size: 16}}\n- {<<: *a, op: Gemm, float: true}\n"))
	f.Add(byte(1), []byte("bits_per_weight: 5.5\ndefault: {mode: weight-only, rounding: gptq, smoothing: 0.5, weights: {bits: 4, block_size: 16}}"))
	path := filepath.Join(f.TempDir(), "config.yaml")
	defaults := pipeline.Job{Backend: must(backend.Load(backend.Default)), Recipe: must(recipe.Load(recipe.Default)), Jobs: 1}
	// What a file extends stays within the test's folder.
	extendsPath := regexp.MustCompile(`extends\W*[/\\]`)
	f.Fuzz(func(t *testing.T, model byte, content []byte) {
		if extendsPath.Match(content) || bytes.Contains(content, []byte("../")) {
			return
		}
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		opts := defaults
		if b, err := backend.Load(path); err == nil {
			opts.Backend = b
		} else if opts.Recipe, err = recipe.Load(path); err != nil {
			return
		}
		m := Pick(floatModels, model)()
		opts.Data = samplesFor(m)
		if m, err := prepare(t, m, opts); !refused(t, err) {
			finish(t, m, opts.Data, Pick(formats, model>>2))
		}
	})
}
