package backend

import (
	"cmp"
	"fmt"

	"qtool/internal/config"
	"qtool/internal/plan"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// Granularity says how many scales a weight has.
type Granularity string

// The granularities.
const (
	PerTensor  Granularity = "tensor"
	PerChannel Granularity = "channel"
	PerBlock   Granularity = "block"
)

// Types is one combination of types that a target runs.
type Types struct {
	Place      config.Place `yaml:"-"`
	Name       string       `yaml:"name"`
	Mode       plan.Mode    `yaml:"mode" enum:"static,dynamic,weight-only" doc:"How activations get their ranges. The default is static."`
	Activation Integers     `yaml:"activation"`
	Weight     Weights      `yaml:"weight"`
	Bias       tensor.DType `yaml:"bias" enum:"int32,float32" doc:"The default is int32 when the mode is static."`
	Emulated   bool         `yaml:"emulated" doc:"The target loads these types but computes in float."`
}

// Integers constrains how a tensor is quantized.
type Integers struct {
	Type      tensor.DType `yaml:"type" enum:"uint4,int4,uint8,int8,uint16,int16"`
	Min       *int32       `yaml:"min" doc:"Smallest integer to use."`
	Max       *int32       `yaml:"max" doc:"Largest integer to use."`
	Symmetric []bool       `yaml:"symmetric" doc:"Allowed symmetries. The first is the default."`
	MinScale  float32      `yaml:"min_scale"`
}

// Weights constrains how a weight is quantized.
type Weights struct {
	Integers    `yaml:",inline"`
	Granularity []Granularity `yaml:"granularity" enum:"tensor,channel,block" doc:"Allowed granularities. The first is the default."`
	BlockSizes  []int         `yaml:"block_sizes" doc:"Allowed block sizes. The first is the default."`
	PairSum     int32         `yaml:"pair_sum" doc:"Largest sum of two neighbouring weights of one sign that the target adds without saturating."`
}

func (t *Types) complete() error {
	t.Mode = cmp.Or(t.Mode, plan.Static)
	if t.Mode == plan.Static {
		t.Bias = cmp.Or(t.Bias, tensor.Int32)
	}
	if len(t.Weight.Granularity) == 0 {
		t.Weight.Granularity = []Granularity{PerChannel, PerTensor}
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
	if t.Mode == plan.WeightOnly {
		return nil
	}
	if err := t.Activation.complete(false); err != nil {
		return t.Place.Errorf("types %q: activation: %w", t.Name, err)
	}
	if t.Activation.Min != nil || t.Activation.Max != nil {
		return t.Place.Errorf("types %q: an activation cannot have min or max, since QuantizeLinear uses its whole type", t.Name)
	}
	return nil
}

func (n *Integers) complete(symmetric bool) error {
	if len(n.Symmetric) == 0 {
		n.Symmetric = []bool{symmetric}
	}
	if n.Type == tensor.Undefined {
		return fmt.Errorf("the key %q is missing", "type")
	}
	whole, s := quant.NewScheme(n.Type, false), n.Scheme(false)
	if s.Min < whole.Min || s.Max > whole.Max || s.Max-s.Min < 2 {
		return fmt.Errorf("%d to %d is not a usable range of %s", s.Min, s.Max, n.Type)
	}
	return nil
}

// Scheme returns the scheme that these constraints give.
func (n *Integers) Scheme(symmetric bool) quant.Scheme {
	s := quant.NewScheme(n.Type, symmetric)
	s.MinScale = n.MinScale
	if n.Min != nil {
		s.Min = *n.Min
	}
	if n.Max != nil {
		s.Max = *n.Max
	}
	return s
}
