package inspect

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"qtool/internal/backend"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/tensor"
)

var (
	uint8Middle, uint8Low = tensor.Scalar[uint8](128), tensor.Scalar[uint8](0)
	int8Middle, int8Off   = tensor.Scalar[int8](0), tensor.Scalar[int8](5)
	scalar                = tensor.Scalar[float32]
)

// sketch builds small quantized models on the input x.
type sketch struct {
	*irtest.Builder
	x *ir.Value
}

func newSketch() sketch {
	b := irtest.New(21)
	return sketch{b, b.Input("x", tensor.Float32, 1, 2, 2, 2)}
}

func (s sketch) pair(v *ir.Value, scale float32, zero *tensor.Tensor) *ir.Value {
	return s.Op("DequantizeLinear", s.Op("QuantizeLinear", v, scalar(scale), zero), scalar(scale), zero)
}

func (s sketch) in() *ir.Value { return s.pair(s.x, 0.1, uint8Middle) }

func (s sketch) out(v *ir.Value) *ir.Value { return s.pair(v, 0.2, uint8Middle) }

func filled(value int32, elem tensor.DType, shape ...int) *tensor.Tensor {
	return tensor.Cast(tensor.Of(slices.Repeat([]int32{value}, tensor.Count(shape)), shape...), elem)
}

// weight is that of a 1 x 1 convolution, with scale 0.5.
func (s sketch) weight(value int32, elem tensor.DType) *ir.Value {
	return s.Op("DequantizeLinear", filled(value, elem, 2, 2, 1, 1), scalar(0.5))
}

func (s sketch) conv(x *ir.Value, rest ...any) *ir.Value {
	return s.Op("Conv", append([]any{x, s.weight(1, tensor.Int8)}, rest...)...)
}

func (s sketch) convByChannel(axis int, zeros ...int8) *ir.Value {
	w := s.Op("DequantizeLinear", filled(1, tensor.Int8, 2, 2, 1, 1), tensor.Vector[float32](1, 2), tensor.Vector(zeros...), ir.Int("axis", axis))
	return s.out(s.Op("Conv", s.in(), w))
}

func (s sketch) bias(scale float32) *ir.Value {
	return s.Op("DequantizeLinear", filled(1, tensor.Int32, 2), scalar(scale))
}

func (s sketch) linear(bias *ir.Value) *ir.Value {
	return s.Op("Add", s.Op("MatMul", s.in(), s.Op("DequantizeLinear", filled(1, tensor.Int8, 2, 2), scalar(0.5))), bias)
}

func (s sketch) blocked(size int) *ir.Value {
	w := s.Op("DequantizeLinear", filled(1, tensor.Int4, 2, 2), tensor.New(tensor.Float32, 1, 2), ir.Int("axis", 0), ir.Int("block_size", size))
	return s.Op("MatMul", s.x, w)
}

func (s sketch) integerMatMul(weight int32) *ir.Value {
	return s.Op("MatMulInteger", s.Node("DynamicQuantizeLinear", 3, s.x).Output(0), filled(weight, tensor.Int8, 2, 2))
}

func judgeFor(t *testing.T, m *ir.Model, name string) *Target {
	t.Helper()
	b, err := backend.Load(name)
	if err != nil {
		t.Fatal(err)
	}
	target, err := Judge(m, b)
	if err != nil {
		t.Fatal(err)
	}
	return target
}

type drawing func(s sketch) *ir.Value

func (d drawing) judged(t *testing.T, backend string) *Target {
	t.Helper()
	s := newSketch()
	return judgeFor(t, s.Model(d(s)), backend)
}

func TestVerdicts(t *testing.T) {
	const ort = "onnxruntime"
	for i, c := range []struct {
		backend, node string
		runs          Runs
		reason        string
		draw          drawing
	}{
		{ort, "Conv", OnIntegers, "uint8 x int8", func(s sketch) *ir.Value { return s.out(s.conv(s.in())) }},
		{ort, "Conv", OnIntegers, "", func(s sketch) *ir.Value { return s.out(s.Op("Identity", s.conv(s.Op("Transpose", s.in())))) }},
		{ort, "Conv", Fallback, "output is not quantized", func(s sketch) *ir.Value { return s.conv(s.in()) }},
		{ort, "Conv", Fallback, "input 0 is not quantized", func(s sketch) *ir.Value { return s.out(s.conv(s.x)) }},
		{ort, "MatMul", Fallback, "scales are float16", func(s sketch) *ir.Value {
			scale := tensor.Cast(scalar(0.5), tensor.Float16)
			q := s.Op("QuantizeLinear", s.Input("half", tensor.Float16, 2, 2), scale, uint8Middle)
			return s.Op("MatMul", s.Op("DequantizeLinear", q, scale, uint8Middle), s.Op("DequantizeLinear", filled(1, tensor.Int8, 2, 2), scale))
		}},
		{ort, "Conv", InFloat, "no input", func(s sketch) *ir.Value { return s.Op("Conv", s.x, s.Weight(2, 2, 1, 1)) }},
		{ort, "Conv", Fallback, "another reader", func(s sketch) *ir.Value { y := s.conv(s.in()); return s.Op("Sub", y, s.out(y)) }},
		{ort, "Conv", OnIntegers, "uint8", func(s sketch) *ir.Value { return s.pair(s.conv(s.pair(s.x, 1, int8Middle)), 1, int8Middle) }},
		{ort, "Conv", Fallback, "several readers", func(s sketch) *ir.Value {
			x := s.pair(s.x, 1, int8Middle)
			return s.Op("Sub", x, s.pair(s.conv(x), 1, int8Middle))
		}},
		{ort, "Relu", Fused, "", func(s sketch) *ir.Value { return s.pair(s.Op("Relu", s.conv(s.in())), 1, uint8Low) }},
		{ort, "Conv", Fallback, "bounds of the Relu", func(s sketch) *ir.Value { return s.out(s.Op("Relu", s.conv(s.in()))) }},
		{ort, "Conv", Fallback, "bounds of the Clip", func(s sketch) *ir.Value {
			return s.pair(s.Op("Clip", s.conv(s.in()), scalar(0), scalar(6)), 7.0/255, uint8Low)
		}},
		{ort, "MatMul", Fallback, "becomes a Gemm", func(s sketch) *ir.Value { return s.linear(s.Weight(2)) }},
		{ort, "Add", Fused, "", func(s sketch) *ir.Value { return s.linear(s.bias(0.05)) }},
		{ort, "Flatten", Fallback, "differ in scale", func(s sketch) *ir.Value { return s.out(s.Op("Flatten", s.in())) }},
		{ort, "MatMul", WeightOnly, "blocks of 32", func(s sketch) *ir.Value { return s.blocked(32) }},
		{ort, "MatMul", Fallback, "power of two", func(s sketch) *ir.Value { return s.blocked(24) }},
		{ort, "MatMulInteger", OnIntegers, "", func(s sketch) *ir.Value { return s.integerMatMul(1) }},
		{"xnnpack", "Conv", Fallback, "uint8 activations and int8 weights", func(s sketch) *ir.Value { return s.out(s.conv(s.in())) }},
		{"xnnpack", "Softmax", Fallback, "scale 0.00390625", func(s sketch) *ir.Value { return s.out(s.Op("Softmax", s.in())) }},
		{"tensorrt", "MatMul", WeightOnly, "", func(s sketch) *ir.Value { return s.blocked(64) }},
		{"tensorrt", "MatMul", Fallback, "blocks of 32", func(s sketch) *ir.Value { return s.blocked(32) }},
		{"tensorrt", "MatMulInteger", Refused, "", func(s sketch) *ir.Value { return s.integerMatMul(1) }},
		{"tensorrt", "DequantizeLinear", Refused, "zero point", func(s sketch) *ir.Value { return s.conv(s.pair(s.x, 1, int8Off)) }},
		{"tensorrt", "Conv", Fallback, "bias is not float", func(s sketch) *ir.Value { return s.conv(s.pair(s.x, 1, int8Middle), s.bias(0.5)) }},
		{"tensorrt", "Relu", Fused, "", func(s sketch) *ir.Value {
			x := s.pair(s.x, 1, int8Middle)
			return s.Op("Relu", s.Op("Add", s.conv(x), x))
		}},
		{"openvino", "Conv", OnIntegers, "", func(s sketch) *ir.Value { return s.conv(s.in(), s.bias(0.05)) }},
		{"openvino", "Conv", Fallback, "axis 1, not 0", func(s sketch) *ir.Value { return s.convByChannel(1, 0, 0) }},
	} {
		nodes := c.draw.judged(t, c.backend).Nodes
		k := slices.IndexFunc(nodes, func(v Verdict) bool { return v.Name == c.node })
		if k < 0 || nodes[k].Runs != c.runs || !strings.Contains(nodes[k].Reason, c.reason) {
			t.Errorf("case %d: want %s %s on %s because of %q, got %+v", i, c.node, c.runs, c.backend, c.reason, nodes)
		}
	}
}

func TestTraps(t *testing.T) {
	const ort, none = "onnxruntime", ""
	heavy := func(weight int32) drawing {
		return func(s sketch) *ir.Value { return s.out(s.Op("Conv", s.in(), s.weight(weight, tensor.Int8))) }
	}
	for i, c := range []struct {
		backend string
		want    backend.Trap
		draw    drawing
	}{
		{ort, none, func(s sketch) *ir.Value { return s.out(s.conv(s.in(), s.bias(0.05))) }},
		{ort, backend.BiasScale, func(s sketch) *ir.Value { return s.out(s.conv(s.in(), s.bias(0.06))) }},
		{ort, backend.BiasScale, func(s sketch) *ir.Value { return s.linear(s.bias(0.06)) }},
		{ort, none, func(s sketch) *ir.Value { return s.convByChannel(-4, 3, 3) }},
		{ort, backend.WeightAxis, func(s sketch) *ir.Value { return s.convByChannel(1, 0, 0) }},
		{ort, backend.ZeroPoints, func(s sketch) *ir.Value { return s.convByChannel(0, 0, 1) }},
		{ort, none, heavy(-64)},
		{ort, saturation, heavy(-65)},
		{"onnxruntime-avx2", saturation, heavy(65)},
		{"onnxruntime-vnni", none, heavy(127)},
		{ort, saturation, func(s sketch) *ir.Value { return s.integerMatMul(100) }},
		{ort, saturation, func(s sketch) *ir.Value {
			return s.out(s.Op("Conv", s.in(), s.pair(s.Const(filled(1, tensor.Float32, 2, 2, 1, 1)), 0.01, int8Middle)))
		}},
		{ort, floatWeight, func(s sketch) *ir.Value { return s.out(s.Op("Conv", s.in(), s.Weight(2, 2, 1, 1))) }},
		{ort, none, func(s sketch) *ir.Value { return s.pair(s.Op("Softmax", s.in()), 1.0/256, uint8Low) }},
		{ort, softmaxScale, func(s sketch) *ir.Value { return s.pair(s.Op("Softmax", s.in()), 1.0/300, uint8Low) }},
		{ort, blockSize, func(s sketch) *ir.Value { return s.blocked(512) }},
		{ort, backend.DoublePair, func(s sketch) *ir.Value { return s.out(s.in()) }},
		{ort, backend.AxisConstant, func(s sketch) *ir.Value {
			return s.out(s.Op("Add", s.in(), s.Op("DequantizeLinear", filled(1, tensor.Uint8, 2), tensor.Vector[float32](1, 2), ir.Int("axis", 0))))
		}},
		{ort, failingOperator, func(s sketch) *ir.Value {
			return s.out(s.Op("AveragePool", s.in(), ir.Ints("kernel_shape", 1, 1), ir.Ints("dilations", 1, 1)))
		}},
		{"xnnpack", largeMultiplier, func(s sketch) *ir.Value { return s.pair(s.conv(s.pair(s.x, 1, int8Middle)), 0.001, int8Middle) }},
		{"qnn", backend.DynamicShape, func(s sketch) *ir.Value { return s.out(s.Input("free", tensor.Float32, -1)) }},
		{"qnn", none, func(s sketch) *ir.Value { return s.Op("Gather", s.in(), tensor.Scalar[int64](-1)) }},
		{"openvino", backend.FusedExtreme, func(s sketch) *ir.Value { return s.out(s.Op("GlobalMaxPool", s.x)) }},
		{"tensorrt", backend.WidenedHalves, func(s sketch) *ir.Value {
			return s.pair(s.Op("Cast", s.Input("half", tensor.Float16, 2), ir.Int("to", int(tensor.Float32))), 1, int8Middle)
		}},
	} {
		traps := c.draw.judged(t, c.backend).Traps
		if c.want == none && len(traps) > 0 || c.want != none && (len(traps) != 1 || traps[0].Kind != c.want) {
			t.Errorf("case %d: want the trap %q on %s, got %+v", i, c.want, c.backend, traps)
		}
	}
}

func TestABackendFileAloneDecides(t *testing.T) {
	path := filepath.Join(t.TempDir(), "npu.yaml")
	config := "format: 1\nextends: onnxruntime\nruntime:\n  patterns: [{name: tanh, match: [Tanh]}]\n  refuses: [Neg]\n"
	if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	draw := drawing(func(s sketch) *ir.Value { return s.Op("Neg", s.out(s.Op("Tanh", s.in()))) })
	for name, want := range map[string][]Runs{"onnxruntime": {Fallback, InFloat}, path: {OnIntegers, Refused}} {
		if got := draw.judged(t, name).Nodes; got[0].Runs != want[0] || got[1].Runs != want[1] {
			t.Errorf("%s: got %+v, want %v", name, got, want)
		}
	}
}
