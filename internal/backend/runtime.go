package backend

import (
	"slices"

	"qtool/internal/config"
	"qtool/internal/tensor"
)

// Runtime holds what a target makes of a model when it loads it, which is chiefly of use to inspection.
type Runtime struct {
	Types             []Types        `yaml:"types" doc:"Further combinations of types, for the patterns of this section."`
	Patterns          []Pattern      `yaml:"patterns" doc:"Further units that the target runs on integers, and that qtool does not write."`
	Refuses           []string       `yaml:"refuses" doc:"Operators that the target does not load."`
	RefusesDoubles    bool           `yaml:"refuses_doubles" doc:"It does not load a node that reads or writes float64."`
	RefusesFloats     []tensor.DType `yaml:"refuses_floats" enum:"float4e2m1,float8e4m3fn,float8e4m3fnuz,float8e5m2,float8e5m2fnuz,float8e8m0" doc:"Types for which it does not load a DequantizeLinear."`
	MaxOpset          int            `yaml:"max_opset" doc:"The newest opset in which the target loads a quantized model."`
	RefusesOtherTypes bool           `yaml:"refuses_other_types" doc:"A model does not load if it has an integer operator, or Q/DQ with a type or a zero point that the types do not allow."`
	Failures          []Failure      `yaml:"failures" doc:"Units that the target turns into an integer operator that then fails."`

	MovesAcross     []string       `yaml:"moves_across" doc:"Operators across which the target moves a per-tensor QuantizeLinear or DequantizeLinear."`
	MovesUntil      map[string]int `yaml:"moves_until" doc:"The last opset in which that holds, for the operators that have one."`
	ConvertsInt8    bool           `yaml:"converts_int8" doc:"An int8 activation with one reader is rewritten as uint8."`
	MergesBias      bool           `yaml:"merges_bias" doc:"A MatMul and the Add after it become a Gemm when their shapes are fixed."`
	AnyBias         bool           `yaml:"any_bias" doc:"A bias may be float or int32, whatever the types say."`
	ChecksBiasScale bool           `yaml:"checks_bias_scale" doc:"A layer runs in float unless its bias has the scale input scale x weight scale."`
	NoZeroPoints    []string       `yaml:"no_zero_points" doc:"Operators that run on integers only where the zero point of their input is 0."`
	NeedsSymmetry   bool           `yaml:"needs_symmetry" doc:"Signed integers that the types list only as symmetric must have zero point 0."`
	BlockedWeights  Blocks         `yaml:"blocked_weights" doc:"The 4-bit weights that a MatMul reads without dequantizing them first."`

	Traps         []Trap            `yaml:"traps" enum:"bias-scale,weight-axis,zero-points,axis-constant,double-pair,dynamic-shape,negative-index,narrowed-input,padded-max-pool,half-quantizer,fused-extreme,uneven-branches,nested-quantizer,shared-codes,widened-halves" doc:"The faults of valid models to look for."`
	Versions      map[string]string `yaml:"versions" doc:"For a trap that only some versions of the target have, those versions."`
	SoftmaxSteps  float32           `yaml:"softmax_steps" doc:"An integer Softmax is wrong when 1 / scale exceeds this times the length of its axis."`
	MaxMultiplier float32           `yaml:"max_multiplier" doc:"Input scale x weight scale / output scale must be below this."`
}

// Failure is an operator whose integer form works only under conditions that the target does not check.
type Failure struct {
	Place    config.Place `yaml:"-"`
	Op       string       `yaml:"op"`
	Needs    Conditions   `yaml:"needs"`
	Wrong    bool         `yaml:"wrong" doc:"It gives wrong results, and no error."`
	Versions string       `yaml:"versions" doc:"The versions of the target that fail, if not all do."`
}

// Blocks bounds the sizes of a weight's blocks, which are powers of two. Without Min, the backend's
// weight-only types say which blocks it runs.
type Blocks struct {
	Min     int  `yaml:"min"`
	MaxSafe int  `yaml:"max_safe" doc:"Larger blocks are fused too, and give wrong results."`
	Gemm    bool `yaml:"gemm" doc:"A Gemm without transposes reads such blocks too."`
}

// Trap names a way in which a valid model goes wrong on a target.
type Trap string

// The traps that a backend lists.
const (
	BiasScale       Trap = "bias-scale"
	WeightAxis      Trap = "weight-axis"
	ZeroPoints      Trap = "zero-points"
	AxisConstant    Trap = "axis-constant"
	DoublePair      Trap = "double-pair"
	DynamicShape    Trap = "dynamic-shape"
	NegativeIndex   Trap = "negative-index"
	NarrowedInput   Trap = "narrowed-input"
	PaddedMaxPool   Trap = "padded-max-pool"
	HalfQuantizer   Trap = "half-quantizer"
	FusedExtreme    Trap = "fused-extreme"
	UnevenBranches  Trap = "uneven-branches"
	NestedQuantizer Trap = "nested-quantizer"
	SharedCodes     Trap = "shared-codes"
	WidenedHalves   Trap = "widened-halves"
)

// Has reports whether the target has a trap.
func (r *Runtime) Has(t Trap) bool { return slices.Contains(r.Traps, t) }

// Moves reports whether the target moves a per-tensor Q or DQ across an operator.
func (r *Runtime) Moves(op string, opset int) bool {
	last, limited := r.MovesUntil[op]
	return slices.Contains(r.MovesAcross, op) && (!limited || opset <= last)
}

// MergeLosesIntegers reports whether a MatMul on an input of this rank falls back to float once its bias is merged:
// the target then puts a Reshape before it, which the input's DQ must cross.
func (r *Runtime) MergeLosesIntegers(rank, opset int) bool {
	return r.MergesBias && rank != 2 && !r.Moves("Reshape", opset)
}

// completeRuntime resolves the section's patterns, which may name the backend's types as well as its own.
func (b *Backend) completeRuntime() error {
	r := &b.Runtime
	for i := range r.Types {
		if err := r.Types[i].complete(); err != nil {
			return err
		}
	}
	both := &Backend{Types: slices.Concat(b.Types, r.Types), Patterns: b.Patterns}
	for i := range r.Patterns {
		if err := both.complete(&r.Patterns[i]); err != nil {
			return err
		}
	}
	for _, f := range r.Failures {
		if f.Op == "" {
			return f.Place.Errorf("a failure needs an op")
		}
	}
	return nil
}
