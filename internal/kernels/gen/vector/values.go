package main

import (
	"fmt"
	"math"

	b "github.com/mmcloughlin/avo/build"
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"qtool/internal/kernels/gen/simd"
)

// value is one quantity in each of the vectors that a loop handles at a time. Emitting every instruction for
// all of them together hides its latency. A value of one register stands for the same in every vector.
type value []reg.Register

func (v value) at(i int) reg.Register { return v[min(i, len(v)-1)] }

// machine emits arithmetic on values for one instruction set.
type machine struct{ simd.ISA }

func (m machine) wide() bool { return m.ISA == simd.AVX512 }

// fresh returns new registers for a result computed from the operands.
func (m machine) fresh(operands ...value) value {
	n := 1
	for _, v := range operands {
		n = max(n, len(v))
	}
	out := make(value, n)
	for i := range out {
		out[i] = m.Vector()
	}
	return out
}

// constants holds the symbol of each 32-bit constant that was declared.
var constants = map[uint32]op.Mem{}

func (m machine) bits(pattern uint32) value {
	if _, ok := constants[pattern]; !ok {
		constants[pattern] = b.ConstData(fmt.Sprintf("bits%08x", pattern), op.U32(pattern))
	}
	return m.broadcast(constants[pattern])
}

func (m machine) constant(x float64) value { return m.bits(math.Float32bits(float32(x))) }

func (m machine) broadcast(from op.Op) value {
	out := m.Vector()
	b.VBROADCASTSS(from, out)
	return value{out}
}

// scalar broadcasts a 32-bit parameter.
func (m machine) scalar(name string) value {
	param, err := b.Param(name).Resolve()
	if err != nil {
		panic(err)
	}
	return m.broadcast(param.Addr)
}

// unary and binary apply an instruction to each vector. Operands come in Intel's order.
func (m machine) unary(instruction func(...op.Op), x value) value {
	out := m.fresh(x)
	for i := range out {
		instruction(x[i], out[i])
	}
	return out
}

func (m machine) binary(instruction func(...op.Op), x, y value) value {
	out := m.fresh(x, y)
	for i := range out {
		instruction(y.at(i), x.at(i), out[i])
	}
	return out
}

func (m machine) add(x, y value) value { return m.binary(b.VADDPS, x, y) }
func (m machine) sub(x, y value) value { return m.binary(b.VSUBPS, x, y) }
func (m machine) mul(x, y value) value { return m.binary(b.VMULPS, x, y) }
func (m machine) div(x, y value) value { return m.binary(b.VDIVPS, x, y) }

// min and max return y if either operand is NaN.
func (m machine) min(x, y value) value { return m.binary(b.VMINPS, x, y) }
func (m machine) max(x, y value) value { return m.binary(b.VMAXPS, x, y) }

// clamp leaves NaN as it is.
func (m machine) clamp(x, lo, hi value) value { return m.min(hi, m.max(lo, x)) }

const signBit = 1 << 31

func (m machine) abs(x value) value { return m.binary(b.VANDPS, x, m.bits(signBit-1)) }

func (m machine) shift(instruction func(...op.Op), x value, count uint8) value {
	return m.unary(func(operands ...op.Op) { instruction(op.U8(count), operands[0], operands[1]) }, x)
}

// mulAdd returns x*y + z in the registers of x, which it destroys. An x shared by all vectors is copied first.
func (m machine) mulAdd(x, y, z value) value {
	if out := m.fresh(x, y, z); len(out) > len(x) {
		for i := range out {
			b.VMOVAPS(x[0], out[i])
		}
		x = out
	}
	for i := range x {
		b.VFMADD213PS(z.at(i), y.at(i), x[i])
	}
	return x
}

// polynomial takes its coefficients from the highest power down.
func (m machine) polynomial(x value, coefficients ...float64) value {
	sum := m.constant(coefficients[0])
	for _, c := range coefficients[1:] {
		sum = m.mulAdd(sum, x, m.constant(c))
	}
	return sum
}

// mask returns a register for the result of a comparison.
func (m machine) mask() reg.Register {
	if m.wide() {
		return b.K()
	}
	return m.Vector()
}

func (m machine) blend(mask reg.Register, chosen, otherwise, out reg.Register) {
	if m.wide() {
		b.VBLENDMPS(chosen, otherwise, mask, out)
	} else {
		b.VBLENDVPS(mask, chosen, otherwise, out)
	}
}

// ifBelow returns chosen where x < limit, and elsewhere otherwise.
func (m machine) ifBelow(x, limit, chosen, otherwise value) value {
	const lessThan = 0x11
	out := m.fresh(x, chosen, otherwise)
	for i := range out {
		mask := m.mask()
		b.VCMPPS(op.U8(lessThan), limit.at(i), x.at(i), mask)
		m.blend(mask, chosen.at(i), otherwise.at(i), out[i])
	}
	return out
}
