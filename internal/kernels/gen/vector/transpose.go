package main

import (
	b "github.com/mmcloughlin/avo/build"
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// transposeStrip turns blocks of 8 by 8 that lie side by side in the source.
func (m machine) transposeStrip() {
	m.begin("transposeStrip", "func(dst *float32, dstStride int, src *float32, srcStride, blocks int)")
	load := func(name string) reg.Register { return b.Load(b.Param(name), b.GP64()) }
	dst, dstStride, src, srcStride, blocks := load("dst"), load("dstStride"), load("src"), load("srcStride"), load("blocks")
	b.SHLQ(op.U8(2), dstStride)
	b.SHLQ(op.U8(2), srcStride)
	b.Label("block")
	for range 2 {
		for _, column := range m.transposeFour(m.loadHalves(src, srcStride)) {
			b.VMOVUPS(column, op.Mem{Base: dst})
			b.ADDQ(dstStride, dst)
		}
		b.ADDQ(op.U8(16), src)
	}
	b.DECQ(blocks)
	b.JNZ(op.LabelRef("block"))
	end()
}

// loadHalves reads four elements of each of eight rows. Vector i gets row i and, above it, row i+4.
func (m machine) loadHalves(src, stride reg.Register) (rows [4]reg.VecVirtual) {
	row := b.GP64()
	b.MOVQ(src, row)
	for i := range rows {
		rows[i] = m.Vector()
		b.VMOVUPS(op.Mem{Base: row}, rows[i].AsX())
		b.VINSERTF128(op.U8(1), op.Mem{Base: row, Index: stride, Scale: 4}, rows[i], rows[i])
		b.ADDQ(stride, row)
	}
	return rows
}

// transposeFour turns the 4 by 4 block in each half of the vectors.
func (m machine) transposeFour(rows [4]reg.VecVirtual) (columns value) {
	even, odd := value{rows[0], rows[2]}, value{rows[1], rows[3]}
	for _, pairs := range []value{m.binary(b.VUNPCKLPS, even, odd), m.binary(b.VUNPCKHPS, even, odd)} {
		columns = append(columns, m.binary(b.VUNPCKLPD, pairs[:1], pairs[1:])...)
		columns = append(columns, m.binary(b.VUNPCKHPD, pairs[:1], pairs[1:])...)
	}
	return columns
}
