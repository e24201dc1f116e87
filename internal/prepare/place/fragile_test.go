package place

import (
	"slices"
	"strings"
	"testing"

	"qtool/internal/backend"
	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/plan"
	"qtool/internal/recipe"
	"qtool/internal/tensor"
)

// addBetween joins two products with an Add, and gives the sum to rest.
func addBetween(rest func(*irtest.Builder, *ir.Value) *ir.Value) *ir.Model {
	b := irtest.New(21)
	x := b.Input("x", tensor.Float32, 8, 16)
	sum := b.Op("Add", b.Op("MatMul", x, b.Weight(16, 16)), b.Op("MatMul", x, b.Weight(16, 16)))
	return b.Model(rest(b, sum))
}

func productAfter(op string) func(*irtest.Builder, *ir.Value) *ir.Value {
	return func(b *irtest.Builder, v *ir.Value) *ir.Value { return b.Op("MatMul", b.Op(op, v), b.Weight(16, 16)) }
}

// plannedAdd plans m for qnn, which quantizes every Add that it may.
func plannedAdd(t *testing.T, m *ir.Model, fragile bool) plan.Layer {
	t.Helper()
	qnn, err := backend.Load("qnn")
	if err != nil {
		t.Fatal(err)
	}
	m.Identify()
	infer.Types(m)
	p, err := Plan(m, qnn, &recipe.Recipe{Steps: recipe.Steps{Fragile: &fragile}})
	if err != nil {
		t.Fatal(err)
	}
	for _, layer := range p.Layers {
		if layer.Op == "Add" {
			return layer
		}
	}
	t.Fatalf("no Add among %+v", p.Layers)
	return plan.Layer{}
}

func TestFragilePlacesStayFloatUnlessTheStepIsOff(t *testing.T) {
	for reason, rest := range map[string]func(*irtest.Builder, *ir.Value) *ir.Value{
		"attention mask": productAfter("Softmax"),
		"feeds Exp":      productAfter("Exp"),
		"decoding tail":  func(b *irtest.Builder, v *ir.Value) *ir.Value { return b.Op("Sigmoid", v) },
	} {
		t.Run(reason, func(t *testing.T) {
			if add := plannedAdd(t, addBetween(rest), true); add.Mode != plan.Float || !strings.Contains(add.Reason, reason) {
				t.Errorf("with the step, the Add is %s: %s", add.Mode, add.Reason)
			}
			if add := plannedAdd(t, addBetween(rest), false); add.Mode != plan.Static {
				t.Errorf("without the step, the Add is %s: %s", add.Mode, add.Reason)
			}
		})
	}
}

func TestAnAddInsideTheNetworkIsNotFragile(t *testing.T) {
	if add := plannedAdd(t, addBetween(productAfter("Sigmoid")), true); add.Mode != plan.Static {
		t.Errorf("the Add is %s: %s", add.Mode, add.Reason)
	}
}

func TestTheLogarithmOfALengthIsNoSpectrum(t *testing.T) {
	for through, spectral := range map[string]bool{"Neg": true, "Shape": false} {
		m := addBetween(func(b *irtest.Builder, v *ir.Value) *ir.Value { return b.Op("Log", b.Op("Abs", b.Op(through, v))) })
		if found := findSpectra(slices.Collect(m.Nodes())); found[m.NodesByName()["MatMul"]] != spectral {
			t.Errorf("through %s, the spectrum is %v", through, found)
		}
	}
}
