package backend

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"qtool/internal/config"
	"qtool/internal/plan"
	"qtool/internal/qdq"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// Types is one combination of types that a target runs.
type Types struct {
	Place      config.Place `yaml:"-"`
	Name       string       `yaml:"name"`
	Mode       plan.Mode    `yaml:"mode" enum:"static,dynamic,weight-only" doc:"How activations get their ranges. The default is static."`
	Activation Integers     `yaml:"activation"`
	Weight     Weights      `yaml:"weight"`
	Bias       tensor.DType `yaml:"bias" enum:"int32,float32" doc:"The default is int32 when the mode is static and the types are integers."`
	Emulated   bool         `yaml:"emulated" doc:"The target loads these types but computes in float."`
}

// Integers constrains how a tensor is quantized.
type Integers struct {
	Type      tensor.DType `yaml:"type" enum:"uint2,uint4,int4,uint8,int8,uint16,int16,float4e2m1,float8e4m3fn,float8e5m2"`
	Min       *int32       `yaml:"min" doc:"Smallest integer to use."`
	Max       *int32       `yaml:"max" doc:"Largest integer to use."`
	Symmetric []bool       `yaml:"symmetric" doc:"Allowed symmetries. The first is the default."`
	MinScale  float32      `yaml:"min_scale"`
}

// Weights constrains how a weight is quantized.
type Weights struct {
	Integers      `yaml:",inline"`
	Granularity   []quant.Granularity `yaml:"granularity" enum:"tensor,channel,block" doc:"Allowed granularities. The first is the default."`
	BlockSizes    []int               `yaml:"block_sizes" doc:"Allowed block sizes. The first is the default."`
	WholeBlocks   bool                `yaml:"whole_blocks" doc:"The block size must divide the number of input channels."`
	Scales        tensor.DType        `yaml:"scales" enum:"float8e4m3fn,float8e8m0" doc:"The type of the scales of floats in blocks."`
	TensorRT      bool                `yaml:"tensorrt_operators" doc:"Use TensorRT's operators, to quantize a product's input like its weight during the run and to read float8e8m0 scales."`
	PairSum       int32               `yaml:"pair_sum" doc:"Largest sum of two neighbouring weights of one sign that the target adds without saturating."`
	Packed        bool                `yaml:"packed" doc:"Write blocks as MatMulNBits and GatherBlockQuantized rather than behind DequantizeLinear."`
	AccuracyLevel int                 `yaml:"accuracy_level" enum:"0,1,2,3,4" doc:"MatMulNBits's attribute: 4 lets it quantize its input to 8 bits, block by block."`
}

func (t *Types) complete() error {
	t.Mode = cmp.Or(t.Mode, plan.Static)
	if t.Mode == plan.Static && t.Weight.Type.IsFloat() {
		t.Bias = cmp.Or(t.Bias, tensor.Float32)
	} else if t.Mode == plan.Static {
		t.Bias = cmp.Or(t.Bias, tensor.Int32)
	}
	if len(t.Weight.Granularity) == 0 {
		t.Weight.Granularity = []quant.Granularity{quant.PerChannel, quant.PerTensor}
	}
	if t.Name == "" {
		return t.Place.Errorf("these types need a name")
	}
	if t.Weight.PairSum < 0 || t.Weight.PairSum == 1 {
		return t.Place.Errorf("types %q: pair_sum must be at least 2", t.Name)
	}
	if err := t.Weight.complete(true); err != nil {
		return t.Place.Errorf("types %q: weight: %w", t.Name, err)
	}
	if err := t.checkBlocks(); err != nil {
		return t.Place.Errorf("types %q: %w", t.Name, err)
	}
	if !t.Mode.QuantizesActivations() {
		return nil
	}
	if err := t.Activation.complete(false); err != nil {
		return t.Place.Errorf("types %q: activation: %w", t.Name, err)
	}
	if t.Activation.Type.IsFloat() != t.Weight.Type.IsFloat() || t.Activation.Type.IsFloat() && (t.Mode != plan.Static || t.Bias.IsInteger()) {
		return t.Place.Errorf("types %q: floats need the mode static, floats for both operands and a float32 bias", t.Name)
	}
	if t.Activation.Min != nil || t.Activation.Max != nil {
		return t.Place.Errorf("types %q: an activation cannot have min or max, since QuantizeLinear uses its whole type", t.Name)
	}
	return nil
}

func (t *Types) checkBlocks() error {
	w := &t.Weight
	inBlocks := slices.Contains(w.Granularity, quant.PerBlock)
	switch {
	case (w.Scales != tensor.Undefined) != (inBlocks && w.Type.IsFloat()):
		return errors.New("floats in blocks need scales, and no other weights take them")
	case w.TensorRT && qdq.BlockQuantizerOf(w.Type, w.Scales) == "":
		return errors.New("tensorrt_operators needs float4e2m1 with float8e4m3fn scales, or float8e4m3fn with float8e8m0")
	case !inBlocks && w.Type.Bits() == 2:
		return errors.New("2-bit weights need blocks")
	case !inBlocks:
	case t.Mode != plan.WeightOnly || w.Type.Bits() > 8:
		return errors.New("blocks need the mode weight-only and a type of at most 8 bits")
	case len(w.BlockSizes) == 0 || slices.ContainsFunc(w.BlockSizes, func(n int) bool { return n < 8 || n > 4096 || n%8 != 0 }):
		return errors.New("blocks need block_sizes, each a multiple of 8 up to 4096")
	case slices.ContainsFunc(w.BlockSizes, func(n int) bool { return n*w.Type.Bits()%32 != 0 }):
		return errors.New("2-bit blocks need block_sizes that are multiples of 16")
	case w.Packed && (w.Type.IsSigned() || w.Type.IsFloat()):
		return errors.New("packed blocks need an unsigned type")
	}
	return nil
}

func (n *Integers) complete(symmetric bool) error {
	if len(n.Symmetric) == 0 {
		n.Symmetric = []bool{symmetric || n.Type.IsFloat()}
	}
	if n.Type == tensor.Undefined {
		return fmt.Errorf("the key %q is missing", "type")
	}
	if n.Type.IsFloat() {
		if n.Min != nil || n.Max != nil || slices.Contains(n.Symmetric, false) {
			return fmt.Errorf("%s is symmetric, and has no min or max", n.Type)
		}
		return nil
	}
	whole, s := quant.NewFormat(n.Type, false), n.Format(false)
	if s.Min < whole.Min || s.Max > whole.Max || s.Max-s.Min < 2 {
		return fmt.Errorf("%d to %d is not a usable range of %s", s.Min, s.Max, n.Type)
	}
	return nil
}

// Format returns the scheme that these constraints give.
func (n *Integers) Format(symmetric bool) quant.Format {
	s := quant.NewFormat(n.Type, symmetric)
	s.MinScale = n.MinScale
	if n.Min != nil {
		s.Min = *n.Min
	}
	if n.Max != nil {
		s.Max = *n.Max
	}
	return s
}
