// Command noise generates the routines that sum the differences between two tensors.
package main

//go:generate go run . -out ../../noise_amd64.s -stubs ../../noise_stubs_amd64.go -pkg kernels

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"qtool/internal/kernels/gen/neon"
	"qtool/internal/kernels/gen/simd"
)

const (
	differencesSignature = "func(want, got []float32, lanes *[5][16]float32)"
	roundTripSignature   = "func(bounded, rounded, src []float32, grid *[5]float32, lanes *[5][16]float32)"
)

func main() {
	for _, isa := range simd.All {
		differences(isa)
		roundTrip(isa)
	}
	build.Generate()

	differencesNEON()
	roundTripNEON()
	neon.Generate("noise")
}

func differences(isa simd.ISA) {
	build.TEXT("differences"+isa.Name, build.NOSPLIT, differencesSignature)
	build.Pragma("noescape")
	want, got := base("want"), base("got")
	signal, noise, dot, above, below := isa.Zero(), isa.Zero(), isa.Zero(), isa.Zero(), isa.Zero()
	eachVector(isa, "want", func(i reg.Register) {
		x, d := isa.Vector(), isa.Vector()
		build.VMOVUPS(element(want, i), x)
		build.VSUBPS(element(got, i), x, d)
		build.VFMADD231PS(x, x, signal)
		build.VFMADD231PS(d, d, noise)
		build.VFMADD231PS(x, d, dot)
		build.VMAXPS(d, above, above)
		build.VMINPS(d, below, below)
	})
	finish(signal, noise, dot, above, below)
}

func roundTrip(isa simd.ISA) {
	build.TEXT("roundTrip"+isa.Name, build.NOSPLIT, roundTripSignature)
	build.Pragma("noescape")
	bounded, rounded, src := base("bounded"), base("rounded"), base("src")
	grid := build.Load(build.Param("grid"), build.GP64())
	field := func(i int) reg.VecVirtual {
		v := isa.Vector()
		build.VBROADCASTSS(operand.Mem{Base: grid, Disp: 4 * i}, v)
		return v
	}
	step, lo, hi, floor, ceiling := field(0), field(1), field(2), field(3), field(4)
	signal, clipping, rounding, above, below := isa.Zero(), isa.Zero(), isa.Zero(), isa.Zero(), isa.Zero()
	eachVector(isa, "src", func(i reg.Register) {
		x, clipped, q := isa.Vector(), isa.Vector(), isa.Vector()
		// With the data as the first operand, a NaN passes through.
		build.VMAXPS(element(src, i), floor, x)
		build.VMINPS(x, ceiling, x)
		build.VMOVUPS(x, element(bounded, i))
		build.VMAXPS(x, lo, clipped)
		build.VMINPS(clipped, hi, clipped)
		build.VDIVPS(step, clipped, q)
		if isa == simd.AVX512 {
			build.VRNDSCALEPS(operand.Imm(0), q, q)
		} else {
			build.VROUNDPS(operand.Imm(0), q, q)
		}
		build.VMULPS(step, q, q)
		build.VMOVUPS(q, element(rounded, i))
		build.VFMADD231PS(x, x, signal)
		build.VMAXPS(x, above, above)
		build.VMINPS(x, below, below)
		build.VSUBPS(clipped, x, x)
		build.VFMADD231PS(x, x, clipping)
		build.VSUBPS(clipped, q, q)
		build.VFMADD231PS(q, q, rounding)
	})
	finish(signal, clipping, rounding, above, below)
}

func base(slice string) reg.Register { return build.Load(build.Param(slice).Base(), build.GP64()) }

func element(base, i reg.Register) operand.Mem { return operand.Mem{Base: base, Index: i, Scale: 4} }

// eachVector loops over a slice that holds a whole number of vectors, at least one.
func eachVector(isa simd.ISA, slice string, body func(i reg.Register)) {
	n, i := build.Load(build.Param(slice).Len(), build.GP64()), build.GP64()
	build.XORQ(i, i)
	build.Label("loop")
	body(i)
	build.ADDQ(operand.Imm(uint64(isa.Lanes())), i)
	build.CMPQ(i, n)
	build.JL(operand.LabelRef("loop"))
}

// finish stores each accumulator in a row of lanes, and returns.
func finish(accumulators ...reg.VecVirtual) {
	lanes := build.Load(build.Param("lanes"), build.GP64())
	for row, v := range accumulators {
		build.VMOVUPS(v, operand.Mem{Base: lanes, Disp: 64 * row})
	}
	build.VZEROUPPER()
	build.RET()
}
