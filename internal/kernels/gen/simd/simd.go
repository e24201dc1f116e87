// Package simd holds what the generators share for x86, as package neon does for arm64. Each other sibling
// directory is one program that writes one family's assembly and declarations into the kernels package.
package simd

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/reg"
)

// ISA is a vector instruction set.
type ISA struct {
	// Name ends the names of the routines that use it.
	Name string
	// Bytes is the width of a vector.
	Bytes int
}

// The instruction sets that routines are generated for.
var (
	AVX2   = ISA{"AVX2", 32}
	AVX512 = ISA{"AVX512", 64}
	All    = []ISA{AVX2, AVX512}
)

// Lanes is the number of 32-bit elements in a vector.
func (s ISA) Lanes() int { return s.Bytes / 4 }

// Registers is the number of vector registers.
func (s ISA) Registers() int {
	if s == AVX512 {
		return 32
	}
	return 16
}

// Vector returns a new virtual vector register.
func (s ISA) Vector() reg.VecVirtual {
	if s == AVX512 {
		return build.ZMM()
	}
	return build.YMM()
}
