package inspect

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/plan"
	"qtool/internal/tensor"
)

func describe(t *testing.T, m *ir.Model) *Report {
	t.Helper()
	r, err := Describe(m, 1000)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestAConstantCountsOnceForItsFirstReader(t *testing.T) {
	b := irtest.New(21)
	x, shared := b.Input("x", tensor.Float32, -1, 4), b.Weight(4, 4)
	nibbles := b.Op("DequantizeLinear", tensor.New(tensor.Int4, 4, 4), tensor.Scalar[float32](1))
	literal := b.Op("Constant", ir.Attr{Name: "value", Value: tensor.New(tensor.Float32, 4)})
	y := b.Op("MatMul", b.Op("MatMul", b.Op("MatMul", x, shared), shared), b.Op("Transpose", nibbles))
	m := b.Model(b.Op("Add", y, literal))
	before := m.Graph.String()

	want := []Layer{
		{"MatMul", "MatMul", 64, tensor.Float32, []int{4, 4}},
		{"MatMul_2", "MatMul", 8 + 4, tensor.Int4, []int{4, 4}},
		{"Add", "Add", 16, tensor.Float32, []int{4}},
	}
	if diff := cmp.Diff(want, describe(t, m).Layers); diff != "" {
		t.Error(diff)
	}
	if m.Graph.String() != before {
		t.Error("the model was changed")
	}
}

func TestKindsAndUnsupportedOperators(t *testing.T) {
	b := irtest.New(21)
	m := b.Model(b.Op("Mystery", b.Input("x", tensor.Float32)))
	if r := describe(t, m); r.Kind != Float || len(r.Unsupported) != 1 {
		t.Errorf("kind %s, unsupported %q", r.Kind, r.Unsupported)
	}
	if err := (&plan.Plan{}).Store(m); err != nil {
		t.Fatal(err)
	}
	if r := describe(t, m); r.Kind != Prepared {
		t.Errorf("kind %s, want prepared", r.Kind)
	}
}

// Scripts read these keys, so the fixture changes only by gaining some.
func TestJSONOfFormatOne(t *testing.T) {
	s := newSketch()
	m := s.Model(s.pair(s.Op("Conv", s.in(), s.weight(127, tensor.Int8)), 0.1, uint8Middle))
	r := describe(t, m)
	r.Target = judgeFor(t, m, "onnxruntime")
	r.Plan = PlanOf(&plan.Plan{Backend: "npu", Layers: []plan.Layer{{Name: "head", Op: "Gemm", Mode: plan.Float, Reason: "excluded"}}})
	written, err := json.Marshal(r)
	if err != nil {
		t.Fatal(err)
	}
	fixture, err := os.ReadFile("testdata/report_v1.json")
	if err != nil {
		t.Fatal(err)
	}
	var got, want any
	if json.Unmarshal(written, &got) != nil || json.Unmarshal(fixture, &want) != nil || !cmp.Equal(got, want) {
		t.Errorf("%s\n%s", cmp.Diff(want, got), written)
	}
}
