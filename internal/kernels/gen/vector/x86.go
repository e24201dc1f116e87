package main

import (
	"fmt"
	"slices"

	b "github.com/mmcloughlin/avo/build"
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"qtool/internal/kernels/gen/simd"
)

// x86 is the target for AVX2 or AVX-512.
type x86 struct{ simd.ISA }

func avo(r register) reg.Register { return r.(reg.Register) }

func (t x86) wide() bool { return t.ISA == simd.AVX512 }

func (t x86) begin(name, signature string) {
	b.TEXT(name+t.Name, b.NOSPLIT, signature)
	b.Pragma("noescape")
}

func (x86) end() {
	b.VZEROUPPER()
	b.RET()
}

func (x86) endWith(result register) {
	b.VZEROUPPER()
	b.Store(avo(result), b.ReturnIndex(0))
	b.RET()
}

func (x86) base(slice string) register   { return b.Load(b.Param(slice).Base(), b.GP64()) }
func (x86) length(slice string) register { return b.Load(b.Param(slice).Len(), b.GP64()) }

// constants holds the symbol of each 32-bit constant that was declared.
var constants = map[uint32]op.Mem{}

func (t x86) bits(pattern uint32) value {
	if _, ok := constants[pattern]; !ok {
		constants[pattern] = b.ConstData(fmt.Sprintf("bits%08x", pattern), op.U32(pattern))
	}
	return value{t.Splat(constants[pattern])}
}

func (t x86) scalar(name string) value {
	param, err := b.Param(name).Resolve()
	if err != nil {
		panic(err)
	}
	return value{t.Splat(param.Addr)}
}

func (t x86) firstOf(base register) value { return value{t.Splat(op.Mem{Base: avo(base)})} }

func (t x86) vector() register { return t.Vector() }

func (x86) emit(i instruction, out register, operands ...register) {
	var reversed []op.Op
	for _, r := range slices.Backward(operands) {
		reversed = append(reversed, avo(r))
	}
	i.x86(append(reversed, avo(out))...)
}

func (t x86) mulAdd(x, y, z value) value {
	if out := fresh(t, x, y, z); len(out) > len(x) {
		for i := range out {
			b.VMOVAPS(avo(x[0]), avo(out[i]))
		}
		x = out
	}
	for i := range x {
		b.VFMADD213PS(avo(z.at(i)), avo(y.at(i)), avo(x[i]))
	}
	return x
}

// mask returns a register for the result of a comparison.
func (t x86) mask() reg.Register {
	if t.wide() {
		return b.K()
	}
	return t.Vector()
}

func (t x86) blend(mask reg.Register, chosen, otherwise, out register) {
	if t.wide() {
		b.VBLENDMPS(avo(chosen), avo(otherwise), mask, avo(out))
	} else {
		b.VBLENDVPS(mask, avo(chosen), avo(otherwise), avo(out))
	}
}

func (t x86) ifBelow(x, limit, chosen, otherwise value) value {
	const lessThan = 0x11
	out := fresh(t, x, chosen, otherwise)
	for i := range out {
		mask := t.mask()
		b.VCMPPS(op.U8(lessThan), avo(limit.at(i)), avo(x.at(i)), mask)
		t.blend(mask, chosen.at(i), otherwise.at(i), out[i])
	}
	return out
}

func (t x86) acrossLanes(v register, combine instruction) register {
	return t.AcrossLanes(v.(reg.VecVirtual), combine.x86)
}

func (t x86) unroll() int { return t.Lanes() / 4 }

func (t x86) loop(name string, n register, body func(span)) {
	index := zero()
	t.whole(name+"Main", index, n, t.unroll(), func(s x86Span) { body(s) })
	b.JMP(op.LabelRef(name + "RestTest"))
	b.Label(name + "Rest")
	body(x86Span{x86: t, index: index, vectors: 1, mask: t.lanesLeft(index, avo(n))})
	b.ADDQ(op.U8(t.Lanes()), index)
	b.Label(name + "RestTest")
	b.CMPQ(index, avo(n))
	b.JLT(op.LabelRef(name + "Rest"))
}

// whole emits a loop that runs while n has room for the given number of vectors after index.
func (t x86) whole(label string, index reg.Register, n register, vectors int, body func(x86Span)) {
	last := b.GP64()
	b.LEAQ(op.Mem{Base: avo(n), Disp: -vectors * t.Lanes()}, last)
	b.JMP(op.LabelRef(label + "Test"))
	b.Label(label)
	body(x86Span{x86: t, index: index, vectors: vectors})
	b.ADDQ(op.U8(vectors*t.Lanes()), index)
	b.Label(label + "Test")
	b.CMPQ(index, last)
	b.JLE(op.LabelRef(label))
}

func zero() reg.Register {
	r := b.GP64()
	b.XORQ(r, r)
	return r
}

// lanesLeft returns the mask of the lanes from index up to n.
func (t x86) lanesLeft(index, n reg.Register) reg.Register {
	left, low, mask, counts := b.GP64(), b.XMM(), t.mask(), t.Vector()
	b.MOVQ(n, left)
	b.SUBQ(index, left)
	b.VMOVQ(left, low)
	b.VBROADCASTSS(low, counts)
	b.VPCMPGTD(simd.LaneNumbers(), counts, mask)
	return mask
}

func (t x86) byLengths(n register, both, oneX, oneY func()) {
	b.CMPQ(avo(t.length("x")), avo(n))
	b.JNE(op.LabelRef("oneX"))
	b.CMPQ(avo(t.length("y")), avo(n))
	b.JNE(op.LabelRef("oneY"))
	both()
	b.Label("oneX")
	oneX()
	b.Label("oneY")
	oneY()
}

// x86Span is whole vectors, or one under a mask.
type x86Span struct {
	x86
	index   reg.Register
	vectors int
	mask    reg.Register
}

// address is that of the span in a slice whose elements have the given size.
func (s x86Span) address(base register, size uint8) op.Mem {
	return op.Mem{Base: avo(base), Index: s.index, Scale: size}
}

func (s x86Span) load(base register) value {
	out := make(value, s.vectors)
	for i := range out {
		out[i] = s.Masked(s.mask).Load(s.address(base, 4).Offset(i * s.Bytes))
	}
	return out
}

func (s x86Span) store(base register, v value) {
	for i, r := range v {
		s.Masked(s.mask).Store(avo(r), s.address(base, 4).Offset(i*s.Bytes))
	}
}

func (s x86Span) fill(v register, with float64) {
	if s.mask != nil {
		s.blend(s.mask, v, machine{s.x86}.constant(with)[0], v)
	}
}
