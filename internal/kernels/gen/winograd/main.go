// Command winograd generates the transforms of Winograd's convolution.
package main

//go:generate go run . -out ../../winograd_amd64.s -stubs ../../winograd_stubs_amd64.go -pkg kernels

import (
	"fmt"
	"math"
	"slices"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"qtool/internal/kernels/gen/neon"
	"qtool/internal/kernels/gen/simd"
)

// These agree with mixing.go in the kernels package.
var (
	inputs  = [][]float32{{4, 0, -5, 0, 1, 0}, {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0}, {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}}
	filters = [][]float32{{1. / 4, 0, 0}, {-1. / 6, -1. / 6, -1. / 6}, {-1. / 6, 1. / 6, -1. / 6}, {1. / 24, 1. / 12, 1. / 6}, {1. / 24, -1. / 12, 1. / 6}, {0, 0, 1}}
	outputs = [][]float32{{1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}}
)

func main() {
	simd.Declarations("mixing.go")
	for _, isa := range simd.All {
		mix(isa, "mixInputs", inputs)
		mix(isa, "mixFilters", filters)
		mix(isa, "mixOutputs", outputs)
	}
	Generate()

	mixNEON("mixInputs", inputs)
	mixNEON("mixFilters", filters)
	mixNEON("mixOutputs", outputs)
	neon.Generate("winograd")
}

func mix(isa simd.ISA, name string, matrix [][]float32) {
	args := simd.Routine(name+isa.Name, "mixing")
	factors := splatFactors(isa, matrix)
	dst, src, dstStep, srcStep := args.Base("dst"), args.Base("src"), args.Bytes("dstStep"), args.Bytes("srcStep")
	simd.Repeat("group", args.Int("groups"), func() {
		at, end := simd.Copy(U32(0)), args.Bytes("length")
		Label("vector")
		from, to := simd.Copy(src), simd.Copy(dst)
		var terms []reg.VecVirtual
		for range matrix[0] {
			terms = append(terms, isa.Whole().Load(Mem{Base: from, Index: at, Scale: 1}))
			ADDQ(srcStep, from)
		}
		for _, row := range matrix {
			VMOVUPS(weightedSum(isa, row, terms, factors), Mem{Base: to, Index: at, Scale: 1})
			ADDQ(dstStep, to)
		}
		ADDQ(Imm(uint64(isa.Bytes)), at)
		CMPQ(at, end)
		JL(LabelRef("vector"))
		ADDQ(args.Bytes("srcGroup"), src)
		ADDQ(args.Bytes("dstGroup"), dst)
	})
	VZEROUPPER()
	RET()
}

var constants = map[float32]Mem{}

// distinctFactors returns the factors that need a register: all but 0, 1 and -1.
func distinctFactors(matrix [][]float32) (factors []float32) {
	for _, f := range slices.Concat(matrix...) {
		if f != 0 && f*f != 1 && !slices.Contains(factors, f) {
			factors = append(factors, f)
		}
	}
	return factors
}

func splatFactors(isa simd.ISA, matrix [][]float32) map[float32]reg.VecVirtual {
	factors := map[float32]reg.VecVirtual{}
	for _, f := range distinctFactors(matrix) {
		if _, declared := constants[f]; !declared {
			constants[f] = ConstData(fmt.Sprintf("factor%08x", math.Float32bits(f)), U32(math.Float32bits(f)))
		}
		factors[f] = isa.Splat(constants[f])
	}
	return factors
}

// weightedSum needs a row whose first factor other than 0 is not -1.
func weightedSum(isa simd.ISA, row []float32, terms []reg.VecVirtual, factors map[float32]reg.VecVirtual) reg.VecVirtual {
	sum, first := isa.Vector(), true
	for j, f := range row {
		switch {
		case f == 0:
			continue
		case first && f == 1:
			VMOVAPS(terms[j], sum)
		case first:
			VMULPS(factors[f], terms[j], sum)
		case f == 1:
			VADDPS(terms[j], sum, sum)
		case f == -1:
			VSUBPS(terms[j], sum, sum)
		default:
			VFMADD231PS(factors[f], terms[j], sum)
		}
		first = false
	}
	return sum
}
