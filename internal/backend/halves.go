package backend

import (
	"fmt"
	"slices"
	"strings"

	"qtool/internal/tensor"
)

// Halves says what a target makes of 16-bit floats.
type Halves struct {
	Types      []tensor.DType `yaml:"types" enum:"float16,bfloat16" doc:"The 16-bit floats that the target loads."`
	Default    tensor.DType   `yaml:"default" enum:"float32,float16,bfloat16" doc:"The type of whatever is not quantized, unless the recipe has a remainder."`
	Quantizers bool           `yaml:"quantizers" doc:"QuantizeLinear and DequantizeLinear of activations may have these types too."`
	Emulated   bool           `yaml:"emulated" doc:"The target loads these types but computes in float32."`
}

// Require fails unless can holds for b. The error names the shipped backends for which it does.
func (b *Backend) Require(what string, can func(*Backend) bool) error {
	if can(b) {
		return nil
	}
	capable := slices.DeleteFunc(Backends.Shipped(), func(name string) bool {
		other, err := Load(name)
		return err != nil || !can(other)
	})
	if len(capable) == 0 {
		return fmt.Errorf("%s cannot load %s, nor can any shipped backend", b.Name, what)
	}
	return fmt.Errorf("%s cannot load %s; --backend %s can", b.Name, what, strings.Join(capable, " or "))
}
