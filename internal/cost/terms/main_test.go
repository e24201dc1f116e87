package main

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"qtool/internal/backend"
	"qtool/internal/ir/irtest"
	"qtool/internal/onnxio"
	"qtool/internal/plan"
	"qtool/internal/tensor"
)

func TestTheSameProductsFallInDifferentRows(t *testing.T) {
	b := irtest.New(17)
	y := b.Op("MatMul", b.Input("x", tensor.Float32, 2, 3), b.Weight(3, 5))
	m, name := b.Model(y), y.Producer().Name
	p := &plan.Plan{Version: plan.Version, Forms: []plan.Form{plan.QDQ}}
	p.Layers = []plan.Layer{{Root: name, Nodes: []string{name}, Mode: plan.Dynamic}}
	model, data := filepath.Join(t.TempDir(), "m.onnx"), t.TempDir()
	check(t, p.Store(m))
	_, err := onnxio.Save(m, model, onnxio.SaveOptions{})
	check(t, err)
	var sample, out bytes.Buffer
	check(t, onnxio.WriteTensor(&sample, "x", tensor.New(tensor.Float32, 2, 3)))
	check(t, os.Mkdir(filepath.Join(data, "test_data_set_0"), 0o700))
	check(t, os.WriteFile(filepath.Join(data, "test_data_set_0", "input_0.pb"), sample.Bytes(), 0o600))

	check(t, run([]string{backend.Default, data, model}, &out))
	var got amounts
	check(t, json.Unmarshal(out.Bytes(), &got))
	rowOf := func(rows []backend.Terms) int {
		return slices.IndexFunc(rows, func(row backend.Terms) bool { return row.MultiplyAdd == 30 })
	}
	if planned, float := rowOf(got.Planned), rowOf(got.Float); planned < 0 || float < 0 || planned == float {
		t.Errorf("the 30 multiply-adds are in row %d as planned, and in row %d in float", planned, float)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
