// Command grid generates the routines that choose and apply a scale and zero point for each column of a block.
package main

//go:generate go run . -out ../../grid_amd64.s -stubs ../../grid_stubs_amd64.go -pkg kernels

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"qtool/internal/kernels/gen/neon"
	"qtool/internal/kernels/gen/simd"
)

func main() {
	simd.Declarations("grid_args.go")
	for _, isa := range simd.All {
		try(newRoutine(isa, "tryGrid", "gridTrial"))
		pack(newRoutine(isa, "packGrid", "gridPacking"))
	}
	build.Generate()

	tryNEON()
	packNEON()
	neon.Generate("grid")
}

// routine works on one vector of columns at a time.
type routine struct {
	simd.ISA
	args           simd.Args
	column, stride reg.Register
}

func newRoutine(isa simd.ISA, name, args string) routine {
	r := routine{ISA: isa, args: simd.Routine(name+isa.Name, args), column: build.GP64()}
	r.stride = simd.Copy(r.args.Len("scale"))
	build.SHLQ(operand.Imm(2), r.stride)
	build.XORQ(r.column, r.column)
	build.Label("columns")
	return r
}

func (r routine) finish() {
	build.ADDQ(operand.Imm(uint64(r.Bytes)), r.column)
	build.CMPQ(r.column, r.stride)
	build.JL(operand.LabelRef("columns"))
	build.VZEROUPPER()
	build.RET()
}

// at returns the address of the current columns in a slice.
func (r routine) at(slice string) operand.Mem {
	base := r.args.Base(slice)
	build.ADDQ(r.column, base)
	return operand.Mem{Base: base}
}

func (r routine) splat(field string) reg.VecVirtual { return r.Splat(r.args.Field(field)) }

// apply returns a new register that holds the result of a three-operand instruction.
func (r routine) apply(instruction func(...operand.Op), second, first operand.Op) reg.VecVirtual {
	result := r.Vector()
	instruction(second, first, result)
	return result
}

// nearestWithin gives lo for NaN.
func (r routine) nearestWithin(v, lo, hi reg.VecVirtual) reg.VecVirtual {
	q := r.apply(build.VMINPS, hi, r.apply(build.VMAXPS, lo, v))
	if r.ISA == simd.AVX512 {
		build.VRNDSCALEPS(operand.Imm(0), q, q)
	} else {
		build.VROUNDPS(operand.Imm(0), q, q)
	}
	return q
}

func try(r routine) {
	scale := r.apply(build.VMULPS, r.at("step"), r.splat("factor"))
	inverse, zero := r.apply(build.VDIVPS, scale, r.splat("one")), r.splat("centre")
	build.VFNMADD231PS(r.at("middle"), inverse, zero)
	zero = r.nearestWithin(zero, r.splat("lo"), r.splat("hi"))
	lo, hi := r.apply(build.VSUBPS, zero, r.splat("lo")), r.apply(build.VSUBPS, zero, r.splat("hi"))

	dd, dq, qq := r.Zero(), r.Zero(), r.splat("least")
	x, importance := r.at("x"), operand.Mem{Base: r.args.Base("importance")}
	simd.Repeat("rows", simd.Copy(r.args.Len("importance")), func() {
		v, weight := r.apply(build.VMULPS, x, inverse), r.Splat(importance)
		q := r.nearestWithin(v, lo, hi)
		d := r.apply(build.VSUBPS, q, v)
		weighted := r.apply(build.VMULPS, d, weight)
		build.VFMADD231PS(d, weighted, dd)
		build.VFMADD231PS(q, weighted, dq)
		build.VFMADD231PS(q, r.apply(build.VMULPS, q, weight), qq)
		build.ADDQ(r.stride, x.Base)
		build.ADDQ(operand.Imm(4), importance.Base)
	})

	stretch := r.apply(build.VDIVPS, qq, dq)
	build.VFNMADD231PS(stretch, dq, dd)
	loss := r.apply(build.VMULPS, scale, r.apply(build.VMULPS, scale, dd))
	build.VFMADD231PS(stretch, scale, scale)
	better := r.Below(loss, r.at("loss"))
	better.Store(loss, r.at("loss"))
	better.Store(scale, r.at("scale"))
	better.Store(zero, r.at("zero"))
	r.finish()
}

func pack(r routine) {
	scale, zero := r.Whole().Load(r.at("scale")), r.Whole().Load(r.at("zero"))
	lo, hi := r.apply(build.VSUBPS, zero, r.splat("lo")), r.apply(build.VSUBPS, zero, r.splat("hi"))
	x, word, shift, bits := r.at("x"), r.Zero(), r.Zero(), r.splat("bits")
	simd.Repeat("rows", r.args.Int("count"), func() {
		q := r.apply(build.VADDPS, zero, r.nearestWithin(r.apply(build.VDIVPS, scale, r.Whole().Load(x)), lo, hi))
		build.VCVTPS2DQ(q, q)
		build.VPADDD(r.apply(build.VPSLLVD, shift, q), word, word)
		build.VPADDD(bits, shift, shift)
		build.ADDQ(r.stride, x.Base)
	})
	r.Whole().Store(word, r.at("words"))
	r.finish()
}
