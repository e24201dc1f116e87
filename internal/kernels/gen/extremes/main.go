// Command extremes generates the kernels that observers use.
package main

//go:generate go run . -out ../../extremes_amd64.s -stubs ../../extremes_stubs_amd64.go -pkg kernels

import (
	b "github.com/mmcloughlin/avo/build"
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"qtool/internal/kernels/gen/neon"
	"qtool/internal/kernels/gen/simd"
)

const (
	rowStatsSignature    = "func(x *float32, rows, n int, tail *uint32, lo, hi, sum *float32)"
	columnStatsSignature = "func(x *float32, rows, stride, vectors int, lo, hi, sum *float32)"
	nextOutsideSignature = "func(x *float32, n int, lo, hi float32) int"
)

func main() {
	for _, isa := range simd.All {
		rowStats(isa)
		columnStats(isa)
		nextOutside(isa)
	}
	b.Generate()

	rowStatsNEON()
	columnStatsNEON()
	nextOutsideNEON()
	neon.Generate("extremes")
}

// folds are the instructions that accumulate the minimum, the maximum and the sum.
var folds = [3]func(...op.Op){
	b.VMINPS, b.VMAXPS, b.VADDPS,
}

func vectors(isa simd.ISA) (v [3]reg.VecVirtual) {
	for i := range v {
		v[i] = isa.Vector()
	}
	return v
}

func pointer(name string) reg.Register { return b.Load(b.Param(name), b.GP64()) }

func results() [3]reg.Register { return [3]reg.Register{pointer("lo"), pointer("hi"), pointer("sum")} }

func rowStats(isa simd.ISA) {
	b.TEXT("rowStats"+isa.Name, b.NOSPLIT, rowStatsSignature)
	b.Pragma("noescape")
	x, rows, n, out := pointer("x"), pointer("rows"), pointer("n"), results()
	tail := isa.Vector()
	b.VMOVUPS(op.Mem{Base: pointer("tail")}, tail)
	last := b.GP64()

	// The last vector of a row overlaps the one before it; tail keeps the overlap out of the sum.
	b.Label("row")
	b.LEAQ(op.Mem{Base: x, Index: n, Scale: 4, Disp: -isa.Bytes}, last)
	even, odd := vectors(isa), vectors(isa)
	b.VMOVUPS(op.Mem{Base: last}, even[0])
	b.VMOVAPS(even[0], even[1])
	b.VANDPS(tail, even[0], even[2])
	b.VMOVAPS(even[0], odd[0])
	b.VMOVAPS(even[0], odd[1])
	b.VXORPS(tail, tail, odd[2])
	b.Label("vector")
	for _, acc := range [][3]reg.VecVirtual{even, odd} {
		b.CMPQ(x, last)
		b.JAE(op.LabelRef("reduce"))
		v := isa.Vector()
		b.VMOVUPS(op.Mem{Base: x}, v)
		for i, fold := range folds {
			fold(v, acc[i], acc[i])
		}
		b.ADDQ(op.U8(isa.Bytes), x)
	}
	b.JMP(op.LabelRef("vector"))

	b.Label("reduce")
	for i, fold := range folds {
		fold(odd[i], even[i], even[i])
		b.VMOVSS(isa.AcrossLanes(even[i], fold), op.Mem{Base: out[i]})
		b.ADDQ(op.U8(4), out[i])
	}
	b.LEAQ(op.Mem{Base: last, Disp: isa.Bytes}, x)
	b.DECQ(rows)
	b.JNZ(op.LabelRef("row"))
	b.VZEROUPPER()
	b.RET()
}

func columnStats(isa simd.ISA) {
	b.TEXT("columnStats"+isa.Name, b.NOSPLIT, columnStatsSignature)
	b.Pragma("noescape")
	x, rows, stride, count, out := pointer("x"), pointer("rows"), pointer("stride"), pointer("vectors"), results()
	at, left, acc, v := b.GP64(), b.GP64(), vectors(isa), isa.Vector()

	b.Label("strip")
	for i := range acc {
		b.VMOVUPS(op.Mem{Base: out[i]}, acc[i])
	}
	b.MOVQ(x, at)
	b.MOVQ(rows, left)
	b.Label("row")
	b.VMOVUPS(op.Mem{Base: at}, v)
	for i, fold := range folds {
		fold(v, acc[i], acc[i])
	}
	b.LEAQ(op.Mem{Base: at, Index: stride, Scale: 4}, at)
	b.DECQ(left)
	b.JNZ(op.LabelRef("row"))
	for i := range acc {
		b.VMOVUPS(acc[i], op.Mem{Base: out[i]})
		b.ADDQ(op.U8(isa.Bytes), out[i])
	}
	b.ADDQ(op.U8(isa.Bytes), x)
	b.DECQ(count)
	b.JNZ(op.LabelRef("strip"))
	b.VZEROUPPER()
	b.RET()
}

// nextOutside tests several vectors at once, and then the few that hold the find, or are left, one by one.
func nextOutside(isa simd.ISA) {
	const notAtLeast, notAtMost, together = op.U8(0x19), op.U8(0x16), 4
	b.TEXT("nextOutside"+isa.Name, b.NOSPLIT, nextOutsideSignature)
	b.Pragma("noescape")
	x, n, i, lanes := pointer("x"), pointer("n"), simd.Copy(op.U32(0)), b.GP64()
	lo, hi := isa.Splat(simd.Param("lo")), isa.Splat(simd.Param("hi"))
	newMask, either, toLanes := func() reg.Register { return isa.Vector() }, b.VORPS, b.VMOVMSKPS
	if isa == simd.AVX512 {
		newMask, toLanes = func() reg.Register { return b.K() }, b.KMOVW
		either = func(masks ...op.Op) { b.KORW(masks[0], masks[1], masks[2]) }
	}
	search := func(name string, count int, found, exhausted op.LabelRef) {
		next := b.GP64()
		b.Label(name)
		b.LEAQ(op.Mem{Base: i, Disp: count * isa.Lanes()}, next)
		b.CMPQ(next, n)
		b.JGT(exhausted)
		var outside reg.Register
		for k := range count {
			v, low, high := isa.Whole().Load(op.Mem{Base: x, Index: i, Scale: 4, Disp: k * isa.Bytes}), newMask(), newMask()
			b.VCMPPS(notAtLeast, lo, v, low)
			b.VCMPPS(notAtMost, hi, v, high)
			if either(high, low, low); outside != nil {
				either(outside, low, low)
			}
			outside = low
		}
		toLanes(outside, lanes.As32())
		b.TESTL(lanes.As32(), lanes.As32())
		b.JNZ(found)
		b.MOVQ(next, i)
		b.JMP(op.LabelRef(name))
	}
	search("several", together, "single", "single")
	search("single", 1, "found", "done")

	b.Label("found")
	b.BSFL(lanes.As32(), lanes.As32())
	b.ADDQ(lanes, i)
	b.Label("done")
	b.Store(i, b.ReturnIndex(0))
	b.VZEROUPPER()
	b.RET()
}
