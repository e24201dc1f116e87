package place

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"qtool/internal/backend"
	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/recipe"
	"qtool/internal/rounding"
	"qtool/internal/tensor"
)

// RemainderType returns the type of whatever is not quantized.
func RemainderType(b *backend.Backend, r *recipe.Recipe) tensor.DType {
	return cmp.Or(r.Remainder, b.Halves.Default, tensor.Float32)
}

// CheckFormats fails on a number format that the recipe asks of the whole model and the target cannot load.
func CheckFormats(b *backend.Backend, r *recipe.Recipe) error {
	if s := r.Default; s.Activations.Type.IsFloat() || s.Weights.Type.IsFloat() || wantsTwoBits(s.Weights) {
		mode := cmp.Or(s.Mode, plan.Static)
		err := b.Require(describeChoice(mode, s, true), func(b *backend.Backend) bool {
			return slices.ContainsFunc(b.Types, func(t backend.Types) bool { return honours(&t, mode, s, true) })
		})
		if err != nil {
			return err
		}
	}
	if r.Cache != tensor.Undefined {
		if r.IO.Inputs.IsInteger() || r.IO.Outputs.IsInteger() {
			return errors.New("a quantized cache cannot go with io of an integer type, which would quantize it twice")
		}
		if err := b.Require(fmt.Sprintf("an %s cache", r.Cache), func(b *backend.Backend) bool { return slices.Contains(b.Caches, r.Cache) }); err != nil {
			return err
		}
	}
	if r.Learning.Epochs > 0 && r.UsesFloats() {
		return errors.New("learning trains integers only, and this recipe has floats for codes")
	}
	t := RemainderType(b, r)
	for _, port := range []tensor.DType{r.IO.Inputs, r.IO.Outputs} {
		if port.IsHalf() && port != t {
			return fmt.Errorf("io: %s needs the remainder %s", port, port)
		}
	}
	if !t.IsHalf() {
		return nil
	}
	return b.Require(t.String(), func(b *backend.Backend) bool { return slices.Contains(b.Halves.Types, t) })
}

// planRemainder has the scales rounded to 16 bits before any code depends on them.
func planRemainder(p *plan.Plan, b *backend.Backend, r *recipe.Recipe) {
	t := RemainderType(b, r)
	if !t.IsHalf() {
		return
	}
	p.Remainder = &plan.Remainder{Type: t, Inputs: r.IO.Inputs == t, Outputs: r.IO.Outputs == t, Quantizers: b.Halves.Quantizers}
	if b.Halves.Emulated {
		p.Warnings = append(p.Warnings, fmt.Sprintf("%s loads %s but computes it in float32, so the model gets smaller and no faster there", b.Name, t))
	}
	for i := range p.Layers {
		l := &p.Layers[i]
		if l.Mode.QuantizesActivations() && !b.Halves.Quantizers {
			continue
		}
		if l.Mode.QuantizesActivations() {
			l.Activation.Format.Scales = t
		}
		for _, o := range l.OperandsIn(plan.ConstantRole, plan.WeightRole) {
			// Without the floor, one dead channel would keep all of a weight's scales in float32.
			if f := &o.Scheme.Format; f.Scales == tensor.Undefined {
				f.Scales, f.MinScale = t, max(f.MinScale, t.Range().Least())
			}
		}
	}
}

func wantsTwoBits(c recipe.WeightChoice) bool { return c.Bits == 2 || c.Type.Bits() == 2 }

// onlyFloats reports whether a pattern is there for the sake of float formats alone.
func onlyFloats(p *backend.Pattern) bool {
	return !slices.ContainsFunc(p.Combinations, func(t *backend.Types) bool { return !t.Activation.Type.IsFloat() })
}

// findTables lists the weights that a lookup reads.
func findTables(layers []*layer) (tables []ir.Use) {
	for _, l := range layers {
		if l.weighted() && opinfo.Is(l.Root, opinfo.Lookup) && isFloatMatrix(l) {
			tables = append(tables, l.Weights[0])
		}
	}
	return tables
}

// sparingTables gives 4 bits in the place of 2 to a table of embeddings, whose errors no sum averages out, and so to
// the product that shares it.
func (p *placer) sparingTables(l *layer, s recipe.Settings) recipe.Settings {
	if !wantsTwoBits(s.Weights) || !l.weighted() || !isFloatMatrix(l) {
		return s
	}
	if slices.ContainsFunc(p.tables, func(table ir.Use) bool { return rounding.Same(plan.MatrixOf(table), plan.MatrixOf(l.Weights[0])) }) {
		s.Weights.Type, s.Weights.Bits = 0, 4
	}
	return s
}
