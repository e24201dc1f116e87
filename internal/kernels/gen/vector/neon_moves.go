package main

import "qtool/internal/kernels/gen/neon"

// eights emits a routine's loop over the whole groups of eight elements in src.
func (t *arm) eights(body func(dst, src neon.Int)) {
	dst, src := t.args.Base("dst"), t.args.Base("src")
	neon.Steps(t.args.Len("src"), 2*neon.Lanes, func() { body(dst, src) })
	neon.Return()
}

func (t *arm) quantize() {
	codes := machine{t}.quantizer()
	t.eights(func(dst, src neon.Int) {
		q := codes(value{neon.Load(src.Next(neon.Bytes)), neon.Load(src.Next(neon.Bytes))})
		neon.XTN8.Of(neon.UZP16.Of(q.arm(0), q.arm(1))).StoreFirst(2, dst.Next(8))
	})
}

func (t *arm) dequantize() {
	floats := machine{t}.dequantizer()
	t.eights(func(dst, src neon.Int) {
		for range 2 {
			q := neon.UXTL16.Of(neon.UXTL8.Of(neon.LoadFirst(1, src.Next(4))))
			floats(value{q}).arm(0).Store(dst.Next(neon.Bytes))
		}
	})
}

func (t *arm) halves() {
	t.begin("widenHalves", widenSignature)
	t.eights(func(dst, src neon.Int) {
		for range 2 {
			neon.FCVTL.Of(neon.LoadFirst(2, src.Next(8))).Store(dst.Next(neon.Bytes))
		}
	})
	t.begin("narrowHalves", narrowSignature)
	t.eights(func(dst, src neon.Int) {
		for range 2 {
			neon.FCVTN.Of(neon.Load(src.Next(neon.Bytes))).StoreFirst(2, dst.Next(8))
		}
	})
}

// transposeStrip takes four columns of the eight rows at a time, as two blocks of 4 by 4.
func (t *arm) transposeStrip() {
	t.begin("transposeStrip", transposeSignature)
	dst, dstStride := t.args.Int("dst"), t.args.Bytes("dstStride")
	rows := t.args.Int("src").Spaced(t.args.Bytes("srcStride"), 2*neon.Lanes)
	neon.Repeat(t.args.Int("blocks").Times(2), func() {
		upper, lower := nextColumns(rows[:neon.Lanes]), nextColumns(rows[neon.Lanes:])
		for i := range upper {
			upper[i].Store(dst.At(0))
			lower[i].Store(dst.At(neon.Bytes))
			dst.Add(dstStride)
		}
	})
	neon.Return()
}

// nextColumns reads a vector from each of four rows, and returns their columns.
func nextColumns(rows []neon.Int) []neon.Vector {
	var v [neon.Lanes]neon.Vector
	for i, row := range rows {
		v[i] = neon.Load(row.Next(neon.Bytes))
	}
	return neon.Interleave(32, v)
}
