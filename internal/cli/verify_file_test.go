package cli

import (
	"testing"

	"qtool/internal/ir/irtest"
	"qtool/internal/onnxio"
	"qtool/internal/tensor"
)

func TestOnlyAFloatModelInOneFileIsTimedAsItIs(t *testing.T) {
	b := irtest.New(17)
	float := b.Model(b.Op("Relu", b.Input("x", tensor.Float32, 1)))
	b = irtest.New(17)
	quantized := b.Model(b.Op("QuantizeLinear", b.Input("x", tensor.Float32, 1), tensor.Scalar[float32](1)))
	for _, c := range []struct {
		file *onnxio.File
		want string
	}{
		{&onnxio.File{Model: float, Paths: []string{"m.onnx"}}, "m.onnx"},
		{&onnxio.File{Model: float, Paths: []string{"m.onnx", "m.onnx.data"}}, ""},
		{&onnxio.File{Model: quantized, Paths: []string{"m.onnx"}}, ""},
	} {
		if got := untouchedFile(c.file); got != c.want {
			t.Errorf("%v: got %q, want %q", c.file.Paths, got, c.want)
		}
	}
}
