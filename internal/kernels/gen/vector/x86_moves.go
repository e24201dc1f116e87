package main

import (
	b "github.com/mmcloughlin/avo/build"
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// quantize and dequantize handle whole vectors only, since AVX2 cannot mask bytes.
func (t x86) quantize() {
	codes := machine{t}.quantizer()
	t.wholeVectors(func(s x86Span, dst, src register) { t.storeLowBytes(s.address(dst, 1), codes(s.load(src))) })
}

func (t x86) storeLowBytes(to op.Mem, q value) {
	if t.wide() {
		b.VPMOVDB(avo(q[0]), to)
		return
	}
	v, high := machine{t}.binary(and, q, t.bits(0xff))[0].(reg.VecVirtual), b.XMM()
	b.VEXTRACTI128(op.U8(1), v, high)
	b.VPACKUSDW(high, v.AsX(), high)
	b.VPACKUSWB(high, high, high)
	b.VMOVQ(high, to)
}

func (t x86) dequantize() {
	floats := machine{t}.dequantizer()
	t.wholeVectors(func(s x86Span, dst, src register) {
		q := t.Vector()
		b.VPMOVZXBD(s.address(src, 1), q)
		s.store(dst, floats(value{q}))
	})
}

// halves converts whole vectors to and from float16 with F16C, which every CPU with AVX2 has.
func (t x86) halves() {
	t.begin("widenHalves", widenSignature)
	t.wholeVectors(func(s x86Span, dst, src register) {
		wide := t.Vector()
		b.VCVTPH2PS(s.address(src, 2), wide)
		s.store(dst, value{wide})
	})

	const nearestEven = 0
	t.begin("narrowHalves", narrowSignature)
	t.wholeVectors(func(s x86Span, dst, src register) {
		b.VCVTPS2PH(op.U8(nearestEven), avo(s.load(src)[0]), s.address(dst, 2))
	})
}

// wholeVectors emits a routine's loop over the whole vectors in src.
func (t x86) wholeVectors(body func(s x86Span, dst, src register)) {
	dst, src := t.base("dst"), t.base("src")
	t.whole("each", zero(), t.length("src"), 1, func(s x86Span) { body(s, dst, src) })
	t.end()
}

func (t x86) transposeStrip() {
	t.begin("transposeStrip", transposeSignature)
	load := func(name string) reg.Register { return b.Load(b.Param(name), b.GP64()) }
	dst, dstStride, src, srcStride, blocks := load("dst"), load("dstStride"), load("src"), load("srcStride"), load("blocks")
	b.SHLQ(op.U8(2), dstStride)
	b.SHLQ(op.U8(2), srcStride)
	b.Label("block")
	for range 2 {
		for _, column := range t.transposeFour(t.loadHalves(src, srcStride)) {
			b.VMOVUPS(avo(column), op.Mem{Base: dst})
			b.ADDQ(dstStride, dst)
		}
		b.ADDQ(op.U8(16), src)
	}
	b.DECQ(blocks)
	b.JNZ(op.LabelRef("block"))
	t.end()
}

// loadHalves reads four elements of each of eight rows. Vector i gets row i and, above it, row i+4.
func (t x86) loadHalves(src, stride reg.Register) (rows [4]reg.VecVirtual) {
	row := b.GP64()
	b.MOVQ(src, row)
	for i := range rows {
		rows[i] = t.Vector()
		b.VMOVUPS(op.Mem{Base: row}, rows[i].AsX())
		b.VINSERTF128(op.U8(1), op.Mem{Base: row, Index: stride, Scale: 4}, rows[i], rows[i])
		b.ADDQ(stride, row)
	}
	return rows
}

// transposeFour turns the 4 by 4 block in each half of the vectors.
func (t x86) transposeFour(rows [4]reg.VecVirtual) (columns value) {
	unpack := func(half func(...op.Op), x, y value) value { return machine{t}.binary(instruction{x86: half}, x, y) }
	even, odd := value{rows[0], rows[2]}, value{rows[1], rows[3]}
	for _, pairs := range []value{unpack(b.VUNPCKLPS, even, odd), unpack(b.VUNPCKHPS, even, odd)} {
		columns = append(columns, unpack(b.VUNPCKLPD, pairs[:1], pairs[1:])...)
		columns = append(columns, unpack(b.VUNPCKHPD, pairs[:1], pairs[1:])...)
	}
	return columns
}
