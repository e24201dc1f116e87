package tensor

import (
	"math"
	"testing"
)

func encodeOne(t DType, x float64, r Rounding) uint8 {
	out := New(t)
	EncodeMinifloats(out, []float64{x}, r)
	return out.Bytes[0]
}

func TestEveryMinifloatCodeSurvivesARoundTrip(t *testing.T) {
	for _, d := range []DType{Float8E4M3FN, Float8E4M3FNUZ, Float8E5M2, Float8E5M2FNUZ, Float8E8M0, Float4E2M1} {
		for code := range 1 << d.Bits() {
			x := float64((&Tensor{Type: d, Bytes: []byte{byte(code)}}).Floats()[0])
			if got := encodeOne(d, x, Rounding{Overflow: true}); int(got) != code && !math.IsNaN(x) {
				t.Errorf("%s: code %#x reads as %v, which is written as %#x", d, code, x, got)
			}
		}
	}
}

func TestMinifloatRounding(t *testing.T) {
	nan, inf := math.NaN(), math.Inf(1)
	overflow := Rounding{Overflow: true}
	for _, c := range []struct {
		to      DType
		r       Rounding
		x, want float64
	}{
		{Float8E4M3FN, Rounding{}, 1e6, 448},
		{Float8E4M3FN, Rounding{}, -inf, -448},
		{Float8E4M3FN, overflow, 464, 448},
		{Float8E4M3FN, overflow, 465, nan},
		{Float8E4M3FN, Rounding{}, 17, 16},
		{Float8E4M3FN, Rounding{}, 19, 20},
		{Float8E4M3FN, Rounding{}, 0x1.8p-9, 0x1p-8},
		{Float8E4M3FNUZ, Rounding{}, 1e6, 240},
		{Float8E4M3FNUZ, Rounding{}, -1e-9, 0},
		{Float8E5M2, Rounding{}, inf, 57344},
		{Float8E5M2, overflow, -1e6, -inf},
		{Float8E5M2, Rounding{}, nan, nan},
		{Float8E5M2FNUZ, overflow, 1e6, nan},
		{Float4E2M1, overflow, 100, 6},
		{Float4E2M1, Rounding{}, -2.5, -2},
		{Float4E2M1, Rounding{}, 0.75, 1},
		{Float8E8M0, Rounding{}, 1.1, 2},
		{Float8E8M0, Rounding{}, 0, 0x1p-127},
		{Float8E8M0, Rounding{}, inf, 0x1p127},
		{Float8E8M0, overflow, 0, nan},
		{Float8E8M0, Rounding{Mode: RoundDown}, 1.9, 1},
		{Float8E8M0, Rounding{Mode: RoundNearest}, 1.4, 1},
		{Float8E8M0, Rounding{Mode: RoundNearest}, 1.5, 2},
	} {
		got := float64((&Tensor{Type: c.to, Bytes: []byte{encodeOne(c.to, c.x, c.r)}}).Floats()[0])
		if got != c.want && (!math.IsNaN(got) || !math.IsNaN(c.want)) {
			t.Errorf("%v as %s with %+v = %v, want %v", c.x, c.to, c.r, got, c.want)
		}
	}
}
