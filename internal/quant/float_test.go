package quant

import (
	"math"
	"slices"
	"testing"

	"qtool/internal/tensor"
)

var (
	nvfp4 = Format{Type: tensor.Float4E2M1, Symmetric: true, Scales: tensor.Float8E4M3FN}
	mxfp8 = Format{Type: tensor.Float8E4M3FN, Symmetric: true, Scales: tensor.Float8E8M0}
)

func TestRounderAgreesWithTheCodes(t *testing.T) {
	for _, elem := range []tensor.DType{tensor.Float8E4M3FN, tensor.Float8E5M2, tensor.Float4E2M1} {
		f, unit := NewFormat(elem, false), Params{Scale: 1}
		// Every tie is among these, with a neighbour on each side.
		for high := range uint32(1 << 16) {
			for _, bits := range []uint32{high<<16 - 1, high << 16, high<<16 + 1} {
				x := math.Float32frombits(bits)
				if want, got := f.Value(f.Quantize(x, unit), unit), f.Rounder().Nearest(x); got != want && !math.IsNaN(float64(x)) {
					t.Fatalf("%s: %g rounds to %g, want %g", elem, x, got, want)
				}
			}
		}
	}
}

func TestAFloatFormatSpansItsRange(t *testing.T) {
	f := NewFormat(tensor.Float8E4M3FN, false)
	p := f.Fit(-896, 3)
	if lo, hi := f.Range(p); p != (Params{Scale: 2}) || lo != -896 || hi != 896 {
		t.Errorf("got %v, from %g to %g", p, lo, hi)
	}
	e, got := f.PerTensor().With(p), make([]float32, 4)
	e.Dequantize(got, e.Quantize(tensor.Vector[float32](-1e9, 34, 38, 0.001)))
	if want := []float32{-896, 32, 40, 0}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestScalesAreRoundedUpToTheirType(t *testing.T) {
	f := NewFormat(tensor.Int8, true)
	f.Scales = tensor.Float16
	for peak, want := range map[float32]float32{127.01: 1 + 0x1p-10, 127 * 1.2 * 0x1p-24: 0x1p-23, 127 * 0x1p-30: 0x1p-30, 127 << 20: 1 << 20} {
		if got := f.Fit(0, peak).Scale; got != want {
			t.Errorf("a peak of %g has the scale %g, want %g", peak, got, want)
		}
	}
}

func TestSplitScalesAreExact(t *testing.T) {
	scales := []float32{nvfp4.NearestScale(0.3), nvfp4.NearestScale(0.001), nvfp4.ScaleBelow(0.25)}
	coarse, global := nvfp4.SplitScales(tensor.Vector(append(scales, 0x1p-60)...))
	for i, want := range scales {
		if got := coarse.Floats()[i] * global; got != want {
			t.Errorf("scale %d is %g, want %g", i, got, want)
		}
	}
	if coarse.Floats()[3] <= 0 || scales[2] != 0.25*15/16 {
		t.Errorf("got %v from %v", coarse.Floats(), scales)
	}
}

func TestBlocksGetTensorRTsScales(t *testing.T) {
	x := []float32{449, 1, 448, -1, 0, 0}
	for _, c := range []struct {
		format Format
		global float32
		want   []float32
	}{{mxfp8, 1, []float32{2, 1, 0x1p-127}}, {nvfp4, 0.5, []float32{144, 144, 0}}} {
		codes, scales := tensor.New(c.format.Type, 6), tensor.New(c.format.Scales, 3)
		c.format.QuantizeBlocks(codes.Bytes, scales.Bytes, x, c.global)
		if got := codes.Floats(); !slices.Equal(scales.Floats(), c.want) || got[2] != c.format.Type.Range().Largest || got[4] != 0 {
			t.Errorf("%s: the codes %v with the scales %v, want %v", c.format.Type, got, scales.Floats(), c.want)
		}
	}
}
