package quant

import (
	"slices"
	"testing"

	"qtool/internal/tensor"
)

func TestEncodingsOfEachGranularity(t *testing.T) {
	bytes := NewFormat(tensor.Uint8, false)
	values := tensor.Of([]float32{1, 2, 3, 4, 6, 8}, 2, 3)
	for name, c := range map[string]struct {
		encoding Encoding
		codes    []byte
	}{
		"tensor":  {bytes.PerTensor().With(Params{0.5, 10}), []byte{12, 14, 16, 18, 22, 26}},
		"rows":    {bytes.PerChannel(0).With(Params{1, 0}, Params{2, 100}), []byte{1, 2, 3, 102, 103, 104}},
		"columns": {bytes.PerChannel(1).With(Params{1, 0}, Params{2, 5}, Params{0.25, 0}), []byte{1, 6, 12, 4, 8, 32}},
		"blocks":  {bytes.PerBlock(1, 2).With(Params{1, 0}, Params{3, 0}, Params{2, 1}, Params{4, 0}), []byte{1, 2, 1, 3, 4, 2}},
	} {
		codes := c.encoding.Quantize(values)
		if !slices.Equal(codes.Bytes, c.codes) {
			t.Errorf("%s: the codes are %v, want %v", name, codes.Bytes, c.codes)
		}
		back := make([]float32, values.Len())
		if c.encoding.Dequantize(back, codes); !slices.Equal(back, values.Floats()) {
			t.Errorf("%s: the codes stand for %v, want %v", name, back, values.Floats())
		}
	}
}

func TestRoundTripRoundsTiesToEvenAndSaturates(t *testing.T) {
	for elem, want := range map[tensor.DType][]float32{tensor.Int8: {0, 2, -128, 127}, tensor.Int16: {0, 2, -500, 500}} {
		got := make([]float32, 4)
		NewFormat(elem, true).RoundTrip(got, []float32{0.5, 1.5, -500, 500}, Params{Scale: 1})
		if !slices.Equal(got, want) {
			t.Errorf("%s gives %v, want %v", elem, got, want)
		}
	}
}

func TestAWideScalarDequantizes(t *testing.T) {
	e, got := NewFormat(tensor.Uint16, false).PerTensor().With(Params{0.5, 2}), make([]float32, 1)
	if e.Dequantize(got, e.Quantize(tensor.Scalar[float32](300))); got[0] != 300 {
		t.Errorf("got %g", got[0])
	}
}

func TestRowsDequantizeAsTheyDoInTheWhole(t *testing.T) {
	format, codes := NewFormat(tensor.Int8, true), tensor.Of([]int8{1, 2, 3, 4, 5, 6, 7, 8, 9}, 3, 3)
	params := []Params{{Scale: 1}, {Scale: 10}, {Scale: 100}}
	for _, e := range []Encoding{format.PerTensor().With(params[1]), format.PerChannel(0).With(params...), format.PerChannel(1).With(params...)} {
		whole, part := make([]float32, 9), make([]float32, 6)
		e.Dequantize(whole, codes)
		if e.Rows(1, 3).Dequantize(part, codes.Rows(1, 3)); !slices.Equal(part, whole[3:]) {
			t.Errorf("%v: got %v, want %v", e.Scheme, part, whole[3:])
		}
	}
}
