package plan

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/opinfo"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

func linearModel() *ir.Model {
	b := irtest.New(17)
	m := b.Model(b.Op("Add", b.Op("Gemm", b.Input("x", tensor.Float32, 2, 32), b.Weight(8, 32), ir.Int("transB", 1)), b.Weight(8)))
	m.Identify()
	return m
}

var (
	unsigned = quant.NewFormat(tensor.Uint8, false)
	signed   = quant.Format{Type: tensor.Int8, Min: -127, Max: 127, Symmetric: true}
)

func linearPlan() *Plan {
	return &Plan{Version: Version, Backend: "b", Forms: []Form{QDQ}, Workarounds: []Workaround{ShieldFloatLayers}, Layers: []Layer{{
		Root: "Gemm", Nodes: []string{"Gemm"}, Mode: Static, Activation: Activation{Format: unsigned, Observer: "minmax"},
		Operands: []Operand{
			{Input: Input{"Gemm", 0}, Role: ActivationRole, Scheme: unsigned.PerTensor()},
			{Input: Input{"Gemm", 1}, Role: WeightRole, Scheme: signed.PerChannel(0), WeightOptions: WeightOptions{PairSum: 128}},
			BiasOperand(Input{"Gemm", 2}, true, BiasOptions{Correct: true}),
		},
	}, {
		Root: "Add", Nodes: []string{"Add"}, Mode: Static, Activation: Activation{Format: unsigned},
		Operands: []Operand{{Input: Input{"Add", 1}, Role: ConstantRole, Scheme: signed.PerTensor()}},
	}}}
}

func TestAStoredPlanReadsBack(t *testing.T) {
	m := linearModel()
	if err := linearPlan().Store(m); err != nil {
		t.Fatal(err)
	}
	got, err := Read(m)
	if diff := cmp.Diff(linearPlan(), got); err != nil || diff != "" {
		t.Error(err, diff)
	}
}

func TestFormat1ReadsAsOperands(t *testing.T) {
	const u8, s8 = `{"type": "uint8", "min": 0, "max": 255}`, `{"type": "int8", "min": -127, "max": 127, "symmetric": true}`
	m := linearModel()
	m.SetMeta(metadataKey, `{"format": 1, "backend": "b", "formats": ["qdq"], "shield_float": true, "layers": [
		{"root": "Gemm", "nodes": ["Gemm"], "mode": "static", "activation": {"scheme": `+u8+`, "observer": "minmax"},
		 "inputs": [{"node": "Gemm", "index": 0}],
		 "weight": {"node": "Gemm", "index": 1, "scheme": `+s8+`, "per_channel": true, "pair_sum": 128},
		 "bias": {"node": "Gemm", "index": 2, "integer": true, "correct": true}},
		{"root": "Add", "nodes": ["Add"], "mode": "static", "activation": {"scheme": `+u8+`},
		 "inputs": [{"node": "Add", "index": 1}], "constants": `+s8+`}]}`)
	got, err := Read(m)
	if diff := cmp.Diff(linearPlan(), got); err != nil || diff != "" {
		t.Error(err, diff)
	}
}

func TestAPlanThatDoesNotFitIsRefused(t *testing.T) {
	for want, damage := range map[string]func(*ir.Model){
		"not a prepared model":    Remove,
		"use a newer qtool":       func(m *ir.Model) { m.SetMeta(metadataKey, `{"format": 99, "layers": 5}`) },
		"names no format":         func(m *ir.Model) { m.SetMeta(metadataKey, `{"format": 2}`) },
		`the node "Gemm" is gone`: func(m *ir.Model) { m.NodesByName()["Gemm"].Name = "other" },
		`input 1 of "Add"`:        func(m *ir.Model) { m.NodesByName()["Add"].SetInput(1, nil) },
		"was edited":              func(m *ir.Model) { m.NodesByName()["Gemm"].DeleteAttrs("transB") },
	} {
		m := linearModel()
		if err := linearPlan().Store(m); err != nil {
			t.Fatal(err)
		}
		damage(m)
		if _, err := Read(m); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %s", err, want)
		}
	}
}

func TestFitWidensAChannelForItsPairsAndGivesZerosAScale(t *testing.T) {
	layout := opinfo.Layout{Axis: 0, Inputs: 2, Outputs: 3, Groups: 1, Taps: 1}
	w := linearPlan().Layers[0].Weight()
	got := w.Fit(layout, layout.Matrix([]int{3, 2}), []float32{127, -127, 127, 127, 0, 0})
	if want := []quant.Params{{Scale: 1}, {Scale: 2}, {Scale: 2.0 / 1024}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
