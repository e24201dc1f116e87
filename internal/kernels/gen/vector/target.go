package main

import (
	b "github.com/mmcloughlin/avo/build"
	op "github.com/mmcloughlin/avo/operand"

	"qtool/internal/kernels/gen/neon"
)

// register is one of the target's own registers.
type register any

// target is what differs between x86 and arm64. The routines are described once, in these terms.
type target interface {
	begin(name, signature string)
	end()
	// endWith returns the first lane of a vector.
	endWith(result register)

	// base and length load the parts of a slice parameter.
	base(slice string) register
	length(slice string) register
	// bits, scalar and firstOf put a constant, a 32-bit parameter or a slice's first element in every lane.
	bits(pattern uint32) value
	scalar(name string) value
	firstOf(base register) value

	vector() register
	// emit takes operands in the order of the arithmetic: x, then y, for x - y.
	emit(i instruction, out register, operands ...register)
	// mulAdd returns x*y + z, and may destroy an x that is not shared by all vectors.
	mulAdd(x, y, z value) value
	// ifBelow returns chosen where x < limit, and elsewhere otherwise.
	ifBelow(x, limit, chosen, otherwise value) value
	// acrossLanes returns a register whose first lane combines all those of v.
	acrossLanes(v register, combine instruction) register

	// unroll is how many vectors a turn of the main loop handles: as many as the registers allow.
	unroll() int
	// loop emits body for all of n elements. Labels start with name.
	loop(name string, n register, body func(span))
	// byLengths emits the code for slices x and y that both have n elements, and for either having one.
	// Each must end the routine.
	byLengths(n register, both, oneX, oneY func())

	// quantize and dequantize emit their routines around machine's quantizer and dequantizer.
	quantize()
	dequantize()
}

// span is the elements that one turn of a loop handles: whole vectors, or a part of one.
type span interface {
	// load gives zero in the lanes beyond the end.
	load(base register) value
	store(base register, v value)
	// fill sets the lanes beyond the end.
	fill(v register, with float64)
}

// instruction is one operation on either target.
type instruction struct {
	x86 func(...op.Op)
	arm func(out neon.Vector, operands ...neon.Vector)
}

var (
	addFloats  = instruction{b.VADDPS, neon.FADD.Into}
	subFloats  = instruction{b.VSUBPS, neon.FSUB.Into}
	mulFloats  = instruction{b.VMULPS, neon.FMUL.Into}
	divFloats  = instruction{b.VDIVPS, neon.FDIV.Into}
	squareRoot = instruction{b.VSQRTPS, neon.FSQRT.Into}

	// minimum and maximum give NaN for a second operand that is NaN. The first must not be.
	minimum = instruction{b.VMINPS, neon.FMIN.Into}
	maximum = instruction{b.VMAXPS, neon.FMAX.Into}
	// minNumber and maxNumber pass over a first operand that is NaN. FMINNM would not if it were a signalling one.
	minNumber = instruction{b.VMINPS, func(out neon.Vector, v ...neon.Vector) { out.Set(neon.IfBelow(v[0], v[1], v[0], v[1])) }}
	maxNumber = instruction{b.VMAXPS, func(out neon.Vector, v ...neon.Vector) { out.Set(neon.IfBelow(v[1], v[0], v[0], v[1])) }}

	// toIntegers rounds ties to even.
	toIntegers  = instruction{b.VCVTPS2DQ, neon.FCVTNS.Into}
	toFloats    = instruction{b.VCVTDQ2PS, neon.SCVTF.Into}
	addIntegers = instruction{b.VPADDD, neon.ADD.Into}
	subIntegers = instruction{b.VPSUBD, neon.SUB.Into}
	and         = instruction{b.VANDPS, neon.AND.Into}
	or          = instruction{b.VORPS, neon.ORR.Into}
	xor         = instruction{b.VXORPS, neon.EOR.Into}
)

func shiftLeft(count uint8) instruction {
	return instruction{func(v ...op.Op) { b.VPSLLD(op.U8(count), v[0], v[1]) }, neon.SHL(count).Into}
}

// shiftRight keeps the sign.
func shiftRight(count uint8) instruction {
	return instruction{func(v ...op.Op) { b.VPSRAD(op.U8(count), v[0], v[1]) }, neon.SSHR(count).Into}
}
